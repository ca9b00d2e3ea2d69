"""Reads a tool's IMAP commands off its connection, before the login and after it."""

from flowseal.egress.mail import imap_syntax as syntax
from flowseal.egress.mail.crossing import Crossing


class Unreadable(Exception):
    """Where the tool's command ends is unknown, so the connection cannot go on."""


async def next_line(crossing: Crossing) -> bytes:
    if not (line := await crossing.tool.line(syntax.MAX_COMMAND)).endswith(b"\n"):
        raise Unreadable
    return line.rstrip(b"\r\n")


async def next_command(crossing: Crossing) -> syntax.Command:
    while not (line := await crossing.tool.line(syntax.MAX_COMMAND)).rstrip(b"\r\n"):
        pass
    if (command := syntax.command(line)) is None:
        raise Unreadable
    return command


async def next_segment(crossing: Crossing) -> syntax.Segment:
    if (segment := syntax.continued(await crossing.tool.line(syntax.MAX_COMMAND))) is None:
        raise Unreadable
    return segment


async def discard(crossing: Crossing, segment: syntax.Segment) -> None:
    """Reads the rest of a command that will not be sent."""
    while segment.literal is not None and not segment.waits:
        left = segment.literal
        while left:
            left -= len(await crossing.tool.some(left))
        segment = await next_segment(crossing)
