"""Finds needles in text, whatever spaces and punctuation either has.

A long needle is found anywhere in the letters and digits. A short one would turn up inside other
words by chance, so it must begin and end where words do.
"""

import re
from collections.abc import Iterable, Iterator
from string import ascii_lowercase, digits

import numpy as np

from flowseal.declassify.needles import LONGEST
from flowseal.declassify.postings import Keys, Numbers, Postings, hashed
from flowseal.declassify.shared.characters import skeleton

_ANCHOR = 8  # characters, which fit one key
_ANYWHERE = 10  # the length from which a needle need not be whole words
_INSIDE_A_WORD = 5  # the length from which it may lie inside words that were run together
_IN_SLICES = 4  # the length from which it is not spelled by chance in a row of small values
_LONG_WORD = 16
_BLOCK = 1 << 16
_LENGTH_BITS = 0x7F
_GAP = re.compile("[^a-z0-9]{2,}")
_VALUES = np.array([(digits + ascii_lowercase).find(chr(code)) for code in range(256)], np.int64)
_SEPARATORS = bytes(np.flatnonzero(_VALUES < 0).tolist())


def _anchors(stream: str, width: int) -> Keys:
    """A key for the `width` characters at each position, with its low bits left for a length."""
    count = max(0, len(stream) - width + 1)
    data = stream.encode() + bytes(2 * _ANCHOR)
    first = np.ndarray(count, np.int64, data, 0, (1,))
    last = np.ndarray(count, np.int64, data, width - _ANCHOR, (1,))
    mixed: Keys = (first * 0x1E3779B97F4A7C15 + last) * 0x2545F4914F6CDD1D
    return mixed & ~_LENGTH_BITS


def _short_key(needle: str) -> int:
    return int(needle, 36) * 16 + len(needle)


def _short_keys(text: str, shortest: int) -> Iterator[Keys]:
    """The `_short_key` of each short run of whole words, and of each part of a very long word."""
    values = _VALUES[np.frombuffer(f" {text} ".encode(), np.uint8)]
    kinds = np.sign(values + 1) + (values > 9)
    kept = np.flatnonzero(kinds)
    values = values[kept]
    starts, ends = kinds[kept] != kinds[kept - 1], kinds[kept] != kinds[kept + 1]
    word = np.cumsum(starts)
    run_together = (np.bincount(word)[word] >= _LONG_WORD) & (values > 9)
    keys = values
    for length in range(2, min(_ANYWHERE, len(values) + 1)):
        keys = keys[:-1] * 36 + values[length - 1 :]
        if length == _INSIDE_A_WORD:
            starts, ends = starts | run_together, ends | run_together
        if length >= shortest:
            yield keys[starts[: len(keys)] & ends[length - 1 :]] * 16 + length


class LiteralIndex:
    def __init__(self) -> None:
        self._needles = Postings()
        # The lengths of the needles that start with given characters. A position in the text is
        # tried at those lengths only, however many needles there are.
        self._lengths = {width: Postings(distinct=True) for width in (_ANYWHERE, 16)}

    def add(self, needles: dict[str, int]) -> None:
        """Each needle is lower-case letters and digits, and comes with a number to be found by."""
        forms = [skeleton(n) if len(n) >= _ANYWHERE else n for n in needles]
        for width, longest in ((_ANYWHERE, 15), (16, LONGEST)):
            if chosen := [form for form in forms if width <= len(form) <= longest]:
                lengths = np.fromiter(map(len, chosen), np.int32)
                anchors = _anchors("".join(form[:width] for form in chosen), width)[::width]
                self._lengths[width].add(anchors | lengths, lengths)
        keys = (hash(form) if len(form) >= _ANYWHERE else _short_key(form) for form in forms)
        self._needles.add(np.fromiter(keys, np.int64), np.fromiter(needles.values(), np.int32))

    def find(self, plain_texts: Iterable[str]) -> Numbers:
        """The numbers of the needles that occur in any of these."""
        return np.unique(self._needles.find(self._keys(plain_texts, 2))[1])

    def find_new(self, plain_texts: Iterable[str], known: Iterable[str]) -> Numbers:
        """The numbers of the needles that occur in these and in none of the `known` texts."""
        keys = self._keys(plain_texts, _IN_SLICES)
        keys = keys[self._needles.find(keys)[0]]
        if len(keys):
            keys = np.setdiff1d(keys, self._keys(known, _IN_SLICES))
        return np.unique(self._needles.find(keys)[1])

    def _keys(self, plain_texts: Iterable[str], shortest: int) -> Keys:
        """The keys of the needles that occur, and some of none."""
        found = [np.empty(0, np.int64)]
        # No needle reaches from one text into the next across this.
        text = f" {'zq' * 5} ".join(plain_texts).lower()
        stream = skeleton(text.encode().translate(None, _SEPARATORS).decode())
        text = _GAP.sub(" ", text)
        for start in range(0, len(text), _BLOCK):
            # Cut at spaces, so that half a word is not taken for a whole one.
            first = max(text.rfind(" ", max(0, start - LONGEST), start), start - LONGEST, 0)
            end = start + _BLOCK + 2 * _ANYWHERE
            block = text[first : max(text.find(" ", end, end + LONGEST), end)]
            keys = np.concatenate([np.empty(0, np.int64), *_short_keys(block, shortest)])
            keys = np.unique(keys)
            found.append(np.unique(keys[self._needles.find(keys)[0]]))
        for start in range(0, len(stream), _BLOCK):
            block = stream[start : start + _BLOCK + LONGEST]
            candidates: set[str] = set()
            for width, table in self._lengths.items():
                anchors = _anchors(block, width)
                places, lengths = table.between(anchors, anchors | _LENGTH_BITS)
                ends = (places + lengths).tolist()
                candidates.update(block[a:b] for a, b in zip(places.tolist(), ends, strict=True))
            found.append(hashed(list(candidates)))
        return np.unique(np.concatenate(found))
