"""Mail servers on loopback that record what they get, and the broker's side of a connection."""

import asyncio
import re
import socket
import ssl
from base64 import b64decode
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiosmtpd.smtp import SMTP, AuthResult

from flowseal.egress.mail.serve import serve_mail
from flowseal.egress.outlet import Outlet
from flowseal.flow import Host, Person, Trust
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.dialling import Dialler
from flowseal.sandbox.network.terms import Permit, Secret, Terms
from flowseal.sandbox.network.trust import certificates_in
from flowseal.sandbox.network.unreached import Unreached
from support.networked import AUTHORITY, Held, loopback

MODES = ("plain", "starttls", "tls")
USER = "me@example.org"
PASSWORD = "correct horse battery"
PLACEHOLDER = "placeholder-for-the-password"


@dataclass
class Mail:
    sender: str
    recipients: list
    content: bytes


@dataclass
class MailServer:
    """`heard` is every byte that it was sent, after TLS; `in_clear` those that had none."""

    scheme: str
    password: bytes
    port: int = 0
    heard: bytes = b""
    in_clear: bytes = b""
    delivered: list = field(default_factory=list)
    logins: list = field(default_factory=list)
    commands: list = field(default_factory=list)
    connections: list = field(default_factory=list)
    remark: str = "OK"  # its answer to NOOP

    def hear(self, data, transport):
        self.heard += data
        if transport.get_extra_info("ssl_object") is None:
            self.in_clear += data

    def accepts(self, user, password):
        self.logins.append((user, password))
        return password == self.password


def _bearer(text):
    user = re.search(rb"(?:user|a)=([^,\x01]*)", text)
    return user[1], re.search(rb"auth=Bearer ([^\x01]*)", text)[1]


class _Handler:
    def __init__(self, record):
        self._record = record

    async def handle_EHLO(self, server, session, envelope, name, lines):
        session.host_name = name
        extra = ["PIPELINING", "CHUNKING", "BINARYMIME", "DSN", "XCLIENT ADDR NAME"]
        return [*lines[:-1], *(f"250-{line}" for line in extra), lines[-1]]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 5.1.1 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self._record.delivered.append(Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content))
        return "250 OK"

    async def handle_NOOP(self, server, session, envelope, argument):
        return f"250 {self._record.remark}"

    def authenticate(self, server, session, envelope, mechanism, login):
        if self._record.accepts(*login):
            return AuthResult(success=True)
        echo = f"535 5.7.8 {login[1][:-1].decode()}... is wrong"
        return AuthResult(success=False, handled=False, message=echo)

    async def auth_XOAUTH2(self, server, words):
        text = b64decode(words[1]) if words[1:] else await server.challenge_auth("")
        if not (success := self._record.accepts(*_bearer(text))):
            await server.challenge_auth(text)
        return AuthResult(success=success, handled=False)

    auth_OAUTHBEARER = auth_XOAUTH2

    async def auth_CRAM__MD5(self, server, words):
        self._record.accepts(await server.challenge_auth("<1@x>"), b"")
        return AuthResult(success=False, handled=False)


@asynccontextmanager
async def smtp_server(mode="plain", context=None, password=PASSWORD):
    """aiosmtpd. It takes a login with or without TLS, and mail with or without a login."""
    record = MailServer("smtps" if mode == "tls" else "smtp", password.encode())
    handler = _Handler(record)

    class Recording(SMTP):
        line_length_limit = 1 << 20

        def data_received(self, data):
            record.hear(data, self.transport)
            super().data_received(data)

    def connected():
        protocol = Recording(
            handler,
            hostname="mail.test",
            enable_SMTPUTF8=True,
            tls_context=context if mode == "starttls" else None,
            authenticator=handler.authenticate,
            auth_require_tls=False,
        )
        record.connections.append(protocol)
        return protocol

    loop = asyncio.get_running_loop()
    implicit = context if mode == "tls" else None
    async with await loop.create_server(connected, "127.0.0.1", 0, ssl=implicit) as listener:
        record.port = listener.sockets[0].getsockname()[1]
        try:
            yield record
        finally:
            for protocol in record.connections:
                if protocol.transport:
                    protocol.transport.abort()
            await asyncio.sleep(0.01)


