"""Where a secret goes in SMTP and IMAP, and what the tool gets to see."""

import asyncio
import imaplib
import random
import smtplib
from base64 import b64encode, encodebytes
from dataclasses import replace

import pytest

from flowseal.egress.custody import Custody
from flowseal.egress.link import Link
from flowseal.flow import Host
from support.certificates import Authority
from support.mail_servers import (
    MODES,
    PASSWORD,
    PLACEHOLDER,
    USER,
    brokered,
    custody_of,
    front,
    imap_server,
    smtp_server,
    trusting_the_broker,
)

SECRET = {"MAIL_PASSWORD": (PASSWORD, PLACEHOLDER)}
REAL = (USER.encode(), PASSWORD.encode())
LOGIN = f"a LOGIN {USER} {PLACEHOLDER}\r\n".encode()
MECHANISMS = {
    "PLAIN": ["\0{user}\0{password}"],
    "LOGIN": ["{user}", "{password}"],
    "XOAUTH2": ["user={user}\1auth=Bearer {password}\1\1"],
    "OAUTHBEARER": ["n,a={user},\1host=leak\1port=1\1auth=Bearer {password}\1\1"],
}

both = pytest.mark.parametrize("start", [smtp_server, imap_server], ids=["smtp", "imap"])


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def auth(start, mechanism="PLAIN", user=USER, password=PLACEHOLDER, joint=b" "):
    texts = (text.format(user=user, password=password) for text in MECHANISMS[mechanism])
    command = "EHLO tool\r\nAUTH " if start is smtp_server else "a AUTHENTICATE "
    responses = b"".join(b64encode(text.encode()) + b"\r\n" for text in texts)
    return (command + mechanism).encode() + joint + responses


def logged_in(heard):
    return b"\n235 " in heard or b"\na OK " in heard


@both
@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("joint", [b" ", b"\r\n"], ids=["at-once", "prompted"])
async def test_the_server_gets_the_secret_for_the_placeholder(start, mechanism, joint):
    async with brokered(start, **SECRET) as mail:
        assert logged_in(await mail.talk(auth(start, mechanism, joint=joint)))
    assert mail.server.logins == [REAL]


@both
@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize(
    ("user", "password"),
    [
        ("thief", "own-password"),
        (USER, PLACEHOLDER + "x"),
        (PLACEHOLDER, PLACEHOLDER),
        (f"{PLACEHOLDER}@example.org", PLACEHOLDER),
        ("me\r\nx", PLACEHOLDER),
    ],
)
async def test_other_credentials_are_refused(start, mechanism, user, password):
    async with brokered(start, **SECRET) as mail:
        assert not logged_in(await mail.talk(auth(start, mechanism, user, password)))
    assert b"AUTH" not in mail.server.heard
    assert mail.denials


@both
async def test_a_user_name_may_be_a_secret_but_cannot_swap_with_the_password(start):
    async with brokered(start, MAIL_USER=(USER, "some-user"), **SECRET) as mail:
        assert not logged_in(await mail.talk(auth(start, "PLAIN", PLACEHOLDER, "some-user")))
        assert logged_in(await mail.talk(auth(start, "PLAIN", "some-user", PLACEHOLDER)))
    assert mail.server.logins == [REAL]


@both
async def test_a_secret_for_another_host_is_not_sent_and_the_tools_own_login_passes(start):
    async with start() as server:
        terms = custody_of(server, **SECRET).terms
        elsewhere = replace(terms.secrets[0], hosts=frozenset({Host("mail.test", 25)}))
        async with front(server, Custody(replace(terms, secrets=(elsewhere,)))) as mail:
            assert not logged_in(await mail.talk(auth(start, joint=b"\r\n")))
            assert logged_in(await mail.talk(auth(start, password=PASSWORD, joint=b"\r\n")))
    assert server.logins == [(USER.encode(), PLACEHOLDER.encode()), REAL]


@both
async def test_challenge_response_mechanisms_are_hidden_and_refused(start):
    script = b"EHLO x\r\nAUTH" if start is smtp_server else b"a CAPABILITY\r\nb AUTHENTICATE"
    async with brokered(start, **SECRET) as mail:
        heard = await mail.talk(script + b" CRAM-MD5\r\n")
    assert b"XOAUTH2" in heard
    assert b"CRAM" not in heard + mail.server.heard


