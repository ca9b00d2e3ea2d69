"""Scores pairs of sentences by the rare words, and pairs of words, that they share."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.postings import Postings, hashed
from flowseal.declassify.rarity import bits, stem
from flowseal.declassify.shared.characters import words

THRESHOLD = 0.26

_SOFTENING = 80.0  # bits added to a sentence's weight, so that a few words cannot score highly
_PAIR = 0.5  # two words side by side count this much of the commoner one again
_FLOOR = 6.0  # bits that every word loses, which leaves little of an everyday one
_WINDOW = 40  # words; a longer sentence is scored in overlapping parts
_REPEATS = 256  # sentences of one record under one term; a table's column would otherwise be all
_FEWEST_BITS = 8.0


def windows(sentence: str) -> Iterator[str]:
    parts = sentence.split() if len(sentence) > 2 * _WINDOW else ()
    if len(parts) <= _WINDOW:
        yield sentence
        return
    for start in range(0, len(parts) - _WINDOW // 2, _WINDOW // 2):
        yield " ".join(parts[start : start + _WINDOW])


def terms(respelling: str, names: frozenset[str] = frozenset()) -> dict[str, float]:
    """Each stem, and each two neighbouring stems in either order, with its weight."""
    stems = [
        (stem(word), weight - _FLOOR)
        for word in words(respelling)
        if (weight := bits(word)) > _FLOOR and word not in names
    ]
    found = dict(stems)
    for (left, left_weight), (right, right_weight) in pairwise(stems):
        pair = f"{left} {right}" if left < right else f"{right} {left}"
        found[pair] = _PAIR * min(left_weight, right_weight)
    return found


@dataclass(frozen=True, slots=True)
class Scores:
    """One row for each pair of an observed sentence and an indexed one."""

    observed: NDArray[np.intp]
    sentence: NDArray[np.intp]
    slot: NDArray[np.int32]
    score: NDArray[np.float64]


class OverlapIndex:
    def __init__(self) -> None:
        self.sentences: list[str] = []
        self._postings = Postings()
        self._slots = np.zeros(1024, np.int32)
        self._weights = np.zeros(1024, np.float32)
        self._writing = threading.Lock()

    def add(self, slot: int, found: dict[str, dict[str, float]], repeats: Counter[str]) -> None:
        """Index sentences with their terms. `repeats` is kept by the caller for one record."""
        keys, numbers = [], []
        for number, sentence_terms in enumerate(found.values()):
            kept = [term for term in sentence_terms if repeats.get(term, 0) < _REPEATS]
            repeats.update(kept)
            keys += kept
            numbers += [number] * len(kept)
        with self._writing:
            start, end = len(self.sentences), len(self.sentences) + len(found)
            if end > len(self._slots):
                self._slots = np.resize(self._slots, 2 * end)
                self._weights = np.resize(self._weights, 2 * end)
            self._slots[start:end] = slot
            self._weights[start:end] = [sum(each.values()) for each in found.values()]
            self.sentences += found
        self._postings.add(hashed(keys), np.array(numbers, np.int32) + np.int32(start))

    def score(self, observed: list[dict[str, float]], asked: NDArray[np.bool_]) -> Scores:
        """`asked` has a flag for each slot, then one that is false for all newer slots."""
        keys = hashed([term for each in observed for term in each])
        weights = np.array([weight for each in observed for weight in each.values()], np.float64)
        sources = np.repeat(np.arange(len(observed)), [len(each) for each in observed])
        term, sentence = self._postings.find(keys)
        kept = asked.take(self._slots[sentence], mode="clip")
        term, sentence = term[kept], sentence[kept]
        pairs, row = np.unique(sources[term] << 32 | sentence, return_inverse=True)
        shared = np.bincount(row, weights[term], len(pairs)).astype(np.float64)
        pairs, shared = pairs[shared >= _FEWEST_BITS], shared[shared >= _FEWEST_BITS]
        numbers = pairs & 0xFFFFFFFF
        score = shared / (self._weights[numbers] + _SOFTENING)
        return Scores(pairs >> 32, numbers, self._slots[numbers], score)
