"""Runs the multilingual network, in whose vectors a sentence lies close to its translations."""

import json
import threading
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession

from flowseal.declassify.languages.vocabulary import CLOSING, OPENING, Vocabulary
from flowseal.declassify.models.networks import Vector, session, unit
from flowseal.model_files import pins

_LONGEST_TEXT = 1024  # characters
_LONGEST = 96  # tokens
_FLOOR = 8.0  # nats that every piece loses, which leaves little of an everyday one
_SAMPLE = 4096  # pieces, whose mean stands for what all have in common


class Embedder:
    """The network is loaded for the first embedding. Pieces and their vectors need none."""

    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        self._folder, self._vocabulary = folder, vocabulary
        self._network: InferenceSession | None = None
        self._loading = threading.Lock()
        self.embedding = lru_cache(1 << 13)(self._embedding)
        self._weights = pins.MULTILINGUAL.path(folder)
        with self._weights.open("rb") as file:
            index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            entry = index["embeddings.word_embeddings.weight"]
            self._offset, self._width = file.tell() + entry["data_offsets"][0], entry["shape"][1]

    @cached_property
    def _centre(self) -> Vector:
        return np.asarray(self._rows(np.arange(_SAMPLE, dtype=np.int32)).mean(axis=0))

    def pieces(self, text: str) -> NDArray[np.int32]:
        start = " ".join(text.split())[:_LONGEST_TEXT]
        return np.array(self._vocabulary.ids(start)[:_LONGEST], np.int32)

    def look_up(self, pieces: NDArray[np.int32]) -> tuple[Vector, Vector]:
        """The pieces' vectors as the network takes them in, and how much each piece tells."""
        weights = (self._vocabulary.costs(pieces) - np.float32(_FLOOR)).clip(0.1, 4)
        return unit(self._rows(pieces) - self._centre), weights

    def _rows(self, pieces: NDArray[np.int32]) -> Vector:
        """Read one by one: the table is most of the model, and a map would bring in neighbours."""
        rows = np.empty((len(pieces), self._width), np.float32)
        with self._weights.open("rb", buffering=0) as file:
            for row, piece in zip(rows, pieces.tolist(), strict=True):
                file.seek(self._offset + piece * row.nbytes)
                if file.readinto(row) != row.nbytes:
                    raise EOFError
        return rows

    def _embedding(self, text: str) -> Vector:
        with self._loading:
            self._network = self._network or session(pins.multilingual_graph(self._folder))
        ids = np.array([OPENING, *self.pieces(text), CLOSING], np.int64)
        return unit(self._network.run(None, {"ids": ids})[0][0])