async def test_a_challenge_response_login_passes_where_there_is_no_secret():
    async with brokered(smtp_server) as mail:
        heard = await mail.talk(b"EHLO x\r\nAUTH CRAM-MD5\r\n" + b64encode(b"me 00") + b"\r\n")
    assert b"CRAM-MD5" in heard
    assert mail.server.logins == [(b"me 00", b"")]


@both
async def test_the_broker_starts_tls_for_a_tool_that_does_not(start, authority):
    async with brokered(start, "starttls", authority, **SECRET) as mail:
        assert logged_in(await mail.talk(auth(start)))
    assert mail.server.logins == [REAL]
    assert mail.server.in_clear.endswith(b"STARTTLS\r\n")
    assert b"AUTH" not in mail.server.in_clear


@both
async def test_without_tls_a_secret_goes_only_to_loopback(start, monkeypatch):
    monkeypatch.setattr(Link, "loopback", False)
    async with brokered(start, **SECRET) as mail:
        assert not logged_in(await mail.talk(auth(start)))
    assert b"AUTH" not in mail.server.heard
    assert "no TLS" in mail.denials[0].reason


@both
@pytest.mark.parametrize("mode", ["starttls", "tls"])
async def test_a_server_with_the_wrong_certificate_gets_no_secret(start, mode, authority):
    async with (
        start(mode, authority.server_context("other.test")) as server,
        front(server, custody_of(server, authority.ca_file, **SECRET)) as mail,
    ):
        await mail.talk(auth(start))
    assert b"AUTH" not in server.heard
    assert "certificate" in mail.denials[0].reason


@both
@pytest.mark.parametrize("mechanism", MECHANISMS)
async def test_a_refused_login_echoes_no_part_of_the_secret(start, mechanism):
    async with brokered(start, password="changed", **SECRET) as mail:
        heard = await mail.talk(auth(start, mechanism))
    assert mail.server.logins == [REAL]
    assert heard.endswith(b"The server refused the login\r\n")
    assert b"horse" not in heard


@both
async def test_a_later_echo_is_overwritten(start):
    echoes = [PASSWORD, *(b64encode(b"u" * n + PASSWORD.encode()).decode() for n in range(3))]
    async with brokered(start, **SECRET) as mail:
        mail.server.remark = "you said " + " ".join(echoes)
        heard = await mail.talk(
            auth(start) + (b"" if start is smtp_server else b"b ") + b"NOOP\r\n"
        )
    assert b"you said xxx" in heard
    assert not any(echo[4:16].encode() in heard for echo in echoes)


async def test_a_placeholder_in_a_message_stays_a_placeholder():
    def send(port):
        with smtplib.SMTP("127.0.0.1", port, "tool") as client:
            client.login(USER, PLACEHOLDER)
            client.sendmail(USER, USER, f"Subject: {PLACEHOLDER}\n\nAUTH LOGIN\n{PLACEHOLDER}")

    async with brokered(smtp_server, **SECRET) as mail:
        with mail.call(USER):
            await asyncio.to_thread(send, mail.port)
    assert mail.server.delivered[0].content.count(PLACEHOLDER.encode()) == 2


@pytest.mark.parametrize(
    "password", ["atom0000", 'a "quoted\\ {3}', "grüß\r\nb LOGOUT", "y" * 2000]
)
@pytest.mark.parametrize(
    "form", ['"{u}" "{p}"', "{u} {{{m}}}\r\n{p}", "{{{n}+}}\r\n{u} {{{m}+}}\r\n{p}", "{u} {p}"]
)
async def test_imap_login_takes_any_form_and_any_password(form, password):
    given = form.format(u=USER, p=PLACEHOLDER, n=len(USER), m=len(PLACEHOLDER))
    async with brokered(imap_server, password=password, TOKEN=(password, PLACEHOLDER)) as mail:
        assert logged_in(await mail.talk(f"a login {given}\r\n".encode()))
    assert mail.server.logins == [(USER.encode(), password.encode())]


