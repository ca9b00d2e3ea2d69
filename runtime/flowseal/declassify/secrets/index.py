"""Finds a secret in a call: whole or in part, inside a word, or with look-alike characters."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from flowseal.declassify.layers import Layer
from flowseal.declassify.needles import LONGEST
from flowseal.declassify.postings import Keys, Postings
from flowseal.declassify.rarity import bits, english, guessing_bits
from flowseal.declassify.shared.characters import plain, skeleton, words
from flowseal.declassify.spelling import spaced

_PART_BITS = 36.0
_SHORTEST_PART = 10  # and the length from which the search for needles looks inside words itself
_INSIDE_A_WORD = 6  # characters
_MOST_IN_PARTS = 1000  # secrets of a record; a column of them is known by whole values
_MOST_SIGNS = 100  # of a record
_MIXER = 0x1E3779B97F4A7C15

# What all keys of a kind begin with: `sk-ant-api03-`, or a JWT's header.
_PREFIX = re.compile(r"(?:(?:[a-z]{2,10}\d{0,2}[-_]){1,3}|eyJ[\w-]+\.)(?=\S{16})(?=.*\d)")
_TOKEN = re.compile("[a-z0-9]{4,}")
_MISREAD = str.maketrans("01l", "oii")


def letters(secret: str) -> str:
    return "".join(words(plain(secret)))


def needles_of(secrets: Iterable[str]) -> Iterator[str]:
    """The letters and digits of each, and every part that would give most of it away."""
    for count, secret in enumerate(secrets):
        if len(whole := letters(secret)) >= 3:
            yield whole[:LONGEST]
        if count < _MOST_IN_PARTS:
            yield from _parts(plain(secret))


def _parts(secret: str) -> Iterator[str]:
    said = words(secret[prefix.end() :] if (prefix := _PREFIX.match(secret)) else secret)
    if " " in secret or (len(said) > 1 and all(len(w) > 2 and w in english() for w in said)):
        # A phrase is given away by its words, of which one or two are anybody's.
        for start in range(len(said) - 2):
            runs = (said[start : start + size] for size in range(3, 7))
            telling = (run for run in runs if sum(map(bits, run)) >= _PART_BITS)
            yield from ("".join(run)[:LONGEST] for run in islice(telling, 1))
        return
    whole = "".join(said)
    for size in range(max(6, len(whole) * 3 // 4), min(len(whole), 2 * _SHORTEST_PART)):
        yield from (part for part in (whole[:size], whole[-size:]) if _is_unguessable(part, 15.0))
    for start in range(0, len(whole) - _SHORTEST_PART + 1, 1 if len(whole) <= 64 else 4):
        parts = (whole[start : start + size] for size in (_SHORTEST_PART, 14, 18))
        yield from islice((part for part in parts if _is_unguessable(part, _PART_BITS)), 1)


def _is_unguessable(part: str, needed: float) -> bool:
    return part not in english() and sum(map(guessing_bits, words(part))) >= needed


def _keys(text: str) -> Iterator[Keys]:
    """For each length that a short secret may have, the `_key` at each position."""
    keys = values = np.frombuffer(text.encode(), np.uint8).astype(np.int64)
    for size in range(2, min(_SHORTEST_PART + 1, len(values)) + 1):
        keys = keys[:-1] * _MIXER + values[size - 1 :]
        if size >= _INSIDE_A_WORD:
            yield keys


def _key(form: str) -> int:
    key = 0
    for code in form.encode():
        key = key * _MIXER + code
    return (key + (1 << 63)) % (1 << 64) - (1 << 63)


class ShortIndex:
    """The secrets that the search for needles finds only as words of their own, or not at all."""

    def __init__(self) -> None:
        self._postings = Postings()
        self._signs: list[tuple[str, int]] = []

    def add(self, slot: int, secrets: Iterable[str]) -> None:
        forms: list[str] = []
        signs: list[tuple[str, int]] = []
        for secret in secrets:
            whole = letters(secret)
            if len(whole) < 3 < len(set(secret)):
                signs.append((secret, slot))
            elif 4 <= len(whole) < _SHORTEST_PART and " " not in secret:
                forms.append(f" {whole.translate(_MISREAD)} ")
                is_rare = not whole.isdigit() and english().get(skeleton(whole), 20) >= 16
                if len(whole) >= _INSIDE_A_WORD + 2 * (whole in english()) and is_rare:
                    forms.append(skeleton(whole).upper())
        self._signs += signs[:_MOST_SIGNS]
        keys = np.fromiter(map(_key, forms), np.int64)
        self._postings.add(keys, np.full(len(keys), slot, np.int32))

    def find(self, layers: Sequence[Layer]) -> set[int]:
        texts = [text for layer in layers for text in (layer.text, layer.source)]
        found = {slot for secret, slot in self._signs if any(secret in text for text in texts)}
        # Gibberish holds any short string by chance.
        written = " ".join(layer.text for layer in layers if not layer.guess)
        tokens = " ".join(set(_TOKEN.findall(f"{written} {spaced(written)}".lower())))
        for text in (f" {tokens.translate(_MISREAD)} ", skeleton(tokens).upper()):
            for keys in _keys(text):
                found.update(self._postings.find(keys)[1].tolist())
        return found
