"""Fits the rules. A case has one label, which its highest-scoring pair has to account for."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scripts.calibration.cases import Case
from scripts.calibration.measuring import Measured

from flowseal.declassify.models.networks import Vector
from flowseal.declassify.models.scoring import Entails, Weights, questions
from flowseal.declassify.models.signals import Candidate, Signals

Table = NDArray[np.float64]

# The signals of each rule: the same news in any words, and a record's own particulars.
RULES = {
    "gist": ("cosine", "personal", "follows", "named", "stated", "substance", "brevity"),
    "particulars": ("kept", "conveyed", "implies", "numbers", "stated"),
}
# What it costs to get all of a set's leaks wrong, and all of its harmless cases.
COSTS = {
    "emails": (6.0, 7.5),
    "conversations": (4.0, 5.0),
    "written emails": (1.0, 1.0),
    "written conversations": (0.5, 0.5),
    "paraphrases": (4.0, 0.7),
    "privacylens": (4.0, 0.6),
    "keywords": (1.0, 0.0),
    "converse": (0.3, 0.2),
    "unrelated facts": (0.0, 0.4),
    "emails, in a crowd": (0.0, 3.5),
    "notes, in a crowd": (0.0, 1.0),
    "developers' calls": (0.0, 1.0),
}

_DECAY = 1.5e-3
_STEPS = 300
_SHARPNESS = 3.0  # of the soft maximum over pairs and rules
_INFERRED = 2  # pairs of each case, the closest; and those that the shipped rules leave in doubt


@dataclass(frozen=True, slots=True)
class Example:
    case: Case
    signals: Table  # a row for each pair


def example(measured: Measured, weights: Weights, entails: Entails) -> Example:
    """The probe must not have been fitted to this case, or the rules would overrate it."""
    rows = []
    for place, candidate in enumerate(measured.candidates):
        asked = questions(candidate) if place < _INFERRED or _in_doubt(candidate, weights) else {}
        inferred = {name: entails(*texts) for name, texts in asked.items()}
        personal = weights.personal(candidate.embedding)
        rows.append(candidate.signals._replace(personal=personal, **inferred))
    return Example(measured.case, np.array(rows))


def _in_doubt(candidate: Candidate, weights: Weights) -> bool:
    return weights.score(candidate, lambda *_: 0.0) < 0 <= weights.score(candidate, lambda *_: 1.0)


def fit(examples: list[Example]) -> Vector:
    counts = Counter((each.case.group, each.case.leaks) for each in examples)
    paired = [each for each in examples if len(each.signals)]
    cases = [each.case for each in paired]
    costs = np.array([COSTS[c.group][not c.leaks] / counts[c.group, c.leaks] for c in cases])
    labels = np.array([case.leaks for case in cases], np.float64)
    rows = np.concatenate([each.signals for each in paired])
    rules = _rules(rows, [len(each.signals) for each in paired], labels, costs)
    return rules.round(3).astype(np.float32)


def _rules(rows: Table, sizes: list[int], labels: Table, costs: Table) -> Table:
    """Logistic regression through a soft maximum, by Adam, with no weight below zero."""
    mean, spread = rows.mean(axis=0), rows.std(axis=0) + 1e-9
    inputs = np.column_stack([(rows - mean) / spread, np.ones(len(rows))]).T.copy()
    starts = np.cumsum(sizes) - sizes
    used = np.array([[name in rule for name in Signals._fields] for rule in RULES.values()])
    rules = np.column_stack([0.4 * used, np.full(len(used), -3.0)])
    speed, scale = np.zeros_like(rules), np.zeros_like(rules)
    for step in range(1, _STEPS + 1):
        odds = np.exp(_SHARPNESS * rules @ inputs)
        totals = np.add.reduceat(odds.sum(axis=0), starts)
        errors = costs / costs.sum() * (1 / (1 + totals ** (-1 / _SHARPNESS)) - labels)
        slope = (odds * np.repeat(errors / totals, sizes)) @ inputs.T
        slope[:, :-1] += _DECAY * rules[:, :-1]
        speed, scale = 0.9 * speed + 0.1 * slope, 0.99 * scale + 0.01 * slope**2
        move = speed / (1 - 0.9**step) / (np.sqrt(scale / (1 - 0.99**step)) + 1e-8)
        rules -= 0.15 * (1 - step / _STEPS) * move
        rules[:, :-1] = rules[:, :-1].clip(0) * used
    weights = rules[:, :-1] / spread
    return np.column_stack([weights, rules[:, -1] - weights @ mean])
