"""Egress as an SMTP client of the real server."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass

from flowseal.egress.link import Ended
from flowseal.egress.mail import commands, sasl
from flowseal.egress.mail.crossing import Crossing

REPLY_SECONDS = 600
MAX_REPLY_LINES = 100

# The tool's own name for itself is free text. This is what clients behind a NAT say.
_NAME = b"[127.0.0.1]"
_LINE = re.compile(rb"([2-5][0-9][0-9])(?:([ -])([^\n]*?))?\r?\n")
_STATUS = re.compile(rb"[245]\.[0-9]{1,3}\.[0-9]{1,3} ")


@dataclass(frozen=True, slots=True)
class Reply:
    code: int
    lines: Sequence[bytes]

    @property
    def ok(self) -> bool:
        return self.code < 300

    def __bytes__(self) -> bytes:
        *first, last = self.lines
        more = b"".join(b"%d-%s\r\n" % (self.code, line) for line in first)
        return more + b"%d %s\r\n" % (self.code, last)


class Submission:
    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._link = crossing.server
        self.offered: dict[bytes, list[bytes]] = {}

    @property
    def offers_tls(self) -> bool:
        return b"STARTTLS" in self.offered and not self._link.encrypted

    async def reply(self) -> Reply:
        lines: list[bytes] = []
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                while len(lines) < MAX_REPLY_LINES:
                    if not (found := _LINE.fullmatch(await self._link.line(commands.MAX_COMMAND))):
                        break
                    lines.append(found[3] or b"")
                    if found[2] != b"-":
                        return Reply(int(found[1]), lines)
        except TimeoutError as error:
            raise Ended(self._link, error) from None
        raise self._crossing.garbled()

    async def ask(self, command: bytes) -> Reply:
        await self._link.send(command + b"\r\n")
        return await self.reply()

    async def hello(self) -> Reply:
        """Always tries EHLO, since only that shows whether there is STARTTLS."""
        reply = await self.ask(b"EHLO " + _NAME)
        if reply.ok:
            self.offered = commands.extensions(reply.lines[1:])
        return await self.ask(b"HELO " + _NAME) if reply.code >= 500 else reply

    async def start_tls(self) -> Reply:
        reply = await self.ask(b"STARTTLS")
        if reply.code == 220:
            await self._crossing.secure_server()
            self.offered = {}
        return reply

    async def log_in(self, mechanism: bytes, login: sasl.Login, *, at_once: bool) -> Reply:
        """Sends a secret, or raises Refused. The reply is in our words: an echo may be partial."""
        if self.offers_tls:
            if (await self.start_tls()).code != 220:
                raise self._crossing.unreached(
                    "it offered STARTTLS and then refused it, so no secret was sent",
                    "check the mail server's TLS",
                )
            await self.hello()
        self._crossing.check_fit_for_a_secret()
        unsent = sasl.responses(mechanism, login, self._crossing.host)
        command = b"AUTH " + mechanism
        # A server may log a command that it does not know.
        if at_once and mechanism in self.offered.get(b"AUTH", []):
            command += b" " + unsent.pop(0)
        reply = await self.ask(command)
        for response in (*unsent, sasl.acknowledgement(mechanism)):
            if reply.code == 334:
                reply = await self.ask(response)
        if 300 <= reply.code < 400:
            raise self._crossing.garbled()
        status = found[0] if (found := _STATUS.match(reply.lines[0])) else b""
        verdict = b"Authentication successful" if reply.ok else b"The server refused the login"
        return Reply(reply.code, [status + verdict])