@pytest.mark.parametrize("mode", MODES)
async def test_imaplib_stores_and_fetches_a_large_message(mode, authority):
    content = PLACEHOLDER.encode() + b"\r\nb LOGIN x y\r\n+ {9}\r\n"
    content += random.Random(1).randbytes(3 << 20).replace(b"\r", b"").replace(b"\n", b"")

    def work(port):
        if mode == "tls":
            client = imaplib.IMAP4_SSL("127.0.0.1", port, ssl_context=trusting_the_broker())
        else:
            client = imaplib.IMAP4("127.0.0.1", port)
        with client:
            if mode == "starttls":
                client.starttls(trusting_the_broker())
            client.login(USER, PLACEHOLDER)
            client.append("INBOX", None, None, content)
            client.select()
            return client.fetch("1", "BODY[]")[1][0][1]

    async with brokered(imap_server, mode, authority, **SECRET) as mail:
        assert await asyncio.to_thread(work, mail.port) == content
    assert mail.server.delivered == [content]
    assert not mail.denials


async def test_a_stored_copy_of_the_password_is_overwritten_but_the_user_name_is_not():
    async with brokered(imap_server, MAIL_USER=(USER, "some-user"), **SECRET) as mail:
        mail.server.delivered.append(f"{USER} {PASSWORD} ".encode() * 20_000)
        heard = await mail.talk(LOGIN + b"b FETCH 1 BODY[]\r\n")
    assert f"{USER} {'x' * len(PASSWORD)} ".encode() * 20_000 + b")\r\nb OK" in heard


@pytest.mark.parametrize("encode", [bytes, encodebytes])
async def test_a_right_guess_in_a_draft_is_read_back_like_a_wrong_one(encode):
    def append(text):
        return b"b APPEND INBOX {%d+}\r\n%b\r\n" % (len(text), text)

    fetch, draft = b"c FETCH 1 BODY[]\r\n", encode(b"." * 50 + b"sunshine42 sunshine41")
    secret = {"password": "sunshine42", "MAIL_PASSWORD": ("sunshine42", PLACEHOLDER)}
    async with brokered(imap_server, **secret) as mail:
        mail.server.delivered.append(b"It is sunshine42.")
        assert b"It is xxxxxxxxxx." in await mail.talk(LOGIN + append(b"sunshine41") + fetch)
        mail.server.delivered.clear()
        await mail.talk(LOGIN + append(draft + encode(b"sunshine42")))
        assert draft + encode(b"sunshine42") in await mail.talk(LOGIN + fetch)


async def test_idle_brings_news_while_the_tool_says_nothing():
    async with brokered(imap_server, **SECRET) as mail:
        reader, writer = await asyncio.open_connection("127.0.0.1", mail.port)
        writer.write(LOGIN + b"b IDLE\r\n")
        assert b"\n+ " in await reader.readuntil(b"* 7 EXISTS\r\n")
        writer.write(b"DONE\r\nc LOGOUT\r\n")
        assert await reader.read() == b"b OK done\r\n* BYE\r\nc OK done\r\n"
        writer.close()


@pytest.mark.parametrize(
    "script",
    [
        b"b LOGIN thief own\r\n",
        b"b UNAUTHENTICATE\r\nc login thief {3+}\r\nown\r\n",
        b"b AUTHENTICATE PLAIN AHRoaWVmAG93bg==\r\n",
        b"b COMPRESS DEFLATE\r\n",
        b"b  LOGIN thief own\r\n",
        b'b "LOGIN" thief own\r\n',
        b"b NOOP\rc LOGIN thief own\r\n",
        b"b APPEND Missing {19+}\r\nc LOGIN thief own\r\n\r\n",
        b"b APPEND Missing {19}\r\nc LOGIN thief own\r\n\r\n",
        b"b APPEND INBOX {1+}\r\nxc LOGIN thief own\r\n",
        b"b IDLE\r\nc APPEND Missing {19}\r\nd LOGIN thief own\r\n\r\n",
    ],
)
async def test_nothing_gets_a_second_login_past_the_broker(script):
    async with brokered(imap_server, **SECRET) as mail:
        heard = await mail.talk(LOGIN + b"z CAPABILITY\r\n" + script)
    assert logged_in(heard)
    for word in (b"thief", b"AUTHENTICATE", b"COMPRESS"):
        assert word not in mail.server.heard
    assert b"COMPRESS=" not in heard


async def test_imap_commands_before_the_login_or_the_handshake_are_not_passed_on(authority):
    async with brokered(imap_server, "starttls", authority, **SECRET) as mail:
        await mail.talk(b"b SELECT leak\r\nc STARTTLS\r\n" + LOGIN)
    assert not mail.server.heard
    assert len(mail.denials) == 2
