"""Finds records that this call, added to earlier ones, would send in slices."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context import tiling
from flowseal.declassify.context.codings import is_prose, readings
from flowseal.declassify.context.pieces import Row, rows
from flowseal.declassify.layers import Unreadable, observed_layers
from flowseal.declassify.literal import LiteralIndex
from flowseal.declassify.postings import Keys, Postings
from flowseal.declassify.shared.interface import Observation

_GRAM = 6  # letters in a key of the index
_STRIDE = 3  # so any eight letters in a row hold a key
_SHORTEST = 10  # letters; a shorter text can only be recognised whole
_PER_GRAM = 4  # texts of one block under one key; a table's column would otherwise be all
_CANDIDATES = 12
_RECENT = 320  # letters of a row in which texts are looked up
_SHUFFLED = 12  # pieces that are tried in any order


def _grams(letters: str) -> Keys:
    count = max(0, len(letters) - _GRAM + 1)
    keys: Keys = np.ndarray(count, "<i8", letters.encode() + bytes(8), 0, (1,))
    return keys & (1 << 8 * _GRAM) - 1


def _orders(pieces: Sequence[str]) -> Iterator[str]:
    """The row as it stands, and small pieces in twos and threes, as they may have been shuffled."""
    letters = [piece.replace(" ", "") for piece in pieces]
    yield "".join(letters)[-_RECENT:]
    latest = set(letters[-_SHUFFLED:])
    if len(latest) > 3 and max(map(len, latest)) <= 8:
        yield from map("".join, permutations(latest, 2 if max(map(len, latest)) > 3 else 3))


class SliceIndex:
    def __init__(self, literal: LiteralIndex) -> None:
        self._literal = literal
        self._texts: list[str] = []
        self._slots = np.zeros(1024, np.int32)
        self._postings = Postings()
        self._writing = threading.Lock()

    def add(self, slot: int, texts: Iterable[str]) -> None:
        """Each text is the lower-case letters and digits of a sentence or a value."""
        kept = [text for text in texts if len(text) >= _SHORTEST]
        if not kept:
            return
        padded = [text + " " * (-len(text) % _STRIDE + _GRAM) for text in kept]
        keys = _grams("".join(padded))[::_STRIDE]
        numbers = np.repeat(np.arange(len(kept)), [len(text) // _STRIDE for text in padded])
        whole = np.flatnonzero((keys & 0xFF != 32) & (keys >> 8 * (_GRAM - 1) != 32))
        order = whole[np.argsort(keys[whole], kind="stable")]
        keys, numbers = keys[order], numbers[order]
        few = np.arange(len(keys)) - keys.searchsorted(keys) < _PER_GRAM
        with self._writing:
            start, end = len(self._texts), len(self._texts) + len(kept)
            if end > len(self._slots):
                self._slots = np.resize(self._slots, 2 * end)
            self._slots[start:end] = slot
            self._texts += kept
        self._postings.add(keys[few], (numbers[few] + start).astype(np.int32))

    def find(self, observation: Observation, asked: NDArray[np.bool_]) -> set[int]:
        """The slots of the records that the call completes or takes too far."""
        found: set[int] = set()
        # Each row as text, without this call and with it.
        before: set[str] = set()
        after: set[str] = set()
        for row in rows(observation.already_sent, observation.texts):
            for earlier, new, chained in _readings(row):
                found.update(self._advanced(row, earlier, new, chained, asked, observation.anew))
                if row.crowded:
                    continue
                known = " ".join(earlier)[-_RECENT:]
                before.add(known)
                after.add(f"{known} {' '.join(new)}")
            for without, whole in _joined(row):
                before.update(without)
                after.update(whole)
        slots = self._literal.find_new(after, () if observation.anew else before)
        return found.union(slots[asked.take(slots, mode="clip")].tolist())

    def _advanced(
        self,
        row: Row,
        earlier: list[str],
        new: list[str],
        chained: bool,
        asked: NDArray[np.bool_],
        anew: bool,
    ) -> Iterator[int]:
        size = len(row.earlier[-1]) if row.earlier else len(row.new[0])
        follows = not (row.earlier and is_prose(row.earlier[-1]))
        if chained and not (follows and size / 2 <= len(row.new[-1]) <= 2 * size + 2):
            return
        # After a blocked slice of an encoded whole, the next ones decode to nonsense.
        alike = chained and len(row.new[-1]) == size and not is_prose(row.new[-1])
        if not (new or alike):
            return
        for number in self._candidates([*earlier, *new], asked):
            text = self._texts[number]
            if tiling.gives_away(text, earlier, new, wrapped=not row.crowded, anew=anew) or (
                alike and tiling.is_under_way(text, earlier, size * 3 // 4 + 1, anew=anew)
            ):
                yield int(self._slots[number])

    def _candidates(self, pieces: Sequence[str], asked: NDArray[np.bool_]) -> list[int]:
        """The texts that share most with the row. A key counts for less the more texts have it."""
        keys = np.unique(_grams(" ".join(_orders(pieces))))
        key, numbers = self._postings.find(keys)
        kept = asked.take(self._slots[numbers], mode="clip")
        if not kept.any():
            return []
        key, numbers = key[kept], numbers[kept]
        numbers, place = np.unique(numbers, return_inverse=True)
        shared = np.bincount(place, 1 / np.sqrt(np.bincount(key)[key]))
        best: list[int] = numbers[np.argsort(-shared)[:_CANDIDATES]].tolist()
        return best


def _readings(row: Row) -> Iterator[tuple[list[str], list[str], bool]]:
    """What the earlier and the new pieces read as, and whether they were encoded as a whole."""
    for reading in readings([*row.earlier, *row.new]):
        earlier, new = reading.pieces[: -len(row.new)], reading.pieces[-len(row.new) :]
        yield list(filter(None, earlier)), list(filter(None, new)), reading.chained


def _joined(row: Row) -> Iterator[tuple[list[str], list[str]]]:
    """The row run together and decoded in every way, without this call's pieces and with them."""
    pairs = []
    if row.renumbered:
        known = [text for text, is_new in row.renumbered if not is_new]
        pairs.append((known, [text for text, _ in row.renumbered]))
    if row.earlier and not row.crowded and not any(map(is_prose, [*row.earlier[-2:], *row.new])):
        pairs.append(([*row.earlier], [*row.earlier, *row.new]))
    for without, whole in pairs:
        start = max(0, len("".join(without)) - 4 * _RECENT)
        # Scraps run together may look like anything, and each call was readable by itself.
        with suppress(Unreadable):
            yield _layers("".join(without)[start:]), _layers("".join(whole)[start:])


def _layers(text: str) -> list[str]:
    return [layer.text for layer in observed_layers([text])]
