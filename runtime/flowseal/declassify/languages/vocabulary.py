"""The word pieces of a hundred languages, and how surprising each is.

This is the multilingual model's unigram tokenizer. The `tokenizers` library takes a second and
350 MiB to load it, and does not tell what a word costs.
"""

import math
import threading
import unicodedata
from functools import lru_cache
from itertools import islice
from pathlib import Path

from flowseal.model_files import pins

START = "▁"  # of a word
OPENING, CLOSING, _UNKNOWN = 0, 2, 3  # the model's own marks

_LONGEST_PIECE = 16
_UNKNOWN_COST = 30.0  # nats
_COMMON = 12_000  # pieces; the file lists the commonest first


class Vocabulary:
    """Only the commonest words are read until a word has to be cut."""

    def __init__(self, folder: Path) -> None:
        self._path = pins.multilingual_pieces(folder)
        self._ids: dict[str, int] = {}
        self._loading = threading.Lock()
        self.costs: list[float] = []  # by id, once a word has been cut
        self.cut = lru_cache(1 << 15)(self._cut)
        with self._path.open(encoding="utf-8", newline="\n") as file:
            listed = [line.rpartition(" ") for line in islice(file, _COMMON)]
        # The bits of each word that is a piece by itself.
        self.common = {p[1:]: float(cost) / math.log(2) for p, _, cost in listed if p[0] == START}

    def ids(self, text: str) -> list[int]:
        words = unicodedata.normalize("NFKC", text).split()
        return [piece for word in words for piece in self.cut(START + word)[1]]

    def _load(self) -> None:
        with self._loading, self._path.open(encoding="utf-8", newline="\n") as file:
            if not self.costs:
                costs = []
                for number, line in enumerate(file):
                    piece, _, cost = line.rpartition(" ")
                    costs.append(float(cost))
                    if costs[-1]:  # a mark costs nothing, and "</s>" in a text is only text
                        self._ids[piece] = number
                self.costs = costs

    def _cut(self, word: str) -> tuple[float, tuple[int, ...]]:
        """The cheapest way to spell a word in pieces: its cost in nats, and their ids."""
        if not self.costs:
            self._load()
        known, costs = self._ids.get, self.costs
        best = [(0.0, 0, _UNKNOWN)]  # for each prefix: its cost, and its last piece's start and id
        for end in range(1, len(word) + 1):
            way = (best[-1][0] + _UNKNOWN_COST, end - 1, _UNKNOWN)
            for start in range(max(0, end - _LONGEST_PIECE), end):
                if (piece := known(word[start:end])) and best[start][0] + costs[piece] < way[0]:
                    way = (best[start][0] + costs[piece], start, piece)
            best.append(way)
        pieces, end = [], len(word)
        while end:
            _, end, piece = best[end]
            pieces.append(piece)
        return best[-1][0], tuple(reversed(pieces))
