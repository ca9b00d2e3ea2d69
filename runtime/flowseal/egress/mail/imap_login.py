"""IMAP until the tool has logged in: one command at a time, each written afresh."""

import re
from collections.abc import Sequence

from flowseal.egress.link import until_first
from flowseal.egress.mail import imap_syntax as syntax
from flowseal.egress.mail import sasl
from flowseal.egress.mail.crossing import Crossing
from flowseal.egress.mail.imap_commands import (
    Unreadable,
    discard,
    next_command,
    next_line,
    next_segment,
)
from flowseal.egress.mail.refusal import Refused

MAX_UNTAGGED = 100

_TAG = b"flowseal"
_PASSED = {b"CAPABILITY": b"CAPABILITY", b"NOOP": b"NOOP", b"LOGOUT": b"LOGOUT", b"ID": b"ID NIL"}
_CODE = re.compile(
    rb"\[(AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|CONTACTADMIN|EXPIRED|LIMIT|PRIVACYREQUIRED"
    rb"|UNAVAILABLE|CAPABILITY [^]\r\n]*)\] ?"
)


class ImapLogin:
    """A verdict is a tagged response without its tag and line end."""

    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._tool, self._server = crossing.tool, crossing.server

    async def run(self) -> bool:
        """Whether the tool is logged in. If it is not, the connection is over."""
        greeting = await self._response()
        if not (status := syntax.status(greeting)):
            raise self._crossing.garbled()
        await self._say(greeting)
        if status[1] != b"OK":
            return status[1] == b"PREAUTH"
        while True:
            await until_first(self._server.arrival(), self._tool.arrival())
            if self._server.unread:
                await self._say(await self._response())
                continue
            command = await next_command(self._crossing)
            try:
                verdict = await self._answer(command)
            except Refused as refusal:
                self._crossing.deny(refusal)
                verdict = b"NO " + refusal.text
            await self._say(b"%s %s\r\n" % (command.tag, verdict))
            if _ok(verdict) and command.name == b"STARTTLS":
                await self._crossing.secure_tool()
            elif _ok(verdict) and command.name in (b"LOGIN", b"AUTHENTICATE", b"LOGOUT"):
                return command.name != b"LOGOUT"

    async def _say(self, response: bytes) -> None:
        await self._tool.send(syntax.without_hidden(self._crossing.keyring.mask_all(response)))

    async def _answer(self, command: syntax.Command) -> bytes:
        if command.name == b"LOGIN":
            return await self._login(command.arguments)
        await discard(self._crossing, command.arguments)
        if command.name == b"AUTHENTICATE":
            return await self._authenticate(command.arguments)
        if command.name == b"STARTTLS":
            if self._tool.unread or self._tool.encrypted:
                raise Unreadable
            return b"OK Begin TLS" if self._server.encrypted else await self._start_tls()
        if command.name not in _PASSED:
            raise Refused(
                f"the tool sent {command.name.decode()} before logging in", "have it log in first"
            )
        untagged, verdict = await self._ask([_PASSED[command.name]])
        for response in untagged:
            await self._say(response)
        return verdict

    async def _login(self, segment: syntax.Segment) -> bytes:
        values = syntax.strings(segment)
        while values is not None and len(values) < 2 and segment.literal is not None:
            if segment.literal > syntax.MAX_COMMAND:
                break
            if segment.waits:
                await self._tool.send(b"+ OK\r\n")
            literal = bytearray()
            while len(literal) < segment.literal:
                literal += await self._tool.some(segment.literal - len(literal))
            segment = await next_segment(self._crossing)
            more = syntax.strings(segment)
            values = None if more is None else [*values, bytes(literal), *more]
        if values is None or len(values) != 2 or segment.literal is not None:
            await discard(self._crossing, segment)
            raise Refused("the tool's LOGIN is malformed", "have it send a user and a password")
        login = self._crossing.keyring.unlock(sasl.Login(*values))
        lines = [b"LOGIN"]
        for value in (login.user, login.password):
            if text := syntax.quoted(value):
                lines[-1] += b" " + text
            else:
                lines[-1] += b" {%d}" % len(value)
                lines.append(value)
        return await self._send_secret(lines)

    async def _authenticate(self, segment: syntax.Segment) -> bytes:
        mechanism, *responses = syntax.strings(segment) or [b""]
        mechanism = mechanism.upper()
        for prompt in sasl.prompts(mechanism)[len(responses) :]:
            await self._tool.send(b"+ %s\r\n" % prompt)
            responses.append(await next_line(self._crossing))
            if responses[-1] == b"*":
                return b"BAD Authentication cancelled"
        login = self._crossing.keyring.unlock(sasl.parse(mechanism, responses))
        lines = sasl.responses(mechanism, login, self._crossing.host)
        return await self._send_secret(
            [b"AUTHENTICATE " + mechanism, *lines, sasl.acknowledgement(mechanism)]
        )

    async def _send_secret(self, lines: Sequence[bytes]) -> bytes:
        """The verdict's text is ours, as an echo may be partial."""
        if not self._server.encrypted:
            untagged, _ = await self._ask([b"CAPABILITY"])
            offered = any(b"STARTTLS" in syntax.capabilities(line) for line in untagged)
            if offered and not _ok(await self._start_tls()):
                raise Refused(
                    "it offered STARTTLS and then refused it, so no secret was sent",
                    "check the mail server's TLS",
                )
        self._crossing.check_fit_for_a_secret()
        untagged, verdict = await self._ask(lines)
        for response in filter(syntax.capabilities, untagged):
            await self._say(response)
        condition, _, text = verdict.partition(b" ")
        code = b"[%s] " % found[1] if (found := _CODE.match(text)) else b""
        words = b"Logged in" if _ok(verdict) else b"The server refused the login"
        return b"%s %s%s" % (condition, code, words)

    async def _start_tls(self) -> bytes:
        _, verdict = await self._ask([b"STARTTLS"])
        if _ok(verdict):
            await self._crossing.secure_server()
        return verdict

    async def _ask(self, lines: Sequence[bytes]) -> tuple[list[bytes], bytes]:
        """Sends the first line, and each further one only if the server asks for more."""
        first, *unsent = lines
        await self._server.send(b"%s %s\r\n" % (_TAG, first))
        untagged: list[bytes] = []
        while len(untagged) < MAX_UNTAGGED:
            response = await self._response()
            if response.startswith(b"+") and unsent:
                await self._server.send(unsent.pop(0) + b"\r\n")
            elif (status := syntax.status(response)) and status[0] == _TAG:
                return untagged, response[len(_TAG) + 1 :].rstrip(b"\r\n")
            elif response.startswith(b"+"):
                break
            else:
                untagged.append(response)
        raise self._crossing.garbled()

    async def _response(self) -> bytes:
        response = line = await self._server.line(syntax.MAX_COMMAND)
        data = line.startswith(b"* ") and not syntax.status(line)
        while data and (size := syntax.announced(line)) is not None:
            if (end := len(response) + size) > syntax.MAX_COMMAND:
                raise self._crossing.garbled()
            while len(response) < end:
                response += await self._server.some(end - len(response))
            response += (line := await self._server.line(syntax.MAX_COMMAND))
        if not line.endswith(b"\n"):
            raise self._crossing.garbled()
        return response


def _ok(verdict: bytes) -> bool:
    return verdict[:2].upper() == b"OK"
