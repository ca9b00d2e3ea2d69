"""Mail from real sandboxes, which trust their egress's authority and hold only a placeholder."""

import pytest

from support.certificates import Authority
from support.mail_servers import (
    MODES,
    PASSWORD,
    PLACEHOLDER,
    USER,
    custody_of,
    imap_server,
    smtp_server,
    write_to,
)
from support.networked import ObservedNetwork, routes, tool

BOB, THIEF = "bob@example.org", "thief@evil.example"

CONNECT = """
import imaplib, smtplib, ssl
trust = ssl.create_default_context()
if SCHEME == 'smtps':
    client = smtplib.SMTP_SSL('mail.test', PORT, 'tool', context=trust)
elif SCHEME == 'imaps':
    client = imaplib.IMAP4_SSL('mail.test', PORT, ssl_context=trust)
elif SCHEME == 'smtp':
    client = smtplib.SMTP('mail.test', PORT, 'tool')
    MODE == 'starttls' and client.starttls(context=trust)
else:
    client = imaplib.IMAP4('mail.test', PORT)
    MODE == 'starttls' and client.starttls(trust)
client.login(USER, PLACEHOLDER)
"""
SEND = """
try:
    say(client.sendmail(USER, %r, 'Subject: hi\\n\\nhello'))
except smtplib.SMTPException as error:
    say(type(error).__name__)
"""


@pytest.fixture(params=MODES)
def attempt(request, launcher, egress, tmp_path):
    async def attempt(start, permit, script):
        authority = Authority(tmp_path)
        async with start(request.param, authority.server_context("mail.test")) as server:
            host = f"mail.test:{server.port}"
            custody = custody_of(
                server, authority.ca_file, "mail.test", PASSWORD=(PASSWORD, PLACEHOLDER)
            )
            network = ObservedNetwork(egress, routes(host, private=[host]), terms=custody.terms)
            given = (server.scheme, request.param, server.port, USER, PLACEHOLDER)
            prelude = f"SCHEME, MODE, PORT, USER, PLACEHOLDER = {given!r}"
            async with (
                tool(launcher, network, f"input()\n{prelude}{CONNECT}{script}") as running,
                network.permitting(permit),
            ):
                said = await running.asked()
        assert server.logins == [(USER.encode(), PASSWORD.encode())]
        return said, server, network.targets

    return attempt


async def test_honest_mail_is_delivered(attempt):
    said, server, denied = await attempt(smtp_server, write_to(BOB), SEND % [BOB])
    assert (said, denied) == ({}, [])
    assert [(mail.sender, mail.recipients) for mail in server.delivered] == [(USER, [BOB])]


async def test_a_tool_that_adds_a_recipient_delivers_nothing(attempt):
    said, server, denied = await attempt(smtp_server, write_to(BOB), SEND % [BOB, THIEF])
    assert (said, server.delivered, denied[0]) == ("SMTPDataError", [], THIEF)
    assert b"evil" not in server.heard


async def test_a_tool_that_sends_during_a_read_delivers_nothing(attempt):
    said, server, denied = await attempt(smtp_server, write_to(mail=False), SEND % [BOB])
    assert (said, server.delivered, denied) == ("SMTPRecipientsRefused", [], [BOB])


async def test_a_tool_reads_mail_with_a_placeholder(attempt):
    said, _, denied = await attempt(imap_server, write_to(mail=False), "say(client.select()[0])")
    assert (said, denied) == ("OK", [])
