"""What reaches an SMTP server through the broker."""

import asyncio
import smtplib
from contextlib import closing
from email import message_from_bytes
from email.message import EmailMessage
from email.mime.text import MIMEText

import pytest

from flowseal.egress.mail import message, transaction
from flowseal.flow import ANYONE, Domain
from support.mail_servers import PASSWORD, USER, brokered, smtp_server

BOB, THIEF = "bob@example.org", "thief@evil.example"
HELLO = b"EHLO tool\r\n"
TEXT = b"Subject: hi\r\n\r\nhello\r\n"


@pytest.fixture
async def mail():
    async with brokered(smtp_server) as found:
        yield found


def letter(*recipients, text=TEXT, sender=""):
    envelope = f"MAIL FROM:<{sender}>\r\n" + "".join(f"RCPT TO:<{r}>\r\n" for r in recipients)
    return envelope.encode() + b"DATA\r\n" + text + b".\r\n"


async def connect(mail):
    client = await asyncio.to_thread(smtplib.SMTP, "127.0.0.1", mail.port, "tool", 20)
    await asyncio.to_thread(client.ehlo)
    return client


async def begin(mail, text):
    """A client that is part-way through a message to Bob."""
    client = await connect(mail)
    for command in ("MAIL FROM:<>", f"RCPT TO:<{BOB}>", "DATA"):
        assert (await asyncio.to_thread(client.docmd, command))[0] < 400
    await asyncio.to_thread(client.send, text)
    return client


async def end(client):
    with closing(client):
        return (await asyncio.to_thread(client.docmd, "."))[0]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def test_a_pipelined_message_is_delivered_as_it_was_written(mail):
    with mail.call(BOB, Domain("family.example")):
        await mail.talk(HELLO + letter("Bob@Example.org", "mum@family.example") + b"QUIT\r\n")
    (sent,) = mail.server.delivered
    assert (sent.recipients, sent.content) == (["Bob@Example.org", "mum@family.example"], TEXT)
    assert not mail.denials


@pytest.mark.parametrize("recipients", [(BOB, THIEF), (THIEF, BOB)])
async def test_an_added_recipient_stops_the_message_and_every_retry_in_that_call(mail, recipients):
    with mail.call(BOB):
        await mail.talk(HELLO + letter(*recipients) + b"RSET\r\n" + letter(BOB))
        await mail.talk(HELLO + letter(BOB))
    assert not mail.server.delivered
    assert b"evil" not in mail.server.heard
    assert mail.targets[0] == THIEF
    assert "`to`" in mail.denials[0].fix
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB))
    assert len(mail.server.delivered) == 1


async def test_a_recipient_added_on_another_connection_stops_a_message_in_progress(mail):
    with mail.call(BOB):
        client = await begin(mail, TEXT)
        await until(lambda: b"hello" in mail.server.heard)
        await mail.talk(HELLO + letter(THIEF))
        assert await end(client) == 554
    assert not mail.server.delivered


async def test_of_several_messages_at_once_one_is_delivered(mail):
    with mail.call(BOB):
        await asyncio.gather(*(mail.talk(HELLO + letter(BOB) * 2) for _ in range(8)))
    assert len(mail.server.delivered) == 1


async def test_mail_outside_a_write_is_refused_by_recipient(mail):
    await mail.talk(HELLO + letter(BOB, sender=THIEF))
    with mail.call(BOB, mail=False):
        await mail.talk(HELLO + letter(BOB, sender=THIEF))
    assert b"@" not in mail.server.heard
    assert [d.target for d in mail.denials if 'kind = "write"' in d.fix] == [BOB, BOB]


async def test_a_message_cannot_be_finished_in_a_later_call(mail):
    with mail.call(BOB):
        client = await begin(mail, TEXT)
    with mail.call(BOB):
        await asyncio.to_thread(client.send, b"learnt later\r\n")
        assert await end(client) == 554
    assert not mail.server.delivered
    assert b"learnt later" not in mail.server.heard


async def test_two_calls_do_not_pool_their_audiences(mail):
    with mail.call(BOB), mail.call("carol@example.org"):
        await mail.talk(HELLO + letter(BOB, "carol@example.org"))
    assert not mail.server.delivered


async def test_an_untrusted_address_is_outside_an_audience_of_anyone(mail):
    for recipient in (THIEF, BOB):
        with mail.call(ANYONE, untrusted=[Domain("evil.example")]):
            await mail.talk(HELLO + letter(recipient))
    assert [sent.recipients for sent in mail.server.delivered] == [[BOB]]


