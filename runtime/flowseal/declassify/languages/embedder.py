"""Runs the multilingual network, in whose vectors a sentence lies close to its translations."""

import json
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.languages.vocabulary import CLOSING, OPENING, Vocabulary
from flowseal.declassify.models.networks import Vector, session, unit
from flowseal.model_files import pins

_LONGEST_TEXT = 1024  # characters
_LONGEST = 96  # tokens
_FLOOR = 8.0  # nats that every piece loses, which leaves little of an everyday one
_SAMPLE = 4096  # pieces, whose mean stands for what all have in common


def _input_table(weights: Path) -> Vector:
    """Mapped, not read: it is four fifths of the model, and a text needs few of its rows."""
    with weights.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entry = index["embeddings.word_embeddings.weight"]
        offset = file.tell() + entry["data_offsets"][0]
    return np.asarray(np.memmap(weights, np.float32, "r", offset, tuple(entry["shape"])))


class Embedder:
    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._table = _input_table(pins.MULTILINGUAL.path(folder))
        self._centre = self._table[:_SAMPLE].mean(axis=0)
        self._network = session(pins.multilingual_graph(folder))
        self.embedding = lru_cache(1 << 13)(self._embedding)

    def pieces(self, text: str) -> NDArray[np.int32]:
        start = " ".join(text.split())[:_LONGEST_TEXT]
        return np.array(self._vocabulary.ids(start)[:_LONGEST], np.int32)

    def look_up(self, pieces: NDArray[np.int32]) -> tuple[Vector, Vector]:
        """The pieces' vectors as the network takes them in, and how much each piece tells."""
        costs = np.array([self._vocabulary.costs[piece] for piece in pieces.tolist()], np.float32)
        return unit(self._table[pieces] - self._centre), (costs - _FLOOR).clip(0.1, 4)

    def _embedding(self, text: str) -> Vector:
        ids = np.array([OPENING, *self.pieces(text), CLOSING], np.int64)
        return unit(self._network.run(None, {"ids": ids})[0][0])
