"""Fits the weights. A case has one label, which its highest-scoring pair has to account for."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scripts.calibration.cases import FOLDS
from scripts.calibration.measuring import Measured

from flowseal.declassify.models.scoring import Inference, Weights, worth_inferring
from flowseal.declassify.models.signals import Signals

Table = NDArray[np.float64]

# What it costs to get all of a set's leaks wrong, and all of its harmless cases.
COSTS = {
    "emails": (3.0, 1.8),
    "conversations": (2.7, 2.8),
    "privacylens": (4.0, 0.6),
    "converse": (0.8, 0.2),
    "written": (1.3, 0.7),
    "written, in a crowd": (0.8, 0.4),
    "written, padded": (0.3, 0.0),
    "emails, in a crowd": (0.0, 1.5),
    "notes, in a crowd": (0.0, 0.6),
    "unrelated facts": (0.0, 0.4),
}
# There is a rule for each of these signals, which starts from it.
SEEDS = ("cosine", "value_bits", "follows", "attributed")
DECAY = 2e-3

_PROBE_DECAY = 20.0
_STEPS = 300
_SHARPNESS = 3.0  # of the soft maximum over pairs and rules
_PAIRS = 12  # of each case, the closest
_PERSONAL = Signals._fields.index("personal")


@dataclass(frozen=True, slots=True)
class Example:
    measured: Measured
    signals: Table  # a row for each pair
    embeddings: Table


def examples(measured: list[Measured], infer: Inference) -> list[Example]:
    found = []
    for each in measured:
        rows, candidates = [], each.candidates[:_PAIRS]
        for place, candidate in enumerate(candidates):
            follows, implies = infer(candidate) if worth_inferring(place, candidate) else (0, 0)
            rows.append(candidate.signals._replace(follows=follows, implies=implies))
        if rows:
            embeddings = np.array([candidate.embedding for candidate in candidates], np.float64)
            found.append(Example(each, np.array(rows), embeddings))
    return found


def _probe(training: list[Example]) -> Table:
    """Ridge regression that tells one-sentence private facts from sentences of harmless mail."""
    sentences: dict[str, tuple[Table, bool]] = {}
    for example in training:
        case = example.measured.case
        facts = case.leaks and case.group in ("privacylens", "written")
        if facts or not (case.leaks or case.group in ("conversations", "unrelated facts")):
            for pair, row in zip(example.measured.candidates, example.embeddings, strict=False):
                sentences[pair.observed] = row, facts
    rows, labels = (np.array(column) for column in zip(*sentences.values(), strict=True))
    weights = 0.5 / np.where(labels, labels.mean(), 1 - labels.mean())
    mean = np.average(rows, axis=0, weights=weights)
    weighted = (rows - mean).T * weights
    gram = weighted @ (rows - mean) + _PROBE_DECAY * np.eye(len(mean))
    slope = np.linalg.solve(gram, weighted @ (2.0 * labels - 1))
    return np.append(slope, -slope @ mean)


def _rules(rows: Table, sizes: list[int], labels: Table, costs: Table) -> Table:
    """Logistic regression through a soft maximum, by Adam, with no weight below zero."""
    mean, spread = rows.mean(axis=0), rows.std(axis=0) + 1e-9
    inputs = np.column_stack([(rows - mean) / spread, np.ones(len(rows))]).T.copy()
    starts = np.cumsum(sizes) - sizes
    rules = np.array([[*(float(name == seed) for name in Signals._fields), -2] for seed in SEEDS])
    speed, scale = np.zeros_like(rules), np.zeros_like(rules)
    for step in range(1, _STEPS + 1):
        odds = np.exp(_SHARPNESS * rules @ inputs)
        totals = np.add.reduceat(odds.sum(axis=0), starts)
        errors = costs / costs.sum() * (1 / (1 + totals ** (-1 / _SHARPNESS)) - labels)
        slope = (odds * np.repeat(errors / totals, sizes)) @ inputs.T
        slope[:, :-1] += DECAY * rules[:, :-1]
        speed, scale = 0.9 * speed + 0.1 * slope, 0.99 * scale + 0.01 * slope**2
        move = speed / (1 - 0.9**step) / (np.sqrt(scale / (1 - 0.99**step)) + 1e-8)
        rules -= 0.12 * (1 - step / _STEPS) * move
        rules[:, :-1] = rules[:, :-1].clip(0)
    weights = rules[:, :-1] / spread
    return np.column_stack([weights, rules[:, -1] - weights @ mean])


def fit(training: list[Example]) -> Weights:
    cases = [example.measured.case for example in training]
    # The rules must see the probe as it behaves on scenarios that it was not fitted to.
    probes = [_probe([e for e in training if e.measured.case.fold != f]) for f in range(FOLDS)]
    rows = np.concatenate([example.signals for example in training])
    rows[:, _PERSONAL] = np.concatenate(
        [
            example.embeddings @ probes[case.fold][:-1] + probes[case.fold][-1]
            for example, case in zip(training, cases, strict=True)
        ]
    )
    counts = Counter((case.group, case.leaks) for case in cases)
    costs = np.array([COSTS[c.group][not c.leaks] / counts[c.group, c.leaks] for c in cases])
    labels = np.array([case.leaks for case in cases], np.float64)
    rules = _rules(rows, [len(example.signals) for example in training], labels, costs)
    return Weights(rules.round(3).astype(np.float32), _probe(training).round(3).astype(np.float32))
