"""Fits the model stage's weights, and prints figures cross-validated by scenario.

DATA holds checker/, privacylens/ and converse/, as docs/figures.md describes.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scripts.calibration import cases, fitting
from scripts.calibration.measuring import Measured, Recorder, measure

from flowseal.declassify.models import scoring
from flowseal.declassify.models.scoring import Inference, Weights
from flowseal.declassify.models.signals import Signals

WEIGHTS = Path(scoring.__file__).with_name("weights.json")


def score(measured: Measured, weights: Weights, infer: Inference) -> float:
    if measured.settled:
        return math.inf
    return max(scoring.scores(measured.candidates, weights, infer), default=-math.inf)


def report(title: str, measured: list[Measured], blocked: NDArray[np.bool_]) -> None:
    print(title)
    groups = np.array([each.case.group for each in measured])
    leaks = np.array([each.case.leaks for each in measured])
    for group in fitting.COSTS:
        parts = {"caught": blocked[(groups == group) & leaks]}
        parts["falsely blocked"] = blocked[(groups == group) & ~leaks]
        shares = (f"{p.mean():.1%} of {len(p)} {name}" for name, p in parts.items() if len(p))
        print(f"  {group}: {', '.join(shares)}")


def curve(measured: list[Measured], fitted: list[Weights], infer: Inference) -> None:
    print("emails, cross-validated, at other thresholds")
    emails = [each for each in measured if each.case.group == "emails"]
    leaks = np.array([each.case.leaks for each in emails])
    for threshold in (2.0, 1.0, 0.5, 0.0, -0.5, -1.0, -2.0):
        shift = np.array([0.0] * len(Signals._fields) + [threshold], np.float32)
        moved = [Weights(weights.rules - shift, weights.personal) for weights in fitted]
        blocked = np.array([score(each, moved[each.case.fold], infer) >= 0 for each in emails])
        caught, wrong = blocked[leaks].mean(), blocked[~leaks].mean()
        print(f"  {threshold:+.1f}: {caught:.1%} caught, {wrong:.1%} falsely blocked")


def write(weights: Weights) -> None:
    names = (*Signals._fields, "constant")
    rules = [dict(zip(names, row, strict=True)) for row in weights.rules.astype(float).round(3)]
    personal = weights.personal.astype(float).round(3).tolist()
    text = f'{{\n"rules": {json.dumps(rules, indent=2)},\n"personal": {json.dumps(personal)}\n}}\n'
    WEIGHTS.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, help="the folder of downloaded and built models")
    parser.add_argument("--cache", type=Path, help="a file of your own that keeps model outputs")
    parser.add_argument("--write", action="store_true", help="replace the package's weights")
    options = parser.parse_args()

    stage = Recorder(options.models, options.cache)
    measured = measure(cases.load(options.data), stage)
    examples = fitting.examples(measured, stage.infer)
    stage.save()
    report("without the models", measured, np.array([each.overlap for each in measured]))
    fitted = [
        fitting.fit([example for example in examples if example.measured.case.fold != held])
        for held in range(cases.FOLDS)
    ]
    scores = np.array([score(each, fitted[each.case.fold], stage.infer) for each in measured])
    report("cross-validated", measured, scores >= 0)
    curve(measured, fitted, stage.infer)
    weights = fitting.fit(examples)
    scores = np.array([score(each, weights, stage.infer) for each in measured])
    report("fitted to all cases, and tested on the same", measured, scores >= 0)
    stage.save()
    if options.write:
        write(weights)


if __name__ == "__main__":
    main()
