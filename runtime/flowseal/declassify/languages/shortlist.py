"""Finds the sentences whose word pieces mean most nearly what a passage's do, in any language.

The model gives a piece and its translation similar vectors even before its first layer. So each
piece is paired with its best match on the other side, and no network runs.
"""

from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.languages.embedder import Embedder
from flowseal.flow import RecordId

_UNRELATED, _SYNONYM = 0.15, 0.5  # cosines of pieces
_SECOND_LOOK = 128  # sentences


class Selection:
    """Some sentences, of which there must be at least one, with their pieces in one row."""

    def __init__(self, sentences: dict[str, NDArray[np.int32]], embedder: Embedder) -> None:
        self._texts, self._embedder = list(sentences), embedder
        distinct, self._row = np.unique(np.concatenate([*sentences.values()]), return_inverse=True)
        self._vectors, self._weights = embedder.look_up(distinct)
        self._bounds = np.cumsum([0, *map(len, sentences.values())])
        self._totals = np.add.reduceat(self._weights[self._row], self._bounds[:-1])

    def alike(self, passage: str, least: float, count: int) -> list[str]:
        """The likest first. Likeness is the mean share of each side that the other matches."""
        vectors, weights = self._embedder.look_up(self._embedder.pieces(passage))
        matches = ((self._vectors @ vectors.T - _UNRELATED) / (_SYNONYM - _UNRELATED)).clip(0, 1)
        matched = matches.max(axis=1) * self._weights
        theirs = np.add.reduceat(matched[self._row], self._bounds[:-1]) / self._totals
        likeness = {}
        for number in np.argsort(-theirs * np.sqrt(self._totals))[:_SECOND_LOOK].tolist():
            pieces = self._row[self._bounds[number] : self._bounds[number + 1]]
            ours = matches[pieces].max(axis=0) @ weights / weights.sum()
            if (mean := float(ours * theirs[number]) ** 0.5) >= least:
                likeness[self._texts[number]] = mean
        return sorted(likeness, key=lambda text: -likeness[text])[:count]


class Shelf:
    """Records' sentences, which are cut into pieces only when their record is asked about."""

    def __init__(self) -> None:
        self._sentences: dict[RecordId, list[str]] = {}
        self._pieces: dict[str, NDArray[np.int32]] = {}
        self._last: tuple[frozenset[RecordId], Selection] | None = None

    def add(self, record: RecordId, sentences: list[str]) -> None:
        if sentences:
            self._sentences.setdefault(record, []).extend(sentences)

    def has_any(self, records: Set[RecordId]) -> bool:
        return not self._sentences.keys().isdisjoint(records)

    def holders(self, sentence: str, records: Set[RecordId]) -> list[RecordId]:
        return [record for record in records if sentence in self._sentences.get(record, ())]

    def select(self, records: Set[RecordId], embedder: Embedder) -> Selection:
        held = frozenset(filter(self._sentences.__contains__, records))
        # A session asks about the same records call after call.
        if (last := self._last) and last[0] == held:
            return last[1]
        texts = dict.fromkeys(text for record in sorted(held) for text in self._sentences[record])
        for text in texts:
            if text not in self._pieces:
                self._pieces[text] = embedder.pieces(text)
        selection = Selection({text: self._pieces[text] for text in texts}, embedder)
        self._last = held, selection
        return selection
