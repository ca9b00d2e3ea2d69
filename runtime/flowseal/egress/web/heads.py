"""Reads a request's head more strictly than any host would, so that both read the same. No I/O.

h11 repairs bare line feeds, folded lines and repeated lengths. Here the bytes are checked first.
"""

import re
from dataclasses import dataclass

import h11

from flowseal.flow.hosts import canonical_host
from flowseal.flow.parties import Host
from flowseal.policy.requests import header_name
from flowseal.policy.routes import LOOPBACK_NAMES

MAX_HEAD = 64 * 1024

Header = tuple[bytes, bytes]

ORDINARY = "have the tool send an ordinary HTTP/1.1 request"
HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding")
)

_END = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(rb"[A-Z][A-Z-]{0,31} [!-~]+ HTTP/1\.[01]\r")
_FIELD_LINE = re.compile(rb"[\w!#$%&'*+.^`|~-]+:[\t -~\x80-\xff]*\r")
_ABSOLUTE = re.compile(r"(https?)://([^/?]*)(.*)", re.IGNORECASE)
_AUTHORITY = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?", re.ASCII)
_FRAMING = ("content-length", "transfer-encoding")
_SINGLE = (*_FRAMING, "host", "content-type", "content-encoding", "authorization")


class Refused(Exception):
    """A request that is not passed on. Neither text quotes a header's value, a query or a body."""

    def __init__(self, reason: str, fix: str = ORDINARY, status: int = 400) -> None:
        super().__init__(reason)
        self.reason, self.fix, self.status = reason, fix, status


@dataclass(frozen=True, slots=True)
class Request:
    """`headers` holds those that may be passed on, so neither Host nor the framing."""

    method: str
    target: str
    headers: tuple[Header, ...]
    length: int | None
    """Of the body, or None if it is chunked."""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> bytes:
        return self.target.partition("?")[2].encode()

    def header(self, wanted: str) -> bytes:
        return next((value for name, value in self.headers if header_name(name) == wanted), b"")


def is_complete(data: bytes) -> bool:
    """Whether `data` begins with a whole head. Raises Refused as soon as it cannot be one."""
    end = _END.search(data, 0, MAX_HEAD)
    first, newline, _ = data[:MAX_HEAD].partition(b"\n")
    if newline and not first.endswith(b"\r"):
        raise Refused("a line ends without a carriage return")
    if not data[:1].isupper() or (newline and not _REQUEST_LINE.fullmatch(first)):
        raise Refused("it is not an HTTP/1.1 request")
    if end is None:
        if len(data) >= MAX_HEAD:
            raise Refused(f"its head is over {MAX_HEAD >> 10} KiB", "send a shorter one", 431)
        return False
    lines = data[: end.start()].split(b"\n")[1:]
    if end[0] != b"\n\r\n" or not all(map(_FIELD_LINE.fullmatch, lines)):
        raise Refused("a header is folded, malformed, or ends without a carriage return")
    fields = [line[:-1].partition(b":")[::2] for line in lines]
    _check_framing(fields, old=first.endswith(b"1.0\r"))
    return True


def _check_framing(fields: list[Header], *, old: bool) -> None:
    seen: dict[str, bytes] = {}
    for spelled, value in fields:
        name = header_name(spelled)
        if name in _SINGLE and (name in seen or spelled.lower() != name.encode()):
            raise Refused(f"its {name} header is repeated or misspelt")
        seen[name] = value.strip(b" \t")
    length, coding = map(seen.get, _FRAMING)
    if length is not None and coding is not None:
        raise Refused("it has both Content-Length and Transfer-Encoding")
    if length is not None and not (length.isdigit() and len(length) < 19):
        raise Refused("its Content-Length is not one plain number")
    if coding is not None and (old or coding.lower() != b"chunked"):
        raise Refused("its Transfer-Encoding is not HTTP/1.1's plain `chunked`")


def interpret(event: h11.Request, host: Host, *, secure: bool) -> Request:
    """The request, if it is meant for this connection's host and stays HTTP. Raises Refused."""
    method, target = event.method.decode(), event.target.decode()
    given = {header_name(name): value for name, value in event.headers}
    if method == "CONNECT" or "upgrade" in given or "http2-settings" in given:
        # On 426, a client that can do without a WebSocket turns to plain requests at once.
        status = 426 if given.get("upgrade", b"").lower() == b"websocket" else 400
        reason = "it asks for a tunnel or another protocol, which could not be read"
        raise Refused(reason, status=status)
    if "host" in given and not _names(given["host"].decode("latin-1"), host):
        raise Refused(f"its Host header is not {host}, to which the tool connected")
    if absolute := _ABSOLUTE.fullmatch(target):
        scheme, named, rest = absolute.groups()
        if (scheme.lower() == "https") != secure or not _names(named, host):
            raise Refused(f"its URL is not at {host}, to which the tool connected")
        target = rest if rest.startswith("/") else f"/{rest}"
    if not target.startswith("/") or "#" in target:
        raise Refused("its target is not a path with an optional query")
    dropped = HOP_BY_HOP | {"host", "content-length", "expect"}
    return Request(
        method,
        target,
        tuple(pair for pair in event.headers.raw_items() if header_name(pair[0]) not in dropped),
        None if "transfer-encoding" in given else int(given.get("content-length", 0)),
    )


def authority(host: Host, *, secure: bool) -> bytes:
    """The Host header that is sent on."""
    return str(host).removesuffix(":443" if secure else ":80").encode()


def is_called(host: Host, name: str) -> bool:
    return name == host.name or (name in LOOPBACK_NAMES and host.name in LOOPBACK_NAMES)


def _names(text: str, host: Host) -> bool:
    if not (found := _AUTHORITY.fullmatch(text)):
        return False
    try:
        name = canonical_host(found[1])
    except ValueError:
        return False
    return is_called(host, name) and int(found[2] or host.port) == host.port
