"""The word pieces of a hundred languages, and how surprising each is.

This is the multilingual model's unigram tokenizer. The `tokenizers` library takes a second and
350 MiB to load it, and does not tell what a word costs.
"""

import math
import threading
import unicodedata
from array import array
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.postings import Keys, Numbers
from flowseal.model_files import pins

START = "▁"  # of a word
OPENING, CLOSING, _UNKNOWN = 0, 2, 3  # the model's own marks

_LONGEST_PIECE = 16
_LONGEST_WORD = 65  # characters that are cut at once
_UNKNOWN_COST = 30.0  # nats
_COMMON = 12_000  # pieces; the file lists the commonest first


@dataclass(frozen=True, slots=True)
class _Pieces:
    """A quarter of a million of them, in a tenth of the memory that a dictionary takes."""

    keys: Keys  # sorted
    ids: Numbers  # for each key
    costs: NDArray[np.float32]  # by id


@lru_cache(_LONGEST_WORD)
def _parts(length: int) -> tuple[slice, ...]:
    """Every part of a word that could be a piece, in order of where it ends."""
    ends = range(1, length + 1)
    return tuple(slice(at, end) for end in ends for at in range(max(0, end - _LONGEST_PIECE), end))


class Vocabulary:
    """Only the commonest words are read until a word has to be cut."""

    def __init__(self, folder: Path) -> None:
        self._path = pins.multilingual_pieces(folder)
        self._pieces: _Pieces | None = None
        self._loading = threading.Lock()
        self.cut = lru_cache(1 << 14)(self._cut)
        with self._path.open(encoding="utf-8", newline="\n") as file:
            listed = [line.rpartition(" ") for line in islice(file, _COMMON)]
        # The bits of each word that is a piece by itself.
        self.common = {p[1:]: float(cost) / math.log(2) for p, _, cost in listed if p[0] == START}

    def ids(self, text: str) -> list[int]:
        words = unicodedata.normalize("NFKC", text).split()
        marked = (START + word for word in words)
        parts = (
            w[at : at + _LONGEST_WORD] for w in marked for at in range(0, len(w), _LONGEST_WORD)
        )
        return [piece for part in parts for piece in self.cut(part)[1]]

    def costs(self, ids: Numbers) -> NDArray[np.float32]:
        return self._loaded().costs[ids]

    def _loaded(self) -> _Pieces:
        with self._loading:
            if self._pieces is None:
                hashes, listed = array("q"), array("f")
                with self._path.open(encoding="utf-8", newline="\n") as file:
                    for line in file:
                        piece, _, cost = line.rpartition(" ")
                        hashes.append(hash(piece.encode()))
                        listed.append(float(cost))
                keys, costs = np.array(hashes, np.int64), np.array(listed, np.float32)
                ids = np.argsort(keys).astype(np.int32)
                ids = ids[costs[ids] > 0]  # a mark costs nothing, and "</s>" in a text is only text
                self._pieces = _Pieces(keys[ids], ids, costs)
            return self._pieces

    def _cut(self, word: str) -> tuple[float, tuple[int, ...]]:
        """The cheapest way to spell a word in pieces: its cost in nats, and their ids."""
        known, parts = self._loaded(), _parts(len(word))
        # As strings, "on" and "湯" have one hash.
        spelled = (word[part].encode(errors="surrogatepass") for part in parts)
        keys = np.fromiter(map(hash, spelled), np.int64, len(parts))
        places = known.keys.searchsorted(keys)
        found = np.flatnonzero(known.keys.take(places, mode="clip") == keys)
        ids = known.ids[places[found]]
        ending: list[list[tuple[float, int, int]]] = [[] for _ in word]
        for number, piece, cost in zip(
            found.tolist(), ids.tolist(), known.costs[ids].tolist(), strict=True
        ):
            ending[parts[number].stop - 1].append((cost, parts[number].start, piece))
        best = [(0.0, 0, _UNKNOWN)]  # for each prefix: its cost, and its last piece's start and id
        for last, ways in enumerate(ending):
            way = (best[last][0] + _UNKNOWN_COST, last, _UNKNOWN)
            for cost, start, piece in ways:
                if best[start][0] + cost < way[0]:
                    way = (best[start][0] + cost, start, piece)
            best.append(way)
        pieces, end = [], len(word)
        while end:
            _, end, piece = best[end]
            pieces.append(piece)
        return best[-1][0], tuple(reversed(pieces))
