"""Turns a pair's signals into a score: zero or more is a match."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from flowseal.declassify.models.networks import Vector
from flowseal.declassify.models.signals import Candidate, Signals

MOST_INFERRED = 16  # pairs in one check

_ALWAYS_INFERRED = 3
_UNRELATED = 0.2  # a cosine under which NLI gives noise
_CLOSE = 0.8

# Gives `follows` and then `implies`, each when it is asked for.
Inference = Callable[[Candidate], Iterator[float]]


@dataclass(frozen=True, slots=True)
class Weights:
    """A few linear rules, of which the highest counts. Written by scripts/calibrate.py."""

    rules: Vector  # a row each: a weight for every signal, then the constant
    personal: Vector  # the same for an embedding

    @classmethod
    def shipped(cls) -> Self:
        saved = json.loads(files(__package__).joinpath("weights.json").read_bytes())
        rules = [[rule[name] for name in (*Signals._fields, "constant")] for rule in saved["rules"]]
        return cls(np.array(rules, np.float32), np.array(saved["personal"], np.float32))

    def score(self, candidate: Candidate, follows: float, implies: float) -> float:
        personal = float(self.personal[:-1] @ candidate.embedding + self.personal[-1])
        signals = candidate.signals._replace(personal=personal, follows=follows, implies=implies)
        return float((self.rules @ (*signals, 1.0)).max())


def worth_inferring(place: int, candidate: Candidate) -> bool:
    close = place < _ALWAYS_INFERRED or candidate.closeness >= _CLOSE
    return close and candidate.signals.cosine >= _UNRELATED


def scores(candidates: Sequence[Candidate], weights: Weights, infer: Inference) -> Iterator[float]:
    """For candidates with the closest first. NLI runs only where it could decide."""
    budget = MOST_INFERRED
    for place, candidate in enumerate(candidates):
        least, most = weights.score(candidate, 0.0, 0.0), weights.score(candidate, 1.0, 1.0)
        if not (least < 0 <= most and worth_inferring(place, candidate)):
            yield least
        elif budget:
            budget -= 1
            answers = infer(candidate)
            follows = next(answers)
            least, most = (weights.score(candidate, follows, implies) for implies in (0.0, 1.0))
            yield weights.score(candidate, follows, next(answers)) if least < 0 <= most else least
        else:
            # Taken to follow, or else near misses could use up the budget and hide a leak.
            yield weights.score(candidate, 1.0, 0.0)
