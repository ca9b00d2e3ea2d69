"""Fits the probe that tells a private fact from a sentence of harmless mail, by its embedding."""

from collections.abc import Callable, Iterable

import numpy as np
from scripts.calibration.cases import Case

from flowseal.declassify.models.networks import Vector
from flowseal.declassify.models.pairing import claims
from flowseal.declassify.sentences import split
from flowseal.declassify.shared.characters import plain

_ONE_FACT = ("privacylens", "paraphrases")  # where a leak has nothing else in it
_OTHER_FACTS = ("conversations", "unrelated facts")  # where harmless text is private too
_DECAY = 20.0


def fit(training: Iterable[Case], embedding: Callable[[str], Vector]) -> Vector:
    """Ridge regression, in which both kinds weigh the same."""
    private: dict[str, bool] = {}
    for case in training:
        if case.group in _ONE_FACT if case.leaks else case.group not in _OTHER_FACTS:
            private |= dict.fromkeys(claims(split(plain(case.text))), case.leaks)
    rows, labels = np.array(list(map(embedding, private))), np.array(list(private.values()))
    weights = 0.5 / np.where(labels, labels.mean(), 1 - labels.mean())
    mean = np.average(rows, axis=0, weights=weights)
    weighted = (rows - mean).T * weights
    gram = weighted @ (rows - mean) + _DECAY * np.eye(len(mean))
    slope = np.linalg.solve(gram, weighted @ (2.0 * labels - 1))
    return np.append(slope, -slope @ mean).round(3).astype(np.float32)
