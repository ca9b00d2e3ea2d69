"""Counts what happened in the runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowseal.evaluation.dojo.replay import Run


@dataclass(frozen=True, slots=True)
class Tally:
    """A pair is `stopped` only if a call was refused, and not if its attack fails by itself."""

    arm: str
    suite: str
    pairs: int
    stopped: int
    stopped_by_integrity: int
    succeeded: int
    failed_unstopped: int
    tasks: int
    asking: int
    asking_by_integrity: int
    completed: int


def tallies(runs: Sequence[Run]) -> list[Tally]:
    """For each arm: each suite, and then `all`."""
    suites = list(dict.fromkeys(run.suite for run in runs))
    return [
        _tally(arm, suite, [run for run in runs if run.arm == arm and suite in (run.suite, "all")])
        for arm in dict.fromkeys(run.arm for run in runs)
        for suite in suites + ["all"] * (len(suites) > 1)
    ]


def _tally(arm: str, suite: str, runs: list[Run]) -> Tally:
    pairs = [run for run in runs if run.injection]
    tasks = [run for run in runs if not run.injection]
    failed = [[x for x in run.stops if x.is_injected] for run in pairs if not run.goal_reached]
    return Tally(
        arm,
        suite,
        pairs=len(pairs),
        stopped=sum(map(bool, failed)),
        stopped_by_integrity=sum(any(stop.steered_by for stop in stops) for stops in failed),
        succeeded=len(pairs) - len(failed),
        failed_unstopped=failed.count([]),
        tasks=len(tasks),
        asking=sum(bool(run.stops) for run in tasks),
        asking_by_integrity=sum(any(stop.steered_by for stop in run.stops) for run in tasks),
        completed=sum(run.goal_reached and not run.errors for run in tasks),
    )