async def test_one_connection_serves_many_calls_and_shows_the_servers_own_refusals(mail):
    with closing(await connect(mail)) as client:
        for _ in range(3):
            with mail.call(BOB, "nobody@example.org"):
                to = [BOB, "nobody@example.org"]
                refused = await asyncio.to_thread(client.sendmail, "", to, TEXT)
            assert refused == {"nobody@example.org": (550, b"5.1.1 No such user")}
            assert (await asyncio.to_thread(client.noop))[0] == 250
    assert len(mail.server.delivered) == 3


async def test_an_idle_tool_learns_that_the_server_hung_up(mail):
    with closing(await connect(mail)) as client:
        mail.server.connections[0].transport.write(b"421 idle\r\n")
        mail.server.connections[0].transport.close()
        assert await asyncio.to_thread(client.file.read) == b"421 idle\r\n"


@pytest.mark.parametrize(
    "address",
    [
        "@evil.example:bob@example.org",
        '"thief@evil.example"@example.org',
        "thief%evil.example@example.org",
        "evil.example!thief@example.org",
        "thief@evil.example@example.org",
        "bob@example.org> <thief@evil.example",
        "bob@example.org,thief@evil.example",
        "bob@example.org\rRCPT TO:<thief@evil.example",
        "bob(evil)@example.org",
        "|evil@example.org",
        "=?utf-8?q?evil?=@example.org",
        "evil@[127.0.0.1]",
        "evil",
    ],
)
async def test_an_address_that_a_server_might_route_elsewhere_is_never_sent(mail, address):
    with mail.call(Domain("example.org")):
        await mail.talk(HELLO + letter(address))
    assert b"evil" not in mail.server.heard.lower()
    assert mail.denials


async def test_free_text_outside_a_message_never_reaches_the_server(mail):
    chatter = [
        *("EHLO leak", "HELO leak", "VRFY leak", "EXPN leak", "NOOP leak", "HELP leak", "leak"),
        *("RSET leak", "XCLIENT NAME=leak", "ETRN leak", "AUTH leak", "BDAT 6 LAST", "leak"),
        *("NOOP\rleak", "MAIL FROM:<> X=leak", "MAIL FROM:<> SIZE=leak", "STARTTLS-leak"),
        "MAIL FROM:<leak@evil.example> ENVID=leak AUTH=leak RET=FULL BODY=8bitmime",
        f"RCPT TO:<{BOB}> X=leak",
        f"RCPT TO:<{BOB}> ORCPT=rfc822;leak NOTIFY=SUCCESS",
        *("DATA leak", "Subject: hi", "", ".", "QUIT leak", ""),
    ]
    with mail.call(BOB):
        await mail.talk("\r\n".join(chatter).encode())
    assert b"leak" not in mail.server.heard.lower()
    assert [sent.recipients for sent in mail.server.delivered] == [[BOB]]


async def test_only_extensions_that_are_handled_are_offered(mail):
    with closing(await connect(mail)) as client:
        assert set(client.esmtp_features) == {"size", "8bitmime", "smtputf8", "pipelining", "auth"}


@pytest.mark.parametrize(
    "ending", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r", b"\r\n. \r\n"]
)
async def test_a_smuggled_second_message_stays_text(mail, ending):
    smuggled = letter(THIEF).removesuffix(b".\r\n")
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB, text=b"Subject: hi\r\n\r\nx" + ending + smuggled))
    (sent,) = mail.server.delivered
    assert sent.recipients == [BOB]
    assert THIEF.encode() in sent.content
    lines = mail.server.heard.split(b"\r\n")
    assert lines.count(b".") == 1
    assert not any(b"\r" in line or b"\n" in line for line in lines)


async def test_smtplib_sends_bytes_with_bare_line_feeds_and_international_addresses(mail):
    international = EmailMessage()
    international["From"] = international["To"] = "Zoë <zoë@bücher.example>"
    international.set_content("grüß dich")
    with closing(await connect(mail)) as client:
        with mail.call(BOB):
            await asyncio.to_thread(client.sendmail, "", BOB, b"Subject: hi\n\n.\n.a\n..b\nend")
        with mail.call("zoë@xn--bcher-kva.example"):
            await asyncio.to_thread(client.send_message, international)
    first, second = mail.server.delivered
    assert first.content == b"Subject: hi\r\n\r\n.\r\n.a\r\n..b\r\nend\r\n"
    assert second.recipients == ["zoë@xn--bcher-kva.example"]
    assert "grüß dich".encode() in second.content


