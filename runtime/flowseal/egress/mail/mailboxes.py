"""Reads mail addresses in the forms that every mail server routes alike. No I/O."""

import re
import unicodedata
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header, make_header

from flowseal.flow import Person
from flowseal.flow.hosts import canonical_host, literal_address

MAX_ADDRESS = 320
MAX_ENCODED = 4096

# No quotes, no % or ! (routing), and no start that a mailer takes for an option, file or command.
_ATOM = r"[A-Za-z0-9#$&'*+/=?^_{}~\x80-\U0010ffff-]+"
_LOCAL = re.compile(rf"(?![-/]){_ATOM}(?:\.{_ATOM})*")
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = r"\((?:[^()\\]|\\.|\((?:[^()\\]|\\.)*+\))*+\)"
_TOKEN = re.compile(
    rf'[ \t]++|{_COMMENT}|(?P<kept><[^<>]*+>|[,;:]|(?:{_QUOTED}|[^ \t"()<>,;:\\])++)|(?P<stray>.)',
    re.DOTALL,
)
_WORD = re.compile(r"""[^\s<>,;:"()]+""")


def mailbox(text: str) -> Person | None:
    """The one person that `local@domain` names, with an ASCII domain; None for any other form."""
    local, _, domain = text.partition("@")
    if len(text) > MAX_ADDRESS or not text.isprintable() or not _LOCAL.fullmatch(local):
        return None
    # Some servers normalise or decode a local part, and so deliver to another one.
    if "=?" in local or unicodedata.normalize("NFKC", local) != local:
        return None
    try:
        name = canonical_host(domain)
    except ValueError:
        return None
    if literal_address(name) or domain.count(".") != name.count("."):
        return None
    return Person(f"{local}@{domain if domain.isascii() else name}")


def named_in(value: str) -> Iterator[str]:
    """Whatever a server might take for an address in an unfolded header, valid or not."""
    return _named_in(value, encoded=True)


def _named_in(value: str, *, encoded: bool) -> Iterator[str]:
    entry: list[str] = []
    for match in _TOKEN.finditer(value):
        if match["stray"]:
            yield value
            return
        if match["kept"] in (",", ";", ":"):
            yield from _in_entry(entry, encoded, group=match["kept"] == ":")
            entry = []
        elif match["kept"]:
            entry.append(match["kept"])
    yield from _in_entry(entry, encoded, group=False)


def _in_entry(tokens: list[str], encoded: bool, *, group: bool) -> Iterator[str]:
    bracketed = [token[1:-1].strip(" \t") for token in tokens if token.startswith("<")]
    words = [token for token in tokens if not token.startswith("<")]
    phrase = " ".join(words)
    decoded = _decoded(phrase) if encoded and "=?" in phrase else phrase
    yield from bracketed
    if bracketed or group:
        yield from (word for word in words if "@" in word and not re.fullmatch(_QUOTED, word))
        if decoded != phrase:
            yield from (word for word in _WORD.findall(decoded) if "@" in word[1:-1])
    elif decoded != phrase and "@" not in phrase:
        # Python's `email.mime` encodes a whole header, addresses and all, for one accented name.
        yield from _named_in(decoded, encoded=False)
    elif phrase:
        yield phrase


def _decoded(phrase: str) -> str:
    # The decoder's time grows with the square of the length.
    if len(phrase) > MAX_ENCODED:
        return phrase
    try:
        return str(make_header(decode_header(phrase)))
    except (HeaderParseError, LookupError, ValueError):
        return phrase
