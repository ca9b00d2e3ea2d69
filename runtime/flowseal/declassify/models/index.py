"""Finds the record sentences whose words are nearest in meaning to those of observed sentences."""

import threading
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.models.networks import Vector
from flowseal.declassify.products import Pages
from flowseal.flow import RecordId

Numbers = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Selection:
    """The places of some records' sentences, in order of place."""

    places: Numbers
    sentences: Numbers  # the sentence at each of them
    distinct: Numbers


class SentenceIndex:
    """A sentence has one number, however many places in records it stands in. Only ever grows."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.records: list[RecordId] = []  # by place
        self._numbers: dict[str, int] = {}
        self._sketches = Pages()
        self._slots: dict[RecordId, int] = {}
        self._places = np.zeros((1024, 2), np.int32)  # a record's slot, and a sentence
        self._last: tuple[int, Set[RecordId], Selection] | None = None
        self._writing = threading.Lock()

    def number(self, sentence: str) -> int | None:
        return self._numbers.get(sentence)

    def add(self, record: RecordId, sentences: Sequence[str], sketches: dict[str, Vector]) -> None:
        """`sketches` must have each sentence that has no number yet."""
        with self._writing:
            new = [sentence for sentence in sketches if sentence not in self._numbers]
            self._sketches.extend(np.array([sketches[sentence] for sentence in new], np.float32))
            for sentence in new:
                self.texts.append(sentence)
                self._numbers[sentence] = len(self.texts) - 1
            start, end = len(self.records), len(self.records) + len(sentences)
            if end > len(self._places):
                self._places = np.resize(self._places, (2 * end, 2))
            self._places[start:end, 0] = self._slots.setdefault(record, len(self._slots))
            self._places[start:end, 1] = [self._numbers[sentence] for sentence in sentences]
            self.records += [record] * len(sentences)

    def select(self, records: Set[RecordId]) -> Selection:
        # A session asks about the same records call after call.
        last = self._last
        if last and last[0] == len(self.records) and (last[1] is records or last[1] == records):
            return last[2]
        with self._writing:
            table, asked = self._places[: len(self.records)], np.zeros(len(self._slots), np.bool_)
            asked[[self._slots[record] for record in records if record in self._slots]] = True
        places = np.flatnonzero(asked[table[:, 0]])
        sentences = table[places, 1].astype(np.intp)
        selection = Selection(places, sentences, np.flatnonzero(np.bincount(sentences)))
        self._last = len(table), frozenset(records), selection
        return selection

    def holders(self, selection: Selection, sentences: Sequence[int]) -> set[RecordId]:
        places = selection.places[np.isin(selection.sentences, sentences)]
        return {self.records[place] for place in places.tolist()}

    def similarities(
        self, selection: Selection, sketches: Vector
    ) -> Iterator[tuple[Numbers, Vector]]:
        """Some sentences at a time, with a row of cosines for each of the given sketches."""
        return self._sketches.cosines(sketches, selection.distinct)
