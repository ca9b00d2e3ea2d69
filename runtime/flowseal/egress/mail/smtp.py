"""Egress as the tool's SMTP server. Each command is read, judged, and written afresh."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from flowseal.egress.link import until_first
from flowseal.egress.mail import commands, message, sasl
from flowseal.egress.mail.crossing import Crossing
from flowseal.egress.mail.mailboxes import mailbox
from flowseal.egress.mail.refusal import Refused
from flowseal.egress.mail.submission import Reply, Submission
from flowseal.egress.mail.transaction import Transaction
from flowseal.flow import Person

MAX_AUTH_STEPS = 8

_BASE64 = re.compile(rb"[A-Za-z0-9+/]*={0,2}|\*")
_NO_GREETING = Reply(503, [b"5.5.1 Send EHLO first"])
_OUT_OF_ORDER = Reply(503, [b"5.5.1 Bad sequence of commands"])
_BAD_SYNTAX = Reply(501, [b"5.5.4 Syntax error"])


class _Farewell(Exception):
    """The connection cannot go on. Closing it makes the server drop an unfinished message."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class SmtpSession:
    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._tool = crossing.tool
        self._server = Submission(crossing)
        self._greeted = self._logged_in = False
        self._user: Person | None = None
        self._transaction: Transaction | None = None
        self._handlers: dict[bytes, Callable[[bytes], Awaitable[Reply]]] = {
            b"EHLO": self._ehlo,
            b"HELO": self._helo,
            b"STARTTLS": self._starttls,
            b"AUTH": self._auth,
            b"MAIL": self._mail,
            b"RCPT": self._rcpt,
            b"DATA": self._data,
            b"RSET": self._rset,
            b"NOOP": self._noop,
            b"QUIT": self._quit,
        }

    async def run(self) -> None:
        try:
            await self._say(await self._server.reply())
            while True:
                verb, argument = commands.split(await self._next_command())
                handler = self._handlers.get(verb)
                reply = await handler(argument) if handler else self._unhandled(verb)
                await self._say(reply)
                if verb == b"STARTTLS" and reply.code == 220:
                    await self._crossing.secure_tool()
        except _Farewell as farewell:
            await self._say(farewell.reply)

    async def _say(self, reply: Reply) -> None:
        lines = [self._crossing.keyring.mask_all(line) for line in reply.lines]
        await self._tool.send(bytes(Reply(reply.code, lines)))

    def _refuse(self, code: int, refusal: Refused) -> Reply:
        self._crossing.deny(refusal)
        return Reply(code, [b"5.7.1 " + refusal.text])

    async def _next_command(self) -> bytes:
        """A pooled client must learn that the server has hung up on an idle connection."""
        server = self._crossing.server
        if not self._tool.unread:
            await until_first(server.arrival(), self._tool.arrival())
        if server.unread:
            raise _Farewell(await self._server.reply())
        return await self._line()

    async def _line(self) -> bytes:
        line = await self._tool.line(commands.MAX_COMMAND)
        if not line.endswith(b"\n"):
            reason = f"an SMTP command is over {commands.MAX_COMMAND >> 10} KiB"
            raise _Farewell(self._refuse(500, Refused(reason, "have the tool send shorter ones")))
        return line.rstrip(b"\r\n")

    def _unhandled(self, verb: bytes) -> Reply:
        name = verb.decode() if re.fullmatch(rb"[A-Z]{1,12}", verb) else "an unknown command"
        reason = f"the tool sent {name}, which is not needed to send mail"
        return self._refuse(502, Refused(reason, "have it use MAIL, RCPT and DATA"))

    async def _helo(self, _: bytes) -> Reply:
        if self._transaction:
            await self._rset(b"")
        reply = await self._server.hello()
        self._greeted = reply.ok
        return Reply(reply.code, reply.lines[:1])

    async def _ehlo(self, argument: bytes) -> Reply:
        reply = await self._helo(argument)
        if not reply.ok:
            return reply
        offered, secrets = self._server.offered, bool(self._crossing.keyring)
        shown = commands.shown(offered, starttls=self._server.offers_tls, secrets=secrets)
        return Reply(reply.code, [*reply.lines, *shown])

    async def _starttls(self, _: bytes) -> Reply:
        if self._tool.unread:
            reason = "the tool sent commands between STARTTLS and the handshake"
            raise _Farewell(self._refuse(554, Refused(reason, "have it wait for the reply")))
        if self._tool.encrypted or self._transaction or self._logged_in:
            return _OUT_OF_ORDER
        if self._crossing.server.encrypted:
            reply = Reply(220, [b"2.0.0 Ready to start TLS"])
        else:
            reply = await self._server.start_tls()
        self._greeted &= reply.code != 220
        return reply

    async def _auth(self, argument: bytes) -> Reply:
        if not self._greeted:
            return _NO_GREETING
        if self._transaction or self._logged_in:
            return _OUT_OF_ORDER
        mechanism, first = commands.split(argument)
        responses = [first] if first else []
        log_in = self._auth_with_secret if self._crossing.keyring else self._auth_as_given
        try:
            reply = await log_in(mechanism, responses)
        except Refused as refusal:
            return self._refuse(535, refusal)
        self._logged_in = reply.code == 235
        if self._logged_in:
            with suppress(Refused):
                self._user = mailbox(sasl.parse(mechanism, responses).user.decode(errors="replace"))
        return reply

    async def _auth_with_secret(self, mechanism: bytes, responses: list[bytes]) -> Reply:
        at_once = bool(responses)
        for prompt in sasl.prompts(mechanism)[len(responses) :]:
            await self._tool.send(b"334 %s\r\n" % prompt)
            responses.append(await self._line())
            if responses[-1] == b"*":
                return Reply(501, [b"5.7.0 Authentication cancelled"])
        login = self._crossing.keyring.unlock(sasl.parse(mechanism, responses))
        return await self._server.log_in(mechanism, login, at_once=at_once)

    async def _auth_as_given(self, mechanism: bytes, responses: list[bytes]) -> Reply:
        if mechanism not in (*self._server.offered.get(b"AUTH", []), *sasl.PROMPTS):
            return Reply(504, [b"5.5.4 Unknown mechanism"])
        if not all(map(_BASE64.fullmatch, responses)):
            return _BAD_SYNTAX
        reply = await self._server.ask(b" ".join([b"AUTH", mechanism, *responses]))
        while reply.code == 334:
            await self._say(reply)
            responses.append(await self._line())
            if len(responses) > MAX_AUTH_STEPS or not _BASE64.fullmatch(responses[-1]):
                raise _Farewell(_BAD_SYNTAX)
            reply = await self._server.ask(responses[-1])
        return reply

    async def _mail(self, argument: bytes) -> Reply:
        if not self._greeted:
            return _NO_GREETING
        if self._transaction:
            return _OUT_OF_ORDER
        if (path := commands.path("FROM", argument)) is None:
            return _BAD_SYNTAX
        if path.parameters is None:
            return self._unknown_parameter()
        transaction = Transaction(self._crossing.custody, self._user)
        reply = Reply(250, [b"2.1.0 OK"])
        if transaction.begun:
            sender = transaction.return_path(path.address, self._crossing.deny)
            command = " ".join([f"MAIL FROM:<{sender}>", *path.parameters])
            reply = await self._server.ask(command.encode())
        if reply.ok:
            self._transaction = transaction
        return reply

    async def _rcpt(self, argument: bytes) -> Reply:
        if not (transaction := self._transaction):
            return _OUT_OF_ORDER
        path = commands.path("TO", argument)
        try:
            # With brackets round it, text that could not be read is never a valid address.
            person = transaction.admit(path.address if path else f"<{argument!r}>")
        except Refused as refusal:
            return self._refuse(550, refusal)
        if path is None or path.parameters is None:
            return self._unknown_parameter()
        reply = await self._server.ask(f"RCPT TO:<{person.name}>".encode())
        if reply.ok:
            transaction.recipients.append(person)
        return reply

    def _unknown_parameter(self) -> Reply:
        reason = "the tool gave an SMTP parameter other than SIZE, BODY and SMTPUTF8"
        return self._refuse(555, Refused(reason, "have it leave that out"))

    async def _data(self, _: bytes) -> Reply:
        if not (transaction := self._transaction):
            return _OUT_OF_ORDER
        if not transaction.recipients:
            return Reply(554, [b"5.5.1 No valid recipients"])
        try:
            transaction.check_open()
        except Refused as refusal:
            return self._refuse(554, refusal)
        await self._tool.send(b"354 End data with <CR><LF>.<CR><LF>\r\n")
        text = message.Unstuffer()
        try:
            opening = await self._opening(transaction, text)
            reply = await self._server.ask(b"DATA")
        except Refused as refusal:
            reply = self._refuse(554, refusal)
        else:
            if reply.code == 354:
                return await self._carry(transaction, text, opening)
        await self._discard(text)
        await self._rset(b"")
        return reply

    async def _opening(self, transaction: Transaction, text: message.Unstuffer) -> bytes:
        """The checked header, and whatever of the body came with it."""
        content, parts, tried = bytearray(), None, 0
        while parts is None:
            lines = await self._content(text)
            content += lines
            # Reading the whole header again for each line would take quadratic time.
            if text.rest is not None or len(content) > 2 * tried:
                parts = message.divide(bytes(content), whole=text.rest is not None)
                tried = len(content)
        message.check_content(bytes(content), len(content))
        transaction.check_open()
        fields, body = parts
        return transaction.header(fields, self._crossing.deny) + body

    async def _carry(
        self, transaction: Transaction, text: message.Unstuffer, content: bytes
    ) -> Reply:
        size = 0
        try:
            while True:
                size += len(content)
                message.check_content(content, size)
                transaction.check_open()
                await self._crossing.server.send(message.stuffed(content))
                if text.rest is not None:
                    break
                content = await self._content(text)
            transaction.spend()
        except Refused as refusal:
            reply = self._refuse(554, refusal)
            await self._discard(text)
            raise _Farewell(reply) from None
        self._transaction = None
        return await self._server.ask(b".")

    async def _content(self, text: message.Unstuffer) -> bytes:
        lines = await self._tool.lines(message.MAX_LINE)
        if not lines.endswith(b"\n"):
            reason = f"a line of the message is over {message.MAX_LINE >> 20} MiB"
            raise _Farewell(self._refuse(554, Refused(reason, "have the tool encode it as base64")))
        content = text.feed(lines)
        self._tool.put_back(text.rest or b"")
        return content

    async def _discard(self, text: message.Unstuffer) -> None:
        while text.rest is None:
            await self._content(text)

    async def _rset(self, _: bytes) -> Reply:
        self._transaction = None
        return await self._server.ask(b"RSET")

    async def _noop(self, _: bytes) -> Reply:
        return await self._server.ask(b"NOOP")

    async def _quit(self, _: bytes) -> Reply:
        reply = await self._server.ask(b"QUIT")
        await self._crossing.server.say_goodbye()
        raise _Farewell(reply)
