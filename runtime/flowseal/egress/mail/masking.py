"""Overwrites a host's echo of a secret. Lengths are kept, since IMAP counts bytes. No I/O."""

import os
from collections.abc import Iterable

from flowseal.egress.guesses import spellings, was_guessed
from flowseal.sandbox.network.terms import Secret


class Mask:
    """Masks whole texts, or one stream at a time in pieces."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self._spellings = {way: s for s in secrets for way in spellings(os.fsencode(s.value))}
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
        for spelling, secret in self._spellings.items():
            at = -1
            while not was_guessed(secret) and (at := text.find(spelling, at + 1)) >= 0:
                masked[at : at + len(spelling)] = b"x" * len(spelling)
        return bytes(masked)
