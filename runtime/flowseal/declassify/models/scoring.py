"""Turns a pair's signals into a score: zero or more is a match."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import numpy as np

from flowseal.declassify.models.lexicon import is_statement
from flowseal.declassify.models.networks import Vector
from flowseal.declassify.models.pairing import MOST_PERSONAL
from flowseal.declassify.models.signals import Candidate, Signals

# Under these NLI gives noise, as it does when the claim is a heading.
_LEAST_COSINE, _LEAST_KEPT = 0.3, 0.35
_DOUBT = 2.5  # how far short of a match a rule may fall, for NLI to make up

# Whether the first text entails the second, from 0 to 1.
Entails = Callable[[str, str], float]


@dataclass(frozen=True, slots=True)
class Weights:
    """Linear rules, of which the highest counts. Written by scripts/calibrate.py."""

    rules: Vector  # a row each: a weight for every signal, then the constant
    probe: Vector  # the same for an embedding, which gives `personal`

    @classmethod
    def shipped(cls) -> Self:
        saved = json.loads(files(__package__).joinpath("weights.json").read_bytes())
        names = (*Signals._fields, "constant")
        rules = [[rule.get(name, 0.0) for name in names] for rule in saved["rules"].values()]
        return cls(np.array(rules, np.float32), np.array(saved["personal"], np.float32))

    def personal(self, embedding: Vector) -> float:
        return min(MOST_PERSONAL, float(self.probe[:-1] @ embedding + self.probe[-1]))

    def score(self, candidate: Candidate, entails: Entails) -> float:
        """Asks `entails` only where a rule is in doubt, and its answer could decide."""
        signals = candidate.signals._replace(personal=self.personal(candidate.embedding))
        scores = self.rules @ (*signals, 1.0)
        for name, texts in questions(candidate).items():
            worth = self.rules[:, Signals._fields.index(name)] * (scores >= -_DOUBT)
            if scores.max() < 0 <= (scores + worth).max():
                scores += worth * entails(*texts)
        return float(scores.max())


def questions(candidate: Candidate) -> dict[str, tuple[str, str]]:
    """The premise and the claim for each signal that is worth inferring. No rule has both."""
    found = {}
    if candidate.signals.cosine >= _LEAST_COSINE and is_statement(candidate.observed):
        found["follows"] = candidate.recorded, candidate.observed
    if candidate.signals.kept >= _LEAST_KEPT:
        found["implies"] = candidate.observed, candidate.recorded
    return found