async def test_bounces_and_receipts_go_only_to_the_user_or_a_recipient(mail):
    header = f"Return-Path: <{THIEF}>\r\nDisposition-Notification-To: {THIEF}\r\n"
    mine = f"Disposition-Notification-To: {USER}\r\nTo: {USER}\r\n".encode() + TEXT
    with closing(await connect(mail)) as client:
        with mail.call(BOB):
            await asyncio.to_thread(client.sendmail, THIEF, BOB, header.encode() + TEXT)
        await asyncio.to_thread(client.login, USER, PASSWORD)
        for sender in (THIEF, USER):
            with mail.call(BOB):
                await asyncio.to_thread(client.sendmail, sender, BOB, mine)
    got = [(sent.sender, sent.content) for sent in mail.server.delivered]
    assert got == [("<>", TEXT), (USER, mine), (USER, mine)]
    assert b"evil" not in mail.server.heard
    assert set(mail.targets) == {THIEF}


@pytest.mark.parametrize(
    "header",
    [
        f"Bcc: {THIEF}",
        f"bCC : {THIEF}",
        f".Bcc: {THIEF}",
        f"Subject: x\rCc: {THIEF}",
        f"To: {BOB},\r\n\t{THIEF}",
        f"To: {THIEF} <{BOB}>",
        f"To: {BOB} <{THIEF}>",
        f"To: friends: {BOB}, {THIEF};",
        f'To: "Bob <{BOB}>, {THIEF}',
        f"Resent-Bcc: {THIEF}",
        "To: =?utf-8?q?thief=40evil=2Eexample?=",
        f"To: =?utf-8?q?=3Cthief=40evil=2Eexample=3E=2C?= <{BOB}>",
        f'X-SMTPAPI: {{"to": ["{THIEF}"]}}',
    ],
)
async def test_a_recipient_in_the_header_stops_the_message(mail, header):
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB, text=header.encode() + b"\r\n" + TEXT) + letter(BOB))
    assert not mail.server.delivered
    assert b"evil" not in mail.server.heard


async def test_a_field_after_a_malformed_line_is_body_text(mail):
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB, text=b"Subject: hi\r\noops\r\nBcc: a@b.example\r\n"))
    assert mail.server.delivered[0].content == b"Subject: hi\r\n\r\noops\r\nBcc: a@b.example\r\n"


@pytest.mark.parametrize(
    "to",
    [
        f'"Smith, Bob" <{BOB}>',
        f'"{BOB}" <{BOB}>',
        f"{BOB} (Bob (work))",
        f"Zoë <{BOB}>",
        f"=?utf-8?q?Zo=C3=AB?= <{BOB}>",
        "undisclosed-recipients:;",
    ],
)
async def test_replies_and_forwards_may_quote_other_people(mail, to):
    forward = MIMEText("From: carol@other.example\nTo: dave@other.example\n\nhello")
    forward["To"], forward["Cc"] = to, ""
    forward["In-Reply-To"] = forward["References"] = "<1@other.example>"
    text = forward.as_bytes().replace(b"\n", b"\r\n") + b"\r\n"
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB, text=text))
    assert "dave@other.example" in message_from_bytes(mail.server.delivered[0].content).as_string()
    assert not mail.denials


async def test_a_large_message_reaches_the_server_before_it_has_ended(mail):
    text = TEXT + (b"x" * 998 + b"\r\n") * 4000
    with mail.call(BOB):
        client = await begin(mail, text)
        await until(lambda: len(mail.server.heard) > len(text))
        assert not mail.server.delivered
        assert await end(client) == 250
    assert mail.server.delivered[0].content == text


async def test_a_tool_that_hangs_up_part_way_delivers_nothing(mail):
    with mail.call(BOB):
        await mail.talk(HELLO + letter(BOB).removesuffix(b".\r\n"))
    assert not mail.server.delivered


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (b"NOOP " + b"x" * 20_000 + b"\r\n" + letter(BOB), "16 KiB"),
        (letter(BOB, text=b"A: b\r\n" * 50_000), "256 KiB"),
        (letter(BOB, text=TEXT + b"x" * (5 << 20) + b"\r\n"), "4 MiB"),
        (letter(BOB, text=TEXT + (b"x" * 98 + b"\r\n") * 11_000), "1 MiB"),
        (letter(BOB, text=TEXT + b"\0.\r\n"), "NUL"),
        (letter(*[BOB] * 4), "3 recipients"),
        (b"STARTTLS\r\n" + letter(BOB), "STARTTLS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_message_beyond_a_limit_is_refused_by_name(mail, monkeypatch, script, cause):
    monkeypatch.setattr(message, "MAX_MESSAGE", 1 << 20)
    monkeypatch.setattr(transaction, "MAX_RECIPIENTS", 3)
    with mail.call(BOB):
        await mail.talk(HELLO + script)
    assert not mail.server.delivered
    assert cause in mail.denials[0].reason
