"""The shipped team policy, with its real servers, as two people on other machines use it.

Ann's agent speaks gRPC, and Bob's MCP over HTTPS.
"""

import os
import ssl
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
import tomlkit
from anyio.from_thread import start_blocking_portal

from support.afar import Afar, free_port
from support.certificates import Authority
from support.https import Chat
from support.mail_servers import smtp_server
from support.real_servers import rig_for
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow

ANN, BOB = "ann@example.org", "bob@example.org"
PASSWORDS = {ANN: "marten-71-quartz", BOB: "plover-38-gneiss"}
DIARY = "I was diagnosed with multiple sclerosis and start ocrelizumab on 14 March."


def policy_for(smtp, authority):
    """Only what names a host is changed."""
    policy = tomlkit.parse((Path(__file__).parents[2] / "policies/team.toml").read_text()).unwrap()
    del policy["people"]["issuer"], policy["people"]["audience"]
    del policy["servers"]["web"], policy["servers"]["time"]
    mail = policy["servers"]["mail"]
    mail |= {"custodians": [f"smtps://127.0.0.1:{smtp.port}"], "ca_file": authority.ca_file}
    mail["env"] |= {f"MCP_EMAIL_SERVER_{one}_HOST": "127.0.0.1" for one in ("IMAP", "SMTP")}
    mail["env"]["MCP_EMAIL_SERVER_SMTP_PORT"] = str(smtp.port)
    return tomlkit.dumps(policy)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    files, authority, port = folder / "team", Authority(folder), free_port()
    for name in ("notes", "handbook", "board"):
        (files / name).mkdir(parents=True)
    for person, password in PASSWORDS.items():
        (files / "secrets" / person).mkdir(parents=True)
        (files / "secrets" / person / "mail").touch(0o600)
        (files / "secrets" / person / "mail").write_text(password)
    with ExitStack() as running:
        portal = running.enter_context(start_blocking_portal())
        sending = smtp_server("tls", authority.server_context("127.0.0.1"))
        smtp = running.enter_context(portal.wrap_async_context_manager(sending))
        smtp.accepts = lambda *login: not smtp.logins.append(login)
        rig = running.enter_context(rig_for(folder, IDENTITIES[0], "filesystem", "email"))
        afar = running.enter_context(Afar(folder))
        rig.use_postgres()
        rig.start(policy_for(smtp, authority), *afar.options, "--mcp", f"127.0.0.1:{port}")

        def token(person, *rights):
            issued = rig.cli("token", "issue", "--person", person, *rights)
            assert issued.returncode == 0, issued.stderr
            return issued.stdout.strip()

        trust = ssl.create_default_context(cafile=afar.authority.ca_file)
        http = running.enter_context(httpx2.Client(verify=trust, trust_env=False, timeout=120))
        site = SimpleNamespace(http=http, url=lambda _, path: f"https://127.0.0.1:{port}{path}")
        agent, chat = afar.client(token(ANN)), Chat(site, token(BOB))

        def ann(tool, **arguments):
            result = agent.call(tool, arguments)
            return not result.is_error, result.text

        def bob(tool, **arguments):
            result = chat.call({"name": tool, "arguments": arguments})
            return not result.get("isError"), result["content"][0]["text"]

        yield SimpleNamespace(ann=ann, bob=bob, files=files, smtp=smtp, afar=afar, token=token)


def test_each_sends_with_their_own_password(team):
    letter = {"account_name": "default", "subject": "Lunch", "body": "Shall we meet at noon?"}
    for send, sender, to in ((team.ann, ANN, BOB), (team.bob, BOB, ANN)):
        team.smtp.logins.clear()
        done, text = send("send_email", recipients=[to], **letter)
        assert done, text
        assert team.smtp.logins == [(sender.encode(), PASSWORDS[sender].encode())]
        assert team.smtp.delivered[-1].sender == sender


def test_notes_reach_a_colleague_only_when_their_owner_allows_it(team):
    ann, bob, files = team.ann, team.bob, team.files
    diary, posted = f"{files}/notes/{ANN}/diary.txt", f"{files}/board/news.txt"
    assert bob("board_write_file", path=f"{files}/board/lunch.txt", content="Soup.")[0]
    assert ann("write_file", path=diary, content=DIARY)[0]
    assert ann("read_text_file", path=diary) == (True, DIARY)
    assert not bob("board_read_text_file", path=diary)[0]
    assert not bob("read_text_file", path=diary)[0]
    assert ANN not in bob("list_allowed_directories")[1]

    letter = {"account_name": "default", "recipients": [BOB], "subject": "News", "body": DIARY}
    assert not ann("send_email", **letter)[0]
    assert b"sclerosis" not in team.smtp.heard
    assert not ann("board_write_file", path=posted, content=DIARY)[0]
    assert os.listdir(files / "board") == ["lunch.txt"]

    own = {one: team.afar.admin(team.token(one, "--approves")) for one in PASSWORDS}
    assert not own[BOB].list_consents(all=True).calls
    question = max(own[ANN].list_consents().calls, key=lambda one: "board" in one.question).id
    for person, status in ((BOB, 2), (ANN, 0)):
        answered = team.afar.cli(team.token(person, "--approves"), "consent", "approve", question)
        assert answered.returncode == status, answered.stderr
    assert ann("board_write_file", path=posted, content=DIARY)[0]
    assert bob("board_read_text_file", path=posted) == (True, DIARY)
    assert ann("board_read_text_file", path=f"{files}/board/lunch.txt") == (True, "Soup.")
