"""The host that a word names. What two programs might read differently is anyone."""

import re

from flowseal.flow.hosts import canonical_host
from flowseal.flow.parties import ANYONE, Host, Party

_PORTS = {"http": "80", "https": "443", "ftp": "21", "ssh": "22", "sftp": "22", "git": "9418"}
_URL = re.compile(
    r"(?:(\w++)://)?(?:[^/?#@\\]*+@)?(\[[^]]*+\]|[^/?#:@]*+)(?::(\d++))?(?:[/?#].*)?", re.S
)
# A URL anywhere in a word, or a word that is user@host. A package's name@1.2.3 is neither.
ADDRESS = re.compile(
    r"(?<![a-z0-9])(?!file)[a-z][a-z0-9]{1,15}://[^\s'\"]*"
    r"|^[\w.-]++@(?:(?:[\w-]++\.)++[a-z]{2,}+|(?:\d++\.){3}\d++|[\w-]++(?=:))(?::|$)",
    re.I,
)
# As scp and rsync tell a place on another machine from a file.
REMOTE = re.compile(r"(?:[^/:@]*+@)?(\[[^]]*+\]|[^/:@]++):")
_ANY_ADDRESS = re.compile(
    r"(?<![a-z0-9])(?!file)[a-z][a-z0-9]{1,15}://[^\s'\"`)]++"
    r"|(?<![\w.+-])[\w.+-]++@(?:[\w-]++\.)++[a-z]{2,}+",
    re.I,
)


def addresses_in(text: str) -> list[str]:
    """Its URLs and mail addresses."""
    return _ANY_ADDRESS.findall(text)


def host_at(name: str, port: str) -> Party:
    try:
        return Host(canonical_host(name), int(port)) if 0 < int(port[:6]) < 65536 else ANYONE
    except ValueError:
        return ANYONE


def host_of(url: str, scheme: str = "http") -> Party:
    if not (found := _URL.fullmatch(url)):
        return ANYONE
    return host_at(found[2], found[3] or _PORTS.get((found[1] or scheme).lower(), ""))


def is_loopback(party: Party) -> bool:
    return isinstance(party, Host) and party.name in ("localhost", "127.0.0.1", "0.0.0.0", "::1")
