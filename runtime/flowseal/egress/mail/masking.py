"""Overwrites a host's echo of a secret. Lengths are kept, since IMAP counts bytes. No I/O."""

from base64 import b64encode
from collections.abc import Iterable

# Anything shorter would be found by chance in every attachment.
_MIN_FRAGMENT = 8


def spellings(value: bytes) -> set[bytes]:
    """The value as it is, in a quoted string, and at each alignment within base64."""
    found = {value, value.replace(b"\\", b"\\\\").replace(b'"', b'\\"'), b64encode(value)}
    for before in range(3):
        # Only the digits that the neighbouring bytes have no share in.
        start, end = (8 * before + 5) // 6, 8 * (before + len(value)) // 6
        if end - start >= _MIN_FRAGMENT:
            found.add(b64encode(bytes(before) + value)[start:end])
    return found - {b""}


class Mask:
    """Masks whole texts, or one stream at a time in pieces."""

    def __init__(self, values: Iterable[bytes]) -> None:
        self._spellings = {spelling for value in values for spelling in spellings(value)}
        self._overlap = max(map(len, self._spellings), default=1) - 1
        self._held = self._held_masked = b""

    def __call__(self, text: bytes) -> bytes:
        return self._overwrite(text, text)

    def feed(self, piece: bytes, *, last: bool) -> bytes:
        """What can be passed on so far.

        How much is held back never depends on the content: if only a secret's beginning were
        held, a tool could guess it a letter at a time.
        """
        text = self._held + piece
        masked = self._overwrite(text, self._held_masked + piece)
        cut = len(text) if last else max(0, len(text) - self._overlap)
        self._held, self._held_masked = text[cut:], masked[cut:]
        return masked[:cut]

    def _overwrite(self, text: bytes, copy: bytes) -> bytes:
        masked = bytearray(copy)
        for spelling in self._spellings:
            at = -1
            while (at := text.find(spelling, at + 1)) >= 0:
                masked[at : at + len(spelling)] = b"x" * len(spelling)
        return bytes(masked)
