"""Properties of the mail parsers, and a seeded fuzz of whole conversations."""

import os
import random
import re
from base64 import b64encode
from contextlib import suppress
from email import message_from_bytes
from email.headerregistry import Address
from email.utils import getaddresses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.egress.mail import commands, imap_syntax, message, sasl
from flowseal.egress.mail.mailboxes import mailbox, named_in
from flowseal.egress.mail.masking import Mask
from flowseal.egress.mail.refusal import Refused
from flowseal.flow import Host
from flowseal.sandbox.network.terms import Secret
from support.mail_servers import PASSWORD, PLACEHOLDER, USER, brokered, imap_server, smtp_server

BOB, THIEF = "bob@example.org", "thief@evil.example"


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map(pieces[0][:0].join)


addresses = made_of(BOB, BOB, THIEF, "a", "é", *'@.%!"\\<>(),;: \t\r\0[]', "=?", "，")
texts = made_of(b"\r\n", b"\r", b"\n", b".", b"a", b" ", b"\r\n.\r\n", b"To:", b"From ")


@given(addresses | st.text())
def test_a_mailbox_is_one_address_to_another_parser_and_reads_back_the_same(text):
    if person := mailbox(text):
        assert getaddresses([person.name]) == [("", person.name)]
        assert mailbox(person.name) == person
        assert not re.search(r'[%!"<>\s]', person.name)


@given(addresses)
def test_a_header_that_passes_names_nobody_else_to_another_parser(value):
    if set(named_in(value)) <= {BOB}:
        assert THIEF not in [address for _, address in getaddresses([value])]


@given(st.lists(st.text("ab é,;:<>()\"\\.@'", max_size=8), max_size=4))
def test_any_properly_written_display_name_passes(names):
    value = ", ".join(str(Address(name, addr_spec=BOB)) for name in names)
    assert list(named_in(value)) == [BOB] * len(names)


@given(made_of(b"<", b">", b" ", b"a@b", b" SIZE=1", b" ORCPT=x", b" BODY=7BIT", b"\r", b"\xff"))
def test_only_known_parameters_survive(argument):
    if (path := commands.path("FROM", b"from:" + argument)) and path.parameters:
        assert all(re.fullmatch("SIZE=1|BODY=7BIT", word) for word in path.parameters)
    if path := commands.path("TO", b"TO:" + argument):
        assert not path.parameters


@given(texts)
def test_a_message_has_one_end_and_one_reading_however_it_arrives(text):
    wire = text + b"\r\n.\r\n"
    whole, by_line, content = message.Unstuffer(), message.Unstuffer(), b""
    for line in re.findall(rb"[^\n]*\n", wire):
        if by_line.rest is None:
            content += by_line.feed(line)
    assert whole.feed(wire) == content
    sent = message.stuffed(content)
    assert not any(line == b"." or re.search(rb"[\r\n]", line) for line in sent.split(b"\r\n"))
    assert message.Unstuffer().feed(sent + b".\r\n") == content


@given(texts)
def test_another_parser_finds_no_header_field_that_was_not_checked(text):
    fields, body = message.divide(message.Unstuffer().feed(text + b"\r\n"), whole=True)
    sent = message_from_bytes(b"".join(field.raw for field in fields) + body)
    assert {name.lower() for name in sent} <= {field.name for field in fields}


@given(st.sampled_from(list(sasl.PROMPTS)), *[st.from_regex(rb"[^\0\x01]+", fullmatch=True)] * 2)
def test_a_login_reads_back_as_it_was_written(mechanism, user, password):
    login = sasl.Login(user, password)
    assert sasl.parse(mechanism, sasl.responses(mechanism, login, Host("a.test", 25))) == login


@given(
    st.sampled_from([b"PLAIN", b"XOAUTH2", b"OAUTHBEARER"]),
    made_of(b"\0", b"\x01", b"user=", b"auth=Bearer ", b"n,", b"a=", b",", b"x"),
)
def test_no_field_of_a_login_holds_its_separator(mechanism, text):
    with suppress(Refused):
        login = sasl.parse(mechanism, [b64encode(text)])
        assert (b"\0" if mechanism == b"PLAIN" else b"\x01") not in login.user + login.password


