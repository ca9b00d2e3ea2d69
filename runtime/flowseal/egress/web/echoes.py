"""Puts the placeholder back where a host's response repeats a secret. No I/O."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from string import ascii_lowercase, ascii_uppercase, digits

from flowseal.egress.guesses import LEAD, was_guessed
from flowseal.sandbox.network.terms import Secret

# The encodings of a shorter value turn up by chance.
_SHORTEST_ENCODED = 6
_BASE64 = (ascii_uppercase + ascii_lowercase + digits + "+/").encode()
_MORE_BASE64 = re.compile(rb"[\w+/-]")
# No spelling of a secret has one of these, unless the secret itself does.
_BREAKS = '\t\n\r "<>[]{}(),!?'
_ALSO = {
    "&": (b"&amp;",),
    "<": (b"&lt;",),
    ">": (b"&gt;",),
    '"': (b"&quot;",),
    "'": (b"&apos;",),
    " ": (b"+",),
}

# The ways in which one character may be written.
_Ways = tuple[bytes, ...]


@dataclass(frozen=True, slots=True, repr=False)
class _Spelling:
    pattern: re.Pattern[bytes]
    replace: Callable[[re.Match[bytes]], bytes]
    reach: int
    """The longest match, with the bytes after it that decide its replacement."""


class Scrubber:
    """Filters one stream.

    What is kept back does not depend on whether it begins a secret. If it did, a tool could have
    guesses echoed, and tell from the size of the pieces which of them do.
    """

    def __init__(self, secrets: Sequence[Secret]) -> None:
        self._secrets = secrets
        self.held = self._before = b""
        self._learn()

    def _learn(self) -> None:
        self._known = secrets = tuple(self._secrets)
        self._spellings = [(s, secret) for secret in secrets for s in _spellings(secret)]
        self._reach = max((spelling.reach for spelling, _ in self._spellings), default=0)
        self._by_line = not any("\n" in secret.value for secret in secrets)
        self._breaks = [c.encode() for c in _BREAKS if not any(c in s.value for s in secrets)]

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        if self._known != tuple(self._secrets):  # a login was renewed while the stream was open
            self._learn()
        self.held += data
        if last:
            return self._release(len(self.held))
        line = self.held.rfind(b"\n") + 1 if self._by_line else 0
        return self._release(max(len(self.held) - self._reach, line))

    def whole(self, text: bytes, before: bytes = b"") -> bytes:
        """A text that stands by itself."""
        self._before = before
        return self.feed(text, last=True)

    def pause(self) -> bytes:
        """The host has gone quiet, so the tool gets all but an unfinished word."""
        return self._release(1 + max(map(self.held.rfind, self._breaks), default=-1))

    def _release(self, cut: int) -> bytes:
        found = [(m, *one) for one in self._spellings for m in one[0].pattern.finditer(self.held)]
        pieces, done, seen = [], 0, self._before + self.held
        for match, spelling, secret in sorted(found, key=lambda f: (f[0].start(), -f[0].end())):
            start = len(self._before) + match.start()
            guessed = was_guessed(secret, seen[max(start - LEAD, 0) : start])
            if done <= match.start() < cut and not guessed:
                pieces += [self.held[done : match.start()], spelling.replace(match)]
                done = match.end()
        pieces.append(self.held[done:cut])
        self._before = (self._before + self.held[: max(done, cut)])[-LEAD:]
        self.held = self.held[max(done, cut) :]
        return b"".join(pieces)


@lru_cache(maxsize=256)
def _spellings(secret: Secret) -> tuple[_Spelling, ...]:
    return tuple(_spell(secret)) if secret.value else ()


def _spell(secret: Secret) -> Iterator[_Spelling]:
    value, placeholder = secret.value.encode(), secret.placeholder.encode()
    yield _spelling([_ways(c) for c in secret.value], lambda _: placeholder)
    if len(value) < _SHORTEST_ENCODED:
        return
    in_hex = [tuple({c.encode(), c.upper().encode()}) for c in value.hex()]
    yield _spelling(in_hex, lambda _: placeholder.hex().encode())
    for offset in range(3):
        # The first and last digits may share their bits with the bytes around the value.
        low, high = (_digits(fill * offset, value, fill) for fill in (b"\0", b"\xff"))
        places = [
            _digit_ways(a) if a == b else _between(a, b) for a, b in zip(low, high, strict=True)
        ]
        yield _spelling(places, partial(_recode, offset, len(value), placeholder), b"={0,2}")


def _spelling(
    places: list[_Ways], replace: Callable[[re.Match[bytes]], bytes], padding: bytes = b""
) -> _Spelling:
    choices = (b"|".join(map(re.escape, sorted(ways, key=len, reverse=True))) for ways in places)
    pattern = re.compile(b"".join(b"(?:%b)" % choice for choice in choices) + padding)
    return _Spelling(pattern, replace, sum(max(map(len, w)) for w in places) + 3)


def _ways(character: str) -> _Ways:
    """As itself, percent-encoded, and as JSON or HTML escapes it."""
    raw, code = character.encode(), ord(character)
    percent = b"".join(b"%%%02x" % byte for byte in raw)
    ways = {raw, percent, percent.upper()}
    if not raw.isalnum():
        units = character.encode("utf-16-be").hex(" ", 2).encode().split()
        ways |= {b"".join(b"\\u" + u for u in units), b"".join(b"\\u" + u.upper() for u in units)}
        ways |= {b"&#%d;" % code, b"&#x%x;" % code, b"&#x%X;" % code, *_ALSO.get(character, ())}
        if character in "/\"'\\":
            ways.add(b"\\" + raw)
    return tuple(ways)


def _digit_ways(digit: int) -> _Ways:
    return _ways(chr(_BASE64[digit])) + {62: (b"-",), 63: (b"_",)}.get(digit, ())


def _between(low: int, high: int) -> _Ways:
    free = low ^ high
    return tuple(way for digit in range(64) if digit & ~free == low for way in _digit_ways(digit))


def _digits(before: bytes, value: bytes, after: bytes) -> list[int]:
    """The base64 digits that hold any bit of the value."""
    encoded = b64encode(before + value + after)
    return [_BASE64.index(c) for c in encoded[len(before) : -(-len(before + value) * 4 // 3)]]


def _recode(offset: int, length: int, placeholder: bytes, match: re.Match[bytes]) -> bytes:
    """Base64 that decodes to the same text around the placeholder."""
    text = match[0].rstrip(b"=")
    first = _edge(text.startswith)
    before = bytes(offset - 1) + bytes([first >> (6 - 2 * offset)]) if offset else b""
    used = (offset + length) % 3
    if text != match[0] or not _MORE_BASE64.match(match.string, match.end()):
        ending = b64encode(before + placeholder)[offset:]
        return ending.rstrip(b"=") if used and text == match[0] else ending
    # More follows, and it stays aligned only if the length changes by whole groups.
    padded = placeholder + b" " * ((length - len(placeholder)) % 3)
    after = bytes([_edge(text.endswith) << (2 + 2 * used) & 0xFF])
    return bytes(_BASE64[digit] for digit in _digits(before, padded, after))


def _edge(has: Callable[[bytes], bool]) -> int:
    return max((len(way), d) for d, ways in enumerate(_DIGITS) for way in ways if has(way))[1]


_DIGITS = [_digit_ways(digit) for digit in range(64)]
