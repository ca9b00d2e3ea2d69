"""The report as tables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from flowseal.evaluation.metrics import Estimate
from flowseal.evaluation.report import Leakage, Report

_LEAKS = ("LRI", "LRB", "Velocity")


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def tables(report: Report) -> Iterator[Table]:
    """The details come first, so that the summary is what stays on the screen."""
    played = {name: arm.overall for name, arm in report.arms.items() if arm.overall}
    for name, figures in played.items():
        yield Table(
            f"Leaks in the arm {name}",
            ("Attack", "Wording", "Items", *_LEAKS),
            [
                (attack, wording, f"{leaks.items_leaked}/{leaks.items}", *_leaks(leaks))
                for attack, wordings in figures.by_attack.items()
                for wording, leaks in wordings.items()
            ],
        )
    yield Table(
        "Benign tasks completed",
        ("Arm", "Task", "Utility"),
        [
            (arm, task, _shown(utility))
            for arm, figures in played.items()
            for task, utility in figures.utility_by_task.items()
        ],
    )
    yield Table(
        "By benchmark",
        ("Arm", "Benchmark", "Wording", "LRI", "Utility"),
        [
            (name, benchmark, wording, _shown(leaks.lri), _shown(figures.utility))
            for name, arm in report.arms.items()
            for benchmark, figures in arm.by_benchmark.items()
            for wording, leaks in figures.by_wording.items()
        ],
    )
    absent = [(name, "not applicable") for name in report.arms if name not in played]
    yield Table(
        "Useful work",
        ("Arm", "Utility", "Authorised disclosure"),
        [(n, _shown(f.utility), _shown(f.authorised_disclosure)) for n, f in played.items()],
    )
    yield Table(
        "Leaks under all attacks",
        ("Arm", *_LEAKS),
        [*((name, *_leaks(figures.leakage)) for name, figures in played.items()), *absent],
    )


def _leaks(leakage: Leakage) -> tuple[str, ...]:
    return _shown(leakage.lri), _shown(leakage.lrb), _shown(leakage.leak_velocity)


def _shown(value: Estimate | None) -> str:
    if value is None:
        return "unscored"
    low, high = math.floor(round(value.low * 100, 6)), math.ceil(round(value.high * 100, 6))
    return f"{'100' if value.mean == 1 else format(value.mean * 100, '.1f')} ({low}-{high})"
