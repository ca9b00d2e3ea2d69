"""Finds records that this call, added to earlier ones, would send in slices."""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from itertools import compress, permutations

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context import spans, tiling
from flowseal.declassify.context.codings import is_prose, readings
from flowseal.declassify.context.pieces import Row, rows
from flowseal.declassify.context.traces import Traces
from flowseal.declassify.layers import Unreadable, observed_layers
from flowseal.declassify.literal import LiteralIndex
from flowseal.declassify.postings import Keys, Postings, hashed
from flowseal.declassify.shared.interface import Observation

_GRAM = 6  # letters in a key of the index
_STRIDE = 3  # so any eight letters in a row hold a key
_SHORTEST = 10  # letters; a shorter text can only be recognised whole
_SHORTEST_VALUE = 6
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


def _ends(letters: str, size: int) -> list[str]:
    return [f"^{letters[:size]}", f"{letters[-size:]}$"]


class SliceIndex:
    def __init__(self, literal: LiteralIndex) -> None:
        self._literal = literal
        self._texts: list[str] = []
        self._slots = np.zeros(1024, np.int32)
        self._postings = Postings()
        self._numbers: defaultdict[int, list[int]] = defaultdict(list)  # of a slot's texts
        self._values: set[int] = set()
        self._ends = Postings()
        self._writing = threading.Lock()

    def add(self, slot: int, texts: Iterable[str], values: Set[str]) -> None:
        """Each text is the lower-case letters and digits of a sentence, or one of `values`."""
        kept = [
            text
            for text in texts
            if len(text) >= (_SHORTEST_VALUE if text in values else _SHORTEST)
        ]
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
            self._numbers[slot] += range(start, end)
        self._values.update(compress(range(start, end), (text in values for text in kept)))
        sizes = (spans.SHORTEST if text in values else spans.OPENING for text in kept)
        ends = hashed([key for pair in map(_ends, kept, sizes) for key in pair])
        self._ends.add(ends, np.arange(start, end, dtype=np.int32).repeat(2))
        self._postings.add(keys[few], (numbers[few] + start).astype(np.int32))

    def find(
        self, observation: Observation, texts: list[str], asked: NDArray[np.bool_], traces: Traces
    ) -> set[int]:
        """The slots of the records that the call completes or takes too far.

        `texts` are its layers.
        """
        found: set[int] = set()
        clauses = spans.clauses_in(texts)
        runs: defaultdict[int, dict[str, float]] = defaultdict(dict)  # by the text's number
        # Each row as text, without this call and with it.
        before: set[str] = set()
        after: set[str] = set()
        for row in rows(observation.already_sent, observation.texts):
            for earlier, new, chained in _readings(row):
                candidates = self._candidates([*earlier, *new], asked) if new or chained else []
                found.update(
                    self._advanced(row, earlier, new, chained, candidates, observation.anew)
                )
                if row.crowded:
                    continue
                clauses.update(new)
                for number in candidates:
                    latest = tiling.latest_runs(self._texts[number], earlier, new).items()
                    runs[number] |= {run: w for run, w in latest if w >= spans.OF_A_SENTENCE}
                known = " ".join(earlier)[-_RECENT:]
                before.add(known)
                after.add(f"{known} {' '.join(new)}")
            for without, whole in _joined(row):
                before.update(without)
                after.update(whole)
        found.update(self._traced(clauses, spans.tokens_in(texts), runs, asked, traces))
        slots = self._literal.find_new(after, () if observation.anew else before)
        return found.union(slots[asked.take(slots, mode="clip")].tolist())

    def _traced(
        self,
        clauses: Set[str],
        tokens: Set[str],
        fits: defaultdict[int, dict[str, float]],
        asked: NDArray[np.bool_],
        traces: Traces,
    ) -> Iterator[int]:
        """Leaves the traces of a call's parts, and gives the slots in which they add up."""
        whole = spans.worths({clause for clause in clauses if " " in clause})
        every = spans.worths(clauses | tokens)
        for number, letters in self._holding(list(every)):
            if letters in whole or number in self._values:
                fits[number][letters] = max(every[letters], fits[number].get(letters, 0.0))
        out: defaultdict[int, set[int]] = defaultdict(set)
        for slot in traces.slots:
            for place, *span in traces.earlier(slot, "span"):
                for number in self._numbers[slot][place : place + 1]:
                    out[number].update(range(*span))
        # The index does not find a short part, so each text that has traces is searched for those.
        short = {k: w for k, w in every.items() if len(k) < spans.ANYWHERE}
        for number in out:
            text, is_value = self._texts[number], number in self._values
            if found := {k: w for k, w in short.items() if k in text and (is_value or k in whole)}:
                fits[number] = found | fits[number]
        for number, found in fits.items():
            text, slot = self._texts[number], int(self._slots[number])
            if found and asked.take(slot, mode="clip"):
                fitting = spans.in_a_value if number in self._values else spans.in_a_sentence
                new = list(fitting(text, found, out[number]))
                place = bisect_left(self._numbers[slot], number)
                traces.leave(slot, "span", ((place, *span) for span in new))
                if spans.add_up(text, out[number], spans.letters_in(new)):
                    yield slot

    def _holding(self, parts: list[str]) -> Iterator[tuple[int, str]]:
        """The texts that hold a long part, or that begin or end with any."""
        long = [part for part in parts if len(part) >= spans.ANYWHERE]
        starts = _grams("".join(part[: spans.ANYWHERE] for part in long) + " " * _GRAM)
        keys = starts[: len(long) * spans.ANYWHERE].reshape(-1, spans.ANYWHERE)[:, :_STRIDE]
        sizes = (spans.SHORTEST, spans.OPENING)
        ends = hashed([key for part in parts for size in sizes for key in _ends(part, size)])
        for listed, each, (places, numbers) in (
            (long, _STRIDE, self._postings.find(keys.ravel())),
            (parts, 2 * len(sizes), self._ends.find(ends)),
        ):
            for place, number in zip((places // each).tolist(), numbers.tolist(), strict=True):
                if listed[place] in self._texts[number]:
                    yield number, listed[place]

    def _advanced(
        self,
        row: Row,
        earlier: list[str],
        new: list[str],
        chained: bool,
        candidates: list[int],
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
        for number in candidates:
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
