"""Reads the text after DATA, and writes it again so that it can end in only one place. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from flowseal.egress.mail.commands import MAX_MESSAGE
from flowseal.egress.mail.refusal import Refused

MAX_LINE = 4 << 20
MAX_HEADER = 256 * 1024

_FIELD = re.compile(rb"([!-9;-~]++)[ \t]*+:([^\n]*+\n(?:[ \t][^\n]*+\n)*+)")
_STUFFED = re.compile(rb"\n\.(?!\r?\n)")


class Unstuffer:
    """Only CRLF.CRLF ends a message. Any other CR or LF is a line end within it."""

    def __init__(self) -> None:
        self._before = b"\r\n"
        self.rest: bytes | None = None
        """What came after the message, once it has ended."""

    def feed(self, lines: bytes) -> bytes:
        """The content of these whole lines, each ending in CRLF."""
        text = self._before + lines
        self._before = text[-2:]
        if (end := text.find(b"\r\n.\r\n")) >= 0:
            text, self.rest = text[: end + 2], text[end + 5 :]
        text = _STUFFED.sub(b"\n", text[1:])[1:]
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\n", b"\r\n")


def stuffed(content: bytes) -> bytes:
    """Whole lines of content, as they are sent."""
    return (b"\n" + content).replace(b"\n.", b"\n..")[1:]


def check_content(content: bytes, size: int) -> None:
    """`size` is that of the message so far."""
    if size > MAX_MESSAGE:
        raise Refused(f"the message is over {MAX_MESSAGE >> 20} MiB", "send a smaller one")
    if b"\0" in content:
        # Some servers skip it, and would find an end of data where there is none.
        raise Refused("the message has a NUL byte", "have the tool encode it as base64")


@dataclass(frozen=True, slots=True)
class Field:
    name: str  # lower-case
    value: str  # unfolded
    raw: bytes


def divide(content: bytes, *, whole: bool) -> tuple[list[Field], bytes] | None:
    """A message's header fields and what follows them; None if more of it is needed.

    The first line that is no field starts the body. A blank line is put before it, or else a
    lenient server might read on and find more fields.
    """
    start = content.find(b"\n") + 1 if re.match(rb"From +[^ \t:]", content) else 0
    matches = list(_fields(content, start))
    end = matches[-1].end() if matches else start
    if end > MAX_HEADER:
        raise Refused(f"the header is over {MAX_HEADER >> 10} KiB", "send a smaller one")
    body = content[end:]
    if not body and not whole:
        return None
    fields = [
        Field(
            match[1].decode().lower(),
            match[2].replace(b"\r\n", b"").decode(errors="replace").strip(" \t"),
            match[0],
        )
        for match in matches
    ]
    return fields, body if not body or body.startswith(b"\r\n") else b"\r\n" + body


def _fields(content: bytes, at: int) -> Iterator[re.Match[bytes]]:
    while at <= MAX_HEADER and (match := _FIELD.match(content, at)):
        yield match
        at = match.end()
