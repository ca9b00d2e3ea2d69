"""Keeps masking from confirming a guess. No I/O.

A tool that has a host repeat `sunshine41 sunshine42` would see which of them is masked. So once a
tool has itself sent a secret that can be guessed, the host's copies of it are left as they are.
"""

import html
import json
import re
from base64 import b64encode
from binascii import a2b_qp
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote, unquote_plus

from flowseal.sandbox.network.messages import Guess
from flowseal.sandbox.network.terms import Secret

LONGEST_GUESSABLE = 24
LEAD = 96  # bytes before a value that show whether it stands as a credential

# Anything shorter would be found by chance in every attachment.
_MIN_FRAGMENT = 8
_OVERLAP = 1024
_CREDENTIAL = re.compile(rb"(?i)(?:(?:bearer|basic|token)(?: |\+|%20)|-key\W{1,4})[\w+/]*\Z")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9A-Fa-f]{4}|\\["\\/])+')
_URL_SAFE = bytes.maketrans(b"-_", b"+/")

# One sandbox can read back the draft that another saved, so the broker keeps these for all.
known: set[Guess] = set()
announce: Callable[[Guess], None] = known.add
"""Puts a new guess among the known."""


def was_guessed(secret: Secret, before: bytes = b"") -> bool:
    """Whether a copy that follows `before` may be the tool's own.

    `Bearer VALUE` is taken for our substitution, unless the tool has sent that too.
    """
    return _key(secret, before) in known


class Guesses:
    """Listens to one stream from a tool."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self._needles = {
            needle: secret
            for secret in secrets
            if len(secret.value) <= LONGEST_GUESSABLE
            for spelling in spellings(secret.value.encode())
            # Mail APIs take a message, itself in base64, in base64.
            for needle in (*spellings(spelling), spelling.hex().encode())
        }
        self._tail = b""

    def hear(self, data: bytes) -> None:
        if not (self._needles and data):
            return
        data = self._tail + data
        self._tail = data[-_OVERLAP:]
        for reading in set(_readings(data)):
            for needle, secret in self._needles.items():
                at = -1
                while (at := reading.find(needle, at + 1)) >= 0:
                    before = reading[max(at - LEAD, 0) : at]
                    for guess in {_key(secret, b""), _key(secret, before)} - known:
                        announce(guess)


def spellings(value: bytes) -> set[bytes]:
    """The value as it is, in a quoted string, and at each alignment within base64."""
    found = {value, value.replace(b"\\", b"\\\\").replace(b'"', b'\\"'), b64encode(value)}
    for before in range(3):
        # Only the digits that the neighbouring bytes have no share in.
        start, end = (8 * before + 5) // 6, 8 * (before + len(value)) // 6
        if end - start >= _MIN_FRAGMENT:
            found.add(b64encode(bytes(before) + value)[start:end])
    return found - {b""}


def _key(secret: Secret, before: bytes) -> Guess:
    return secret.value, secret.hosts, bool(_CREDENTIAL.search(before))


def _readings(data: bytes) -> Iterator[bytes]:
    """What a host may make of the bytes."""
    yield from (data, a2b_qp(data), data.translate(_URL_SAFE, b"\r\n"))
    text = data.decode(errors="replace")
    for decode in (unquote, unquote_plus, _from_html, _from_json):
        yield decode(text).encode(errors="replace")


def _from_html(text: str) -> str:
    return re.sub(r"&#?\w{1,8};", lambda found: html.unescape(found[0]), text)


def _from_json(text: str) -> str:
    return _JSON_ESCAPES.sub(lambda found: str(json.loads(f'"{found[0]}"')), text)
