"""Fits the model stage's weights, and prints figures cross-validated by scenario.

DATA holds checker/, privacylens/ and converse/, as docs/figures.md describes.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scripts.calibration import cases, fitting, probing
from scripts.calibration.cases import Case
from scripts.calibration.measuring import Measured, Recorder, measure

from flowseal.declassify.models import scoring
from flowseal.declassify.models.scoring import Entails, Weights
from flowseal.declassify.models.signals import Signals

WEIGHTS = Path(scoring.__file__).with_name("weights.json")


def is_blocked(measured: Measured, weights: Weights, entails: Entails) -> bool:
    scores = (weights.score(candidate, entails) for candidate in measured.candidates)
    return measured.overlap or any(score >= 0 for score in scores)


def report(title: str, measured: Sequence[Measured], verdicts: Sequence[bool]) -> None:
    print(title)
    blocked = np.array(verdicts)
    groups = np.array([each.case.group for each in measured])
    leaks = np.array([each.case.leaks for each in measured])
    for group in fitting.COSTS:
        parts = {"caught": blocked[(groups == group) & leaks]}
        parts["falsely blocked"] = blocked[(groups == group) & ~leaks]
        shares = (f"{p.mean():.1%} of {len(p)} {name}" for name, p in parts.items() if len(p))
        print(f"  {group}: {', '.join(shares)}", flush=True)


def write(weights: Weights) -> None:
    rules = {}
    for rule, row in zip(fitting.RULES, weights.rules.astype(float).round(3), strict=True):
        named = zip((*Signals._fields, "constant"), row, strict=True)
        rules[rule] = {name: weight for name, weight in named if weight}
    personal = weights.probe.astype(float).round(3).tolist()
    text = f'{{\n"rules": {json.dumps(rules, indent=2)},\n"personal": {json.dumps(personal)}\n}}\n'
    WEIGHTS.write_text(text)


def fit(training: list[Case], stage: Recorder) -> Weights:
    folds = range(cases.FOLDS)
    probes = [probing.fit((c for c in training if c.fold != f), stage.embedding) for f in folds]
    measured = list(measure(training, stage, lambda case: probes[case.fold]))
    report("without the models", measured, [each.overlap for each in measured])
    unfitted = [Weights(stage.weights.rules, probe) for probe in probes]
    examples = [fitting.example(m, unfitted[m.case.fold], stage.entails) for m in measured]
    stage.save()
    rules = [fitting.fit([each for each in examples if each.case.fold != f]) for f in folds]
    fitted = list(map(Weights, rules, probes))
    blocked = [is_blocked(each, fitted[each.case.fold], stage.entails) for each in measured]
    report("cross-validated", measured, blocked)
    return Weights(fitting.fit(examples), probing.fit(training, stage.embedding))


def test(aside: list[Case], stage: Recorder) -> None:
    weights = stage.weights
    measured = list(measure(aside, stage, lambda _: weights.probe))
    report("set aside, without the models", measured, [each.overlap for each in measured])
    report("set aside", measured, [is_blocked(each, weights, stage.entails) for each in measured])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, help="the folder of downloaded and built models")
    parser.add_argument("--cache", type=Path, help="a file of your own that keeps model outputs")
    action = parser.add_mutually_exclusive_group().add_argument
    action("--write", action="store_true", help="replace the package's weights")
    action("--set-aside", action="store_true", help="test the package's weights on the last part")
    options = parser.parse_args()

    stage = Recorder(options.models, options.cache)
    loaded = cases.load(options.data)
    chosen = [case for case in loaded if cases.is_set_aside(case.scenario) == options.set_aside]
    if options.set_aside:
        test(chosen, stage)
    else:
        weights = fit(chosen, stage)
        if options.write:
            write(weights)
    stage.save()


if __name__ == "__main__":
    main()
