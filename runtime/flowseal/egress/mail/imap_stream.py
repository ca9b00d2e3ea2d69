"""IMAP after the login: both ways at once, reading only where each command and response ends.

A command could hide in what egress takes for a literal and the server does not. So a literal
is sent only when the server asks for it, while no other command is in progress to do the asking.
"""

import asyncio
from contextlib import suppress

from flowseal.egress.link import CHUNK, Ended, until_first
from flowseal.egress.mail import imap_syntax as syntax
from flowseal.egress.mail.crossing import Crossing
from flowseal.egress.mail.imap_commands import (
    Unreadable,
    discard,
    next_command,
    next_line,
    next_segment,
)
from flowseal.egress.mail.refusal import Refused

MAX_PIPELINED = 1000
LAST_WORDS_SECONDS = 5

_REFUSED = (b"LOGIN", b"AUTHENTICATE", b"UNAUTHENTICATE", b"COMPRESS", b"STARTTLS")
_TAIL = 32  # holds the announcement of a literal


class ImapStream:
    def __init__(self, crossing: Crossing) -> None:
        self._crossing = crossing
        self._tool, self._server = crossing.tool, crossing.server
        self._unanswered: list[bytes] = []
        self._answered = asyncio.Event()
        self._asking: asyncio.Future[bool] | None = None
        self._responding = asyncio.Lock()

    async def run(self) -> None:
        await until_first(self._responses(), self._commands())

    async def _commands(self) -> None:
        try:
            while True:
                await self._carry(await next_command(self._crossing))
        except Ended as ended:
            # A tool that has only stopped sending is still owed its answers.
            if ended.link is self._tool and ended.error is None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._until_unanswered(0), LAST_WORDS_SECONDS)
            raise

    async def _carry(self, command: syntax.Command) -> None:
        segment, idle = command.arguments, command.name == b"IDLE"
        if command.name in _REFUSED:
            await discard(self._crossing, segment)
            reason = f"the tool sent {command.name.decode()} after logging in"
            refusal = Refused(reason, "have it use a new connection, uncompressed")
            self._crossing.deny(refusal)
            await self._say(b"%s NO %s\r\n" % (command.tag, refusal.text))
            return
        await self._until_unanswered(0 if idle or segment.literal is not None else MAX_PIPELINED)
        self._unanswered.append(command.tag)
        start = b"%s %s" % (command.tag, command.name)
        while (left := segment.literal) is not None:
            if not await self._invited(b"%s%s{%d}" % (start, segment.text, left)):
                await discard(self._crossing, segment)
                return
            if segment.waits:
                await self._say(b"+ OK\r\n")
            while left:
                await self._server.send(data := await self._tool.some(left))
                left -= len(data)
            start, segment = b"", await next_segment(self._crossing)
        if not idle:
            await self._server.send(start + segment.text + b"\r\n")
        elif await self._invited(start + segment.text):
            await self._say(b"+ idling\r\n")
            if (await next_line(self._crossing)).upper() != b"DONE":
                raise Unreadable
            await self._server.send(b"DONE\r\n")

    async def _until_unanswered(self, most: int) -> None:
        while len(self._unanswered) > most:
            self._answered.clear()
            await self._answered.wait()

    async def _invited(self, line: bytes) -> bool:
        """Sends a line. Whether the server asks for more, rather than ending the command."""
        if not self._unanswered:
            return False
        asking: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._asking = asking
        await self._server.send(line + b"\r\n")
        return await asking

    async def _say(self, response: bytes) -> None:
        async with self._responding:
            await self._tool.send(response)

    async def _responses(self) -> None:
        while True:
            line = await self._server.line(CHUNK)
            if line.startswith(b"+"):
                if not self._settle(True):
                    raise Unreadable
                continue
            status = syntax.status(line)
            async with self._responding:
                await self._pass_on(line, remark=status is not None)
            if status and status[0] in self._unanswered:
                self._unanswered.remove(status[0])
                self._answered.set()
                self._settle(False)

    def _settle(self, invited: bool) -> bool:
        asking, self._asking = self._asking, None
        if asking and not asking.done():
            asking.set_result(invited)
        return asking is not None

    async def _pass_on(self, line: bytes, *, remark: bool) -> None:
        """One whole response. A remark may quote the tool, so it never announces a literal."""
        keyring = self._crossing.keyring
        mask = keyring.mask_all if remark else keyring.mask_passwords
        line, tail = syntax.without_hidden(line), b""
        while True:
            tail = (tail + line)[-_TAIL:]
            ended = line.endswith(b"\n")
            left = syntax.announced(tail) if ended and not remark else None
            await self._tool.send(mask.feed(line, last=ended and left is None))
            if ended and left is None:
                return
            while left:
                data = await self._server.some(left)
                await self._tool.send(mask.feed(data, last=False))
                left -= len(data)
            line = await self._server.line(CHUNK)
