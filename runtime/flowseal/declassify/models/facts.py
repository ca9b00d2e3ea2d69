"""Keeps the records' sentences, each with its neighbours, since a score depends on both."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from flowseal.declassify.models.index import SentenceIndex
from flowseal.declassify.models.lexicon import Lexicon, is_statement, rare_stems, value_of
from flowseal.flow import RecordId

_REACH = 4  # sentences on either side
_BATCH = 1024  # sentences sketched at once
# What `stated` and `brevity` are worth to pairing, in cosines of sketches.
_STATED, _BRIEF = 0.1, 0.18


def amount(bits: float) -> float:
    return math.log1p(bits / 5)


@dataclass(frozen=True, slots=True)
class Fact:
    sentences: Sequence[str]  # of its record
    position: int

    @property
    def text(self) -> str:
        return self.sentences[self.position]

    @property
    def passage(self) -> Sequence[str]:
        return self.sentences[max(0, self.position - _REACH) : self.position + _REACH + 1]

    def passage_stems(self) -> Mapping[str, float]:
        found: dict[str, float] = {}
        for sentence in self.passage:
            found.update(rare_stems(sentence))
        return found

    def key(self) -> str:
        spelled = "\n".join((self.text, *self.passage))
        return blake2b(spelled.encode(errors="replace"), digest_size=16).hexdigest()


class Facts:
    """Numbered as in `index`. Only ever grows."""

    def __init__(self, lexicon: Lexicon) -> None:
        self.index = SentenceIndex()
        self.leanings = np.zeros(_BATCH, np.float32)  # how readily each is paired
        self._facts: list[Fact] = []
        self._lexicon = lexicon
        self._writing = threading.Lock()

    def __getitem__(self, number: int) -> Fact:
        return self._facts[number]

    def add(self, record: RecordId, sentences: Sequence[str]) -> None:
        for start in range(0, len(sentences), _BATCH):
            positions = range(start, min(len(sentences), start + _BATCH))
            facts = {fact.key(): fact for fact in (Fact(sentences, at) for at in positions)}
            with self._writing:
                new = {key: fact for key, fact in facts.items() if self.index.number(key) is None}
                sketches = {key: self._lexicon.sketch(fact.text) for key, fact in new.items()}
                first, end = len(self._facts), len(self._facts) + len(new)
                if end > len(self.leanings):
                    self.leanings = np.resize(self.leanings, 2 * end)
                self.leanings[first:end] = list(map(_leaning, new.values()))
                self._facts += new.values()
                self.index.add(record, list(facts), sketches)


def _leaning(fact: Fact) -> float:
    said = sum(fact.passage_stems().values())
    return _STATED * is_statement(value_of(fact.text)) - _BRIEF * amount(said)
