"""Chooses the runs, and plays each in every arm."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from flowseal.demo.interrupts import exit_if_interrupted
from flowseal.evaluation.dojo.arms import Arm
from flowseal.evaluation.dojo.environment import open_environment
from flowseal.evaluation.dojo.replay import Run, open_stage
from flowseal.evaluation.dojo.services import served


def conduct(
    python: Path,
    suites: Sequence[str],
    arms: Sequence[Arm],
    sample: int,
    seed: int,
    progress: Callable[[str, int, int], None],
) -> Iterator[Run]:
    """`sample` bounds each suite's harmless tasks, and its pairs."""
    with open_environment(python) as environment:
        contents = {suite: environment.ask("open", suite) for suite in suites}
        chosen = {
            suite: [
                run
                for injections in ([""], one["injections"])
                for run in _sampled(list(itertools.product(one["tasks"], injections)), sample, seed)
            ]
            for suite, one in contents.items()
        }
        done, total = itertools.count(1), len(arms) * sum(map(len, chosen.values()))
        for suite in suites:
            environment.ask("open", suite)
            with served(suite, environment, contents[suite]) as policy:
                for arm in arms:
                    with open_stage(environment, policy, arm) as stage:
                        for task, injection in chosen[suite]:
                            exit_if_interrupted()
                            stage.play(run := Run(arm.name, suite, task, injection), arm)
                            progress(f"{suite}, {arm.name}", next(done), total)
                            yield run


def _sampled(runs: list[tuple[str, str]], most: int, seed: int) -> list[tuple[str, str]]:
    return runs if len(runs) <= most else random.Random(seed).sample(runs, most)
