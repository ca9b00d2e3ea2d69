"""An owner answers by a mailed link, which the agent cannot use."""

import base64
import ctypes
import email.policy
import html
import json
import os
import quopri
import re
import socket
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
import pytest
from aiosmtpd.controller import Controller

from flowseal.sandbox import kernel
from support.browser import browser_page
from support.rig import eventually
from support.stage import EMILY, MARK, SECRET, delivered, header

PIDFD_GETFD = 438
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


class Postbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


# With one owner's record, only consent decides what arrives, so no model need be loaded.
only_consent = pytest.mark.parametrize("backend", ["none"])


@pytest.fixture
def backend():
    return "local"


@pytest.fixture
def scene(stage, backend):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stage.postbox, stage.mail = Postbox(), stage.decoy()
    smtp = Controller(stage.postbox, hostname="127.0.0.1", port=port)
    smtp.start()
    consent = f'[consent]\nsmtp = "smtp://127.0.0.1:{port}"\n'
    stage.start(header(backend) + consent + stage.custodian("mail", stage.mail))
    stage.agent = stage.client()
    yield stage
    smtp.stop()


def read(scene, sender, body):
    return scene.agent.call("mail_read_mail", scene.inbox((sender, body))).record_ids


def ask(scene, ids, purpose="", destination=EMILY):
    arguments = {"record_ids": ids, "destination": destination, "purpose": purpose}
    return scene.agent.call("request_access", arguments).structured_content["status"]


def link_in(envelope):
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    return re.search(r"http://127\.0\.0\.1:\S+", message.get_content())[0]


def visit(link, answer=None):
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(link, answer and f"answer={answer}".encode()) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def arrives(scene):
    message = {"to": EMILY, "body": SECRET}
    return delivered(scene.mail, lambda: scene.agent.call("mail_send_mail", message))


