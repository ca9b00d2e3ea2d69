"""Reads SMTP commands, and says which extensions a tool is told of. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from flowseal.egress.mail import sasl

MAX_COMMAND = 16 * 1024  # OAuth tokens reach 12 KiB
MAX_MESSAGE = 150 << 20

_PATH = re.compile(r"(FROM|TO): ?(?:<([^<>]*)>|([^ <>]+))((?: +[^ ]+)*)", re.IGNORECASE | re.ASCII)
_KEPT = {"FROM": re.compile(r"SIZE=[0-9]{1,12}|BODY=(7BIT|8BITMIME)|SMTPUTF8"), "TO": None}
# These ask for receipts or carry free text, and a message is whole without them.
_DROPPED = re.compile(r"(AUTH|RET|ENVID|NOTIFY|ORCPT)=.*", re.DOTALL)
_PLAIN_EXTENSIONS = (b"8BITMIME", b"SMTPUTF8", b"PIPELINING", b"ENHANCEDSTATUSCODES")


@dataclass(frozen=True, slots=True)
class Path:
    """The argument of MAIL or RCPT. `parameters` is None if one of them is unknown."""

    address: str
    parameters: tuple[str, ...] | None


def split(line: bytes) -> tuple[bytes, bytes]:
    """A command's upper-case verb, and its argument."""
    verb, _, argument = line.removesuffix(b"\n").removesuffix(b"\r").partition(b" ")
    return verb.upper(), argument.strip(b" ")


def path(keyword: str, argument: bytes) -> Path | None:
    """Reads `FROM:<address> PARAMETERS` or `TO:…`. The address is not yet checked."""
    found = _PATH.fullmatch(argument.decode(errors="surrogateescape"))
    if not found or found[1].upper() != keyword:
        return None
    address, kept = found[2] or found[3] or "", _KEPT[keyword]
    given = [word.upper() for word in found[4].split(" ") if word]
    wanted = [word for word in given if not _DROPPED.fullmatch(word)]
    names = {word.partition("=")[0] for word in wanted}
    if len(names) < len(wanted) or not all(kept and kept.fullmatch(word) for word in wanted):
        return Path(address, None)
    return Path(address, tuple(wanted))


def extensions(lines: Iterable[bytes]) -> dict[bytes, list[bytes]]:
    """Each keyword in the later lines of an EHLO reply, with its parameters."""
    found: dict[bytes, list[bytes]] = {}
    for line in lines:
        if words := line.upper().replace(b"AUTH=", b"AUTH ", 1).split():
            found[words[0]] = list(dict.fromkeys(found.get(words[0], []) + words[1:]))
    return found


def shown(offered: dict[bytes, list[bytes]], *, starttls: bool, secrets: bool) -> list[bytes]:
    """The lines for those of the server's extensions that egress handles."""
    size = b"".join(offered.get(b"SIZE", []))
    limit = int(size) if re.fullmatch(rb"[1-9][0-9]{0,11}", size) else MAX_MESSAGE
    lines = [b"SIZE %d" % min(limit, MAX_MESSAGE)] if b"SIZE" in offered else []
    lines += [name for name in _PLAIN_EXTENSIONS if name in offered]
    if starttls:
        lines.append(b"STARTTLS")
    mechanisms = [name for name in offered.get(b"AUTH", []) if name in sasl.PROMPTS or not secrets]
    if mechanisms:
        lines.append(b" ".join([b"AUTH", *mechanisms]))
    return lines