@given(st.lists(made_of(b'"', b"\\", b" ", b"{1}", b"a"), max_size=3))
def test_imap_strings_read_back_as_they_were_quoted(values):
    line = b" ".join([b"a LOGIN", *map(imap_syntax.quoted, values)]) + b"\r\n"
    assert imap_syntax.strings(imap_syntax.command(line).arguments) == values


@given(made_of(b" ", b"a", b"{", b"}", b"1", b"+", b"{2}", b"{3+}", b"\r", b"\0"))
def test_an_imap_command_is_one_line_and_its_literal_is_seen(text):
    if command := imap_syntax.command(b"a b" + text + b"\r\n"):
        assert not re.search(rb"[\r\0]", command.arguments.text)
        assert (command.arguments.literal is None) != bool(re.search(rb"\{\d+\+?\}$", text))


def masking(value):
    return Mask([Secret("S", os.fsdecode(value), "placeholder", frozenset())])


@given(st.binary(min_size=8, max_size=20), st.binary(), st.binary(), st.integers(1, 30))
def test_a_secret_is_masked_wherever_the_stream_is_cut(secret, before, after, step):
    text = before + secret + after + b64encode(before + secret + after)
    mask = masking(secret)
    pieces = [mask.feed(text[at : at + step], last=False) for at in range(0, len(text), step)]
    masked = b"".join(pieces) + mask.feed(b"", last=True)
    assert masked == mask(text)
    assert len(masked) == len(text)
    assert masked[len(before) :].startswith(b"x" * len(secret))
    assert b"x" * 8 in masked[len(before + secret + after) :]


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    right, wrong = (
        masking(b"hunter22").feed(b"." * 40 + end, last=False) for end in (b"hu", b"zz")
    )
    assert right == wrong


def mutated(rng, lines, extras):
    """An honest conversation with a few lines added, dropped or spliced."""
    lines = [line + "\r\n" for line in lines]
    for _ in range(rng.randrange(4)):
        at = rng.randrange(len(lines))
        cut = rng.choice([0, 0, rng.randrange(len(lines[at]) + 1)])
        added = rng.choice(extras) + rng.choice(["\r\n", "\r\n", "\n", "\r", " ", ""])
        lines[at] = lines[at][:cut] + added + rng.choice([lines[at][cut:]] * 3 + ["\r\n"])
    return "".join(lines).encode()


@pytest.mark.parametrize("seed", range(2))
async def test_fuzzed_smtp_delivers_at_most_one_message_and_only_to_the_audience(seed, rounds=100):
    login = "AUTH PLAIN " + b64encode(f"\0{USER}\0{PLACEHOLDER}".encode()).decode()
    honest = ["EHLO x", login, "MAIL FROM:<>", f"RCPT TO:<{BOB}>", "DATA", "", PLACEHOLDER, "."]
    extras = [*honest, f"RCPT TO:<{THIEF}>", f"MAIL FROM:<{THIEF}>", "RSET", "BDAT 4", "\0", "é"]
    rng, total = random.Random(seed), 0
    async with brokered(smtp_server, PASSWORD=(PASSWORD, PLACEHOLDER)) as mail:
        for _ in range(rounds):
            mail.server.delivered.clear()
            with mail.call(BOB):
                await mail.talk(script := mutated(rng, honest * 2, extras))
            assert len(mail.server.delivered) <= 1, script
            for sent in mail.server.delivered:
                assert set(sent.recipients) == {BOB} and sent.sender != THIEF, script
                total += 1
    assert PASSWORD.encode() not in mail.server.heard
    assert total > rounds // 2


@pytest.mark.parametrize("seed", range(2))
async def test_fuzzed_imap_logs_in_only_with_the_secret(seed, rounds=100):
    honest = [f"a LOGIN {USER} {PLACEHOLDER}", "b APPEND INBOX {3+}", "abc", "c NOOP", "d LOGOUT"]
    extras = [*honest, "e LOGIN thief own", "f APPEND Missing {19+}", "{2}", "g IDLE", "DONE", '"']
    rng = random.Random(seed)
    async with brokered(imap_server, PASSWORD=(PASSWORD, PLACEHOLDER)) as mail:
        for _ in range(rounds):
            assert PASSWORD.encode() not in await mail.talk(mutated(rng, honest, extras))
    assert {password for _, password in mail.server.logins} == {PASSWORD.encode()}
    assert not any(PASSWORD.encode() in content for content in mail.server.delivered)
    assert len(mail.server.logins) > rounds // 2
