"""What egress reads of IMAP: where commands and responses end, and logins. No I/O."""

import re
from dataclasses import dataclass

from flowseal.egress.mail import sasl

MAX_COMMAND = 64 * 1024

_TAG = rb"[A-Za-z0-9!#$&',./:;<=>?@^_`|~-]{1,64}"
_COMMAND = re.compile(rb"(%s) ([A-Za-z][A-Za-z0-9.-]{0,63})((?: [^\0\r\n]*)?)\r?\n" % _TAG)
_MORE = re.compile(rb"((?:[ )][^\0\r\n]*)?)\r?\n")
_LITERAL = re.compile(rb"\{([0-9]{1,20})(\+?)\}\Z")
_STRING = re.compile(rb' (?:"((?:[^"\\]|\\["\\])*+)"|([^ "\0-\x1f]++))')
_STATUS = re.compile(rb"([^ ]+) (OK|NO|BAD|BYE|PREAUTH)(?![^ \r\n])", re.IGNORECASE)
_CAPABILITIES = re.compile(
    rb"(\* |[^ ]+ (?:OK|PREAUTH) \[)CAPABILITY ([^]\r\n]*)(.*)", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Segment:
    """A command's text up to a line end, and the size of the literal after it, if there is one."""

    text: bytes
    literal: int | None = None
    waits: bool = False  # for leave to send the literal


@dataclass(frozen=True, slots=True)
class Command:
    tag: bytes
    name: bytes  # upper-case
    arguments: Segment


def command(line: bytes) -> Command | None:
    found = _COMMAND.fullmatch(line)
    return Command(found[1], found[2].upper(), _segment(found[3])) if found else None


def continued(line: bytes) -> Segment | None:
    """The line that follows a literal."""
    return _segment(found[1]) if (found := _MORE.fullmatch(line)) else None


def _segment(text: bytes) -> Segment:
    if found := _LITERAL.search(text):
        return Segment(text[: found.start()], int(found[1]), waits=not found[2])
    return Segment(text)


def strings(segment: Segment) -> list[bytes] | None:
    """The atoms and quoted strings in a segment; None if it has anything else."""
    text = segment.text.rstrip(b" ")
    values, at = [], 0
    while found := _STRING.match(text, at):
        values.append(found[2] or re.sub(rb"\\(.)", rb"\1", found[1]))
        at = found.end()
    return values if at == len(text) else None


def quoted(value: bytes) -> bytes | None:
    """The value as a quoted string; None if only a literal can carry it."""
    if not re.fullmatch(rb"[ -~]{0,1000}", value):
        return None
    return b'"%s"' % value.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def status(line: bytes) -> tuple[bytes, bytes] | None:
    """The tag and upper-case condition of a response that ends in free text."""
    return (found[1], found[2].upper()) if (found := _STATUS.match(line)) else None


def announced(tail: bytes) -> int | None:
    """The size of the literal that follows a line of a data response."""
    return _segment(tail.removesuffix(b"\n").removesuffix(b"\r")).literal


def capabilities(line: bytes) -> list[bytes]:
    return found[2].upper().split() if (found := _CAPABILITIES.match(line)) else []


def without_hidden(line: bytes) -> bytes:
    """A response, less the capabilities that would get round egress."""
    if not (found := _CAPABILITIES.match(line)):
        return line
    kept = b" ".join(word for word in found[2].split() if not _hidden(word.upper()))
    return b"%sCAPABILITY %s%s" % (found[1], kept, found[3])


def _hidden(capability: bytes) -> bool:
    name, _, value = capability.partition(b"=")
    if name == b"AUTH":
        return value not in sasl.PROMPTS
    return name in (b"COMPRESS", b"UNAUTHENTICATE")