class _Imap:
    """Lax on purpose: it takes a second login, and reads a refused literal as commands."""

    def __init__(self, record, context, reader, writer):
        self._record, self._context = record, context
        self._reader, self._writer = reader, writer

    def _capabilities(self):
        return (
            b"CAPABILITY IMAP4rev1 LITERAL+ IDLE SASL-IR AUTH=PLAIN AUTH=LOGIN AUTH=XOAUTH2 "
            b"AUTH=OAUTHBEARER AUTH=CRAM-MD5 COMPRESS=DEFLATE UNAUTHENTICATE"
        ) + (b" STARTTLS" if self._context else b"")

    async def _read(self, size=None):
        reading = self._reader.readuntil() if size is None else self._reader.readexactly(size)
        self._record.hear(data := await reading, self._writer)
        return data

    async def _challenge(self):
        self._writer.write(b"+ \r\n")
        return b64decode(await self._read())

    async def run(self):
        self._writer.write(b"* OK [%s] ready\r\n" % self._capabilities())
        while True:
            line, words = await self._read(), []
            while True:
                text, size, plus = re.fullmatch(rb"(?s)(.*?)(?:\{(\d+)(\+?)\})?\r\n", line).groups()
                for quoted, atom in re.findall(rb'"((?:[^"\\]|\\.)*)"|(\S+)', text):
                    words.append(atom or re.sub(rb"\\(.)", rb"\1", quoted))
                if size is None or b"Missing" in words:
                    break
                self._writer.write(b"" if plus else b"+ go on\r\n")
                words.append(await self._read(int(size)))
                line = await self._read()
            tag, name, *arguments = words
            self._record.commands.append(name := name.upper())
            self._writer.write(b"%s %s\r\n" % (tag, await self._answer(name, arguments)))
            if name == b"STARTTLS":
                await self._writer.start_tls(self._context)
                self._context = None
            elif name == b"LOGOUT":
                return

    async def _answer(self, name, arguments):
        write, delivered = self._writer.write, self._record.delivered
        match name, arguments:
            case _, [b"Missing", *_]:
                return b"NO [TRYCREATE] No such mailbox"
            case b"CAPABILITY", _:
                write(b"* %s\r\n" % self._capabilities())
            case b"LOGIN", [user, password]:
                return self._login(user, password)
            case b"AUTHENTICATE", [b"LOGIN"]:
                return self._login(await self._challenge(), await self._challenge())
            case b"AUTHENTICATE", [b"PLAIN"]:
                return self._login(*(await self._challenge()).split(b"\0")[1:])
            case b"AUTHENTICATE", [b"XOAUTH2" | b"OAUTHBEARER"]:
                return self._login(*_bearer(await self._challenge()))
            case b"APPEND", [*_, content]:
                delivered.append(content)
            case b"FETCH", [number, *_]:
                content = delivered[int(number) - 1]
                write(b"* %s FETCH (BODY[] {%d}\r\n%s)\r\n" % (number, len(content), content))
            case b"IDLE", _:
                write(b"+ idling\r\n* 7 EXISTS\r\n")
                await self._read()
            case b"NOOP", _:
                return b"OK " + self._record.remark.encode()
            case b"LOGOUT", _:
                write(b"* BYE\r\n")
        return b"OK done"

    def _login(self, user, password):
        if self._record.accepts(user, password):
            return b"OK [%s] Welcome" % self._capabilities()
        self._writer.write(b"* OK [ALERT] %r...\r\n" % password[:-1])
        return b"NO [AUTHENTICATIONFAILED] %r... is wrong" % password[:-1]


@asynccontextmanager
async def imap_server(mode="plain", context=None, password=PASSWORD):
    """APPEND adds to `delivered`, and FETCH reads from it."""
    record = MailServer("imaps" if mode == "tls" else "imap", password.encode())

    async def visit(reader, writer):
        record.connections.append(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await _Imap(record, context if mode == "starttls" else None, reader, writer).run()
        writer.close()

    implicit = context if mode == "tls" else None
    async with await asyncio.start_server(visit, "127.0.0.1", 0, ssl=implicit) as listener:
        record.port = listener.sockets[0].getsockname()[1]
        try:
            yield record
        finally:
            for task in record.connections:
                task.cancel()
            await asyncio.gather(*record.connections)


def custody_of(server, ca_file=None, name="127.0.0.1", **secrets):
    """Each secret is NAME=(value, placeholder)."""
    host = Host(name, server.port)
    held = tuple(Secret(key, *pair, frozenset({host})) for key, pair in secrets.items())
    return Held(Terms({host: server.scheme}, secrets=held, ca_file=ca_file))


def write_to(*audience, untrusted=(), mail=True):
    def parties(members):
        return frozenset(Person(one) if isinstance(one, str) else one for one in members)

    return Permit([], parties(audience), mail, Trust(untrusted=parties(untrusted)))


def trusting_the_broker():
    return ssl.create_default_context(cadata=certificates_in(AUTHORITY).decode())


@dataclass
class Front:
    """A loopback port on which the broker takes connections as if from a sandbox."""

    server: MailServer
    custody: Held
    port: int
    denials: list = field(default_factory=list)

    @property
    def targets(self):
        return [denial.target for denial in self.denials]

    def call(self, *audience, **options):
        return self.custody.opened(write_to(*audience, **options))

    async def talk(self, script):
        """Sends all of `script` at once, and gives all that comes back."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        writer.write(script)
        writer.write_eof()
        heard = b""
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                heard += data
        writer.close()
        return heard


@asynccontextmanager
async def front(server, custody, handle=serve_mail):
    async def serve(tool):
        with tool:
            try:
                await handle(tool, host, outlet, custody, found.denials.append)
            except Unreached as error:
                found.denials.append(error.denial)

    def accept():
        tool, _ = listener.accept()
        tool.setblocking(False)
        tasks.append(asyncio.create_task(serve(tool)))

    (host,) = custody.terms.schemes
    routes = Routes(frozenset({host}), frozenset({host}))
    outlet = Outlet(routes, Dialler(routes, loopback).connect)
    loop, tasks = asyncio.get_running_loop(), []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        found = Front(server, custody, listener.getsockname()[1])
        loop.add_reader(listener, accept)
        try:
            yield found
        finally:
            loop.remove_reader(listener)
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
            assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]


@asynccontextmanager
async def brokered(start, mode="plain", authority=None, password=PASSWORD, **secrets):
    """`start` is `smtp_server` or `imap_server`. Gives the Front before it."""
    context = authority and authority.server_context("127.0.0.1")
    async with start(mode, context, password) as server:
        custody = custody_of(server, authority and authority.ca_file, **secrets)
        async with front(server, custody) as found:
            yield found