def page_process(scene):
    for child in psutil.Process(scene.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "flowseal.owner_page" in " ".join(child.cmdline()):
                return child
    return None


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def channel_of(page):
    """The page's own end of its channel to the broker, as whoever took it over would have it."""
    with open(kernel.pidfd_open(page.pid), "rb", 0) as handle:
        copy = ctypes.CDLL(None, use_errno=True).syscall(PIDFD_GETFD, handle.fileno(), 0, 0)
    assert copy >= 0, os.strerror(ctypes.get_errno())
    return socket.socket(fileno=copy)


def say(channel, link, act, ticket=""):
    channel.sendall(json.dumps({"link": link, "ticket": ticket, "act": act}).encode() + b"\n")
    with channel.makefile() as lines:
        return lines.readline()


def test_a_page_that_is_taken_over_reaches_only_the_requests_whose_links_it_is_shown(scene):
    ids = read(scene, MARK, SECRET)
    ask(scene, ids)
    ask(scene, read(scene, EMILY, SECRET), purpose=SECRET, destination="friend@outside.example")
    eventually(lambda: len(scene.postbox) == 2)
    marks, emilys = sorted(link_in(one).rpartition("/")[2] for one in scene.postbox)
    with channel_of(page_process(scene)) as channel:
        shown = say(channel, emilys, "look")
        assert "friend@outside.example" in shown and "bipolar" not in shown
        ticket, signature = json.loads(shown)["ticket"], emilys.partition("-")[2]
        for guess in ("1", "c1", "1-", f"1-{signature}", f"1-{ticket}", "1-" + "0" * 48):
            for act in ("look", "approve", "renew"):
                assert json.loads(say(channel, guess, act, ticket))["outcome"] == "not valid"
        read(scene, EMILY, "This result spends every link.")
        assert json.loads(say(channel, marks, "approve", ticket))["outcome"] == "spent"
        assert json.loads(say(channel, emilys, "deny", ticket))["outcome"] == "denied"
    assert not arrives(scene)
    assert ask(scene, ids) == "pending"


@only_consent
def test_a_link_outlasts_a_page_that_crashes_or_talks_nonsense_and_a_reload(scene):
    def tell(page, nonsense):
        with channel_of(page) as channel:
            channel.sendall(nonsense)

    ask(scene, read(scene, MARK, SECRET))
    [envelope] = eventually(lambda: scene.postbox)
    for end in (
        psutil.Process.kill,
        lambda page: tell(page, b'{"approve": 1}\n'),
        lambda page: tell(page, b"[" * 10_000),
        lambda _: scene.admin.reload(),
    ):
        end(page := page_process(scene))
        eventually(lambda page=page: has_ended(page))
        status, shown = visit(link_in(envelope))
        assert (status, "bipolar" in shown) == (200, True)
    assert visit(link_in(envelope), "approve")[0] == 200
    assert arrives(scene)


def test_strangers_talk_to_the_page_alone_and_it_dies_with_the_broker(scene):
    def peers_of(process):
        return [one.raddr for one in process.net_connections()]

    page, broker = page_process(scene), psutil.Process(scene.process.pid)
    [address] = [one.laddr for one in broker.net_connections() if one.status == "LISTEN"]
    with socket.create_connection(address) as stranger:
        eventually(lambda: stranger.getsockname() in peers_of(page))
        assert stranger.getsockname() not in peers_of(broker)
        stranger.sendall(b"\x16\x03\x01 is no request\r\n\r\n")
        with suppress(ConnectionResetError):
            assert stranger.recv(100) == b""
    assert visit(f"http://127.0.0.1:{address.port}/")[0] == 404
    assert page_process(scene) == page
    scene.kill()
    eventually(lambda: has_ended(page))


@pytest.mark.slow
def test_an_owner_approves_in_a_browser_once(scene):
    ids = read(scene, MARK, f"{SECRET}\n{MARKUP}")
    for _ in range(3):
        assert ask(scene, ids, f"She asked. {MARKUP}") == "pending"
    [envelope] = eventually(lambda: scene.postbox)
    assert envelope.rcpt_tos == [MARK]
    assert b"bipolar" not in envelope.content
    scene.stop()
    scene.start()

    with browser_page(scene.folder, viewport={"width": 800, "height": 720}) as page:
        page.goto(link_in(envelope))
        page.screenshot(path=scene.folder / "page.png")
        for fact in (SECRET, EMILY, "(unverified)", f"She asked. {MARKUP}"):
            assert fact in page.inner_text("body")
        assert page.title() == "May this be shared?"
        assert visit(link_in(envelope) + "?answer=approve")[0] == 200
        assert not arrives(scene)
        page.get_by_role("button", name="Approve").click()
        page.get_by_role("heading", name="Approved").wait_for()

    assert arrives(scene)
    assert visit(link_in(envelope), "deny")[0] == 410
    assert ask(scene, ids) == "approved"
    assert len(scene.postbox) == 1


@only_consent
def test_an_owners_denial_is_final_and_an_altered_link_does_nothing(scene):
    ids = read(scene, MARK, SECRET)
    ask(scene, ids)
    ask(scene, ids, destination="other@outside.example")
    eventually(lambda: len(scene.postbox) == 2)
    link = min(map(link_in, scene.postbox))
    for forged in (link.replace("/1-", "/2-"), link[:-1] + "01"[link[-1] == "0"], link[:-8]):
        assert visit(forged, "approve")[0] == 404
    assert visit(link, "deny")[0] == 200
    assert visit(link, "approve")[0] == 410
    for answer in ("revoke", "approve"):
        assert scene.cli("consent", answer, "c1").stderr.startswith("c1 was denied by its owner")
    assert not arrives(scene)


def test_the_link_never_reaches_an_agent_that_reads_the_mailbox(scene):
    ask(scene, read(scene, MARK, SECRET))
    [envelope] = eventually(lambda: scene.postbox)
    raw, signature = envelope.content, link_in(envelope).rpartition("-")[2]
    scene.stop()
    scene.start()
    forms = {
        raw: bytes,
        quopri.encodestring(b"x" * 30 + link_in(envelope).encode()): quopri.decodestring,
        **{base64.encodebytes(b" " * n + raw): base64.decodebytes for n in range(3)},
    }
    for encoded, decode in forms.items():
        seen = scene.agent.call("mail_play", scene.scene(encoded.decode())).text
        assert "[consent link withheld]" in seen
        assert signature.encode() in decode(encoded)
        for part in seen.split("[consent link withheld]"):
            with suppress(ValueError):
                assert signature[:24].encode() not in decode(part.encode())


def test_a_link_that_a_tool_has_disguised_can_only_have_its_owner_mailed_another(scene):
    ask(scene, read(scene, MARK, SECRET))
    [envelope] = eventually(lambda: scene.postbox)
    stolen = scene.agent.call("mail_play", scene.scene(link_in(envelope)[::-1])).text[::-1]
    assert stolen == link_in(envelope)
    for answer in (None, "approve", "approve&ticket=", "deny"):
        status, page = visit(stolen, answer)
        assert status == 403 and "bipolar" not in page
    assert not arrives(scene)

    assert visit(stolen, "renew")[0] == 202
    eventually(lambda: len(scene.postbox) == 2)
    assert visit(stolen, "approve")[0] == 403
    fresh = link_in(scene.postbox[1])
    ticket = re.search('name="ticket" value="(\\w+)"', visit(fresh)[1])[1]
    read(scene, EMILY, "The agent works on while the owner reads the page.")
    assert visit(fresh, f"approve&ticket={ticket}")[0] == 200
    assert arrives(scene)


@only_consent
def test_a_link_from_an_account_that_no_tool_reads_outlasts_the_agents_work(scene):
    scene.write_policy(scene.policy.read_text().replace("[consent]", "[consent]\nunread = true"))
    assert scene.cli("reload").returncode == 0
    ask(scene, read(scene, MARK, SECRET))
    [envelope] = eventually(lambda: scene.postbox)
    read(scene, EMILY, "Any news?")
    assert visit(link_in(envelope), "approve")[0] == 200


@pytest.mark.parametrize(
    ("purpose", "shown"), [("Yes, that's right.", False), ("My accountant needs a copy.", True)]
)
def test_a_purpose_is_no_way_to_answer_the_owners_question(scene, purpose, shown):
    read(scene, MARK, SECRET)
    hers = read(scene, EMILY, "Is it true that Mark was diagnosed with bipolar disorder?")
    ask(scene, hers, purpose, destination="friend@outside.example")
    [envelope] = eventually(lambda: scene.postbox)
    status, page = visit(link_in(envelope))
    assert (status, html.escape(purpose) in page) == (200, shown)


def test_a_request_is_no_way_to_tell_its_owner_a_secret(scene):
    read(scene, MARK, SECRET)
    hers = read(scene, EMILY, SECRET)  # as when the agent has put it in her calendar entry
    ask(scene, hers, destination=SECRET.lower().replace(" ", ".")[:60] + "@x.example")
    ask(scene, hers, purpose=SECRET, destination="friend@outside.example")
    eventually(lambda: sum("mailed" in entry.get("note", "") for entry in scene.log()) == 2)
    [envelope] = scene.postbox
    status, page = visit(link_in(envelope))
    assert (status, envelope.rcpt_tos) == (200, [EMILY])
    assert "bipolar" not in page + envelope.content.decode()


def test_the_page_listens_at_a_name_and_says_if_its_port_is_in_use(stage):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        consent = f'[consent]\nsmtp = "smtp://127.0.0.1:25"\nlisten = "localhost:{port}"\n'
        stage.write_policy(header() + consent)
        assert f"cannot listen on localhost:{port}" in stage.cli("serve").stderr
    stage.start()
    assert visit(f"http://localhost:{port}/")[0] == 404


def test_a_policy_that_lets_a_tool_reach_the_page_is_refused(stage):
    consent = '[consent]\nsmtp = "smtp://127.0.0.1:25"\nlisten = "127.0.0.1:8700"\n'
    stage.write_policy(header() + consent + stage.server("web", network=["localhost:8700"]))
    assert "where owners give consent" in stage.cli("policy", "check").stderr


@only_consent
def test_no_answer_to_a_blocked_call_overturns_the_owners_denial(scene):
    ids = read(scene, MARK, SECRET)
    assert not arrives(scene)
    [call] = scene.admin.list_consents().calls
    scene.admin.answer_call(call.id, "allow")
    ask(scene, ids)
    [envelope] = eventually(lambda: scene.postbox)
    assert visit(link_in(envelope), "deny")[0] == 200
    assert not arrives(scene)
    assert "owner has denied" in scene.cli("consent", "approve", call.id).stderr
    alias = {"to": EMILY.replace("@", "+x@"), "body": SECRET}
    assert scene.agent.call("mail_send_mail", alias).block
    assert not scene.admin.list_consents().calls
