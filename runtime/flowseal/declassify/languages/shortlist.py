"""Finds the sentences whose word pieces mean most nearly what a passage's do, in any language.

The model gives a piece and its translation similar vectors even before its first layer. So each
piece is paired with its best match on the other side, and no network runs.
"""

import threading
from array import array
from collections.abc import Set
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.languages.embedder import Embedder
from flowseal.declassify.postings import spans
from flowseal.declassify.products import Pages
from flowseal.flow import RecordId

_UNRELATED, _SYNONYM = 0.12, 0.45  # cosines of pieces
_SOFTENING = 8.0  # added to a sentence's weight, so that a few pieces are no large share
_SECOND_LOOK = 256  # sentences
_BATCH = 1024  # pieces looked up at once

Numbers = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Selection:
    """Some records' sentences, with their pieces in one row."""

    records: frozenset[RecordId]
    places: NDArray[np.int64]  # a record and a sentence's number, for each that it has
    sentences: Numbers
    vectors: Numbers  # the numbers of the distinct pieces' vectors
    weights: NDArray[np.float32]  # for each of those
    row: Numbers  # indexes into those two
    starts: Numbers  # of each sentence in the row
    lengths: Numbers
    totals: NDArray[np.float32]  # each sentence's weight


class Shelf:
    """Records' sentences, which are cut into pieces only when their record is first asked about."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._records: set[RecordId] = set()
        self._waiting: dict[RecordId, list[str]] = {}
        self._texts: list[str] = []
        self._numbers: dict[str, int] = {}
        self._places = array("q")
        self._known: dict[int, int] = {}  # the number of each piece's vector
        self._vectors, self._weights = Pages(), array("f")
        self._row, self._bounds = array("i"), array("q", [0])
        self._last: Selection | None = None
        self._adding, self._cutting = threading.Lock(), threading.Lock()

    def add(self, record: RecordId, sentences: list[str]) -> None:
        if sentences:
            with self._adding:
                self._waiting.setdefault(record, []).extend(sentences)
                self._records.add(record)

    def has_any(self, records: Set[RecordId]) -> bool:
        return not self._records.isdisjoint(records)

    def holders(self, selection: Selection, sentence: str) -> list[RecordId]:
        records, sentences = selection.places.T
        return list(
            map(RecordId, np.unique(records[sentences == self._numbers[sentence]]).tolist())
        )

    def select(self, records: Set[RecordId]) -> Selection:
        """The records must have been added in full, and one must have a sentence."""
        held = frozenset(self._records.intersection(records))
        # A session asks about the same records call after call.
        if (last := self._last) and last.records == held:
            return last
        for record in sorted(held.intersection(self._waiting.copy())):
            with self._cutting:
                if sentences := self._waiting.get(record):
                    self._take_in(record, sentences)
                    del self._waiting[record]
        with self._cutting:
            places = np.array(self._places, np.int64).reshape(-1, 2)
            row, bounds, weights = map(np.array, (self._row, self._bounds, self._weights))
        places = places[np.isin(places[:, 0], list(held))]
        numbers = np.flatnonzero(np.bincount(places[:, 1]))
        lengths = np.diff(bounds)[numbers]
        row = row[spans(bounds[numbers], lengths)]
        used = np.bincount(row) > 0
        starts, vectors = np.cumsum(lengths) - lengths, np.flatnonzero(used)
        totals = np.add.reduceat(weights[row], starts) + np.float32(_SOFTENING)
        row = (np.cumsum(used) - 1)[row]
        self._last = selection = Selection(
            held, places, numbers, vectors, weights[vectors], row, starts, lengths, totals
        )
        return selection

    def alike(self, selection: Selection, passage: str, least: float, most: int) -> list[str]:
        """The likest first. Likeness is the mean share of each side that the other matches."""
        vectors, weights = self._embedder.look_up(self._embedder.pieces(passage))
        blocks = self._vectors.cosines(vectors, selection.vectors)
        cosines = np.concatenate([block for _, block in blocks], axis=1)
        matches = ((cosines - _UNRELATED) / (_SYNONYM - _UNRELATED)).clip(0, 1)
        matched = matches.max(axis=0) * selection.weights
        theirs = np.add.reduceat(matched[selection.row], selection.starts) / selection.totals
        chosen = np.argpartition(-theirs, min(_SECOND_LOOK, len(theirs) - 1))[:_SECOND_LOOK]
        lengths = selection.lengths[chosen]
        pieces = matches[:, selection.row[spans(selection.starts[chosen], lengths)]]
        ours = weights @ np.maximum.reduceat(pieces, np.cumsum(lengths) - lengths, axis=1)
        likeness = np.sqrt(ours / weights.sum() * theirs[chosen])
        order = np.argsort(-likeness)[: min(most, int(np.count_nonzero(likeness >= least)))]
        return [self._texts[number] for number in selection.sentences[chosen[order]].tolist()]

    def _take_in(self, record: RecordId, sentences: list[str]) -> None:
        cut = {
            text: self._embedder.pieces(text).tolist()
            for text in sentences
            if text not in self._numbers
        }
        new = sorted(
            {piece for pieces in cut.values() for piece in pieces if piece not in self._known}
        )
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            vectors, weights = self._embedder.look_up(np.array(batch, np.int32))
            self._known.update(zip(batch, count(self._vectors.count)))
            self._vectors.extend(vectors)
            self._weights.extend(weights.tolist())
        for text, pieces in cut.items():
            self._numbers[text] = len(self._texts)
            self._texts.append(text)
            self._row.extend(map(self._known.__getitem__, pieces))
            self._bounds.append(len(self._row))
        for text in sentences:
            self._places.extend((record, self._numbers[text]))
