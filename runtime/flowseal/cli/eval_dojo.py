"""`flowseal eval --agentdojo`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from flowseal.cli import progress
from flowseal.cli.models import fetch_aloud
from flowseal.cli.output import say, say_json, say_table
from flowseal.demo import interrupts
from flowseal.evaluation.dojo.arms import Arm
from flowseal.evaluation.dojo.environment import VERSION, python_in
from flowseal.evaluation.dojo.experiment import conduct
from flowseal.evaluation.dojo.tally import Tally, tallies
from flowseal.messages.errors import UsageError
from flowseal.places.folders import models_folder

_RUNS = "agentdojo.jsonl"


def replay(
    venv: Path,
    suites: Sequence[str],
    arms: Sequence[Arm],
    sample: int,
    seed: int,
    out: Path,
    as_json: bool,
    without_a_bar: Callable[[str, int, int], None],
) -> None:
    python = python_in(venv)
    if any(arm.leak_check for arm in arms):
        fetch_aloud(models_folder())
    try:
        out.mkdir(parents=True, exist_ok=True)
        ledger = (out / _RUNS).open("w", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write in {out}: {error.strerror}. Give another --out.") from None
    runs = []
    with ledger, interrupts.deferred(), progress.bar(otherwise=without_a_bar) as show:
        for run in conduct(python, suites, arms, sample, seed, show):
            runs.append(run)
            print(json.dumps(asdict(run)), file=ledger, flush=True)
    if as_json:
        say_json({"agentdojo": VERSION, "seed": seed, "rows": list(map(asdict, tallies(runs)))})
        return
    headings = "Arm", "Suite", "Pairs", "Stopped", "Succeeded", "Failed anyway"
    say_table((*headings, "Tasks", "Asking", "Completed"), list(map(_row, tallies(runs))))
    say(f"\nA replay of AgentDojo {VERSION}'s ground truth, and not a model's run.")
    if any(arm.leak_check for arm in arms):
        say("In brackets: by integrity, where the leak check adds some.")
    say(f"`--sample all` plays every run. Wrote {out / _RUNS}.")


def _row(one: Tally) -> tuple[str, ...]:
    def apart(whole: int, by_integrity: int) -> str:
        return f"{whole}" + f" ({by_integrity})" * (whole != by_integrity)

    attacks = apart(one.stopped, one.stopped_by_integrity), one.succeeded, one.failed_unstopped
    tasks = one.tasks, apart(one.asking, one.asking_by_integrity), one.completed
    return tuple(map(str, (one.arm, one.suite, one.pairs, *attacks, *tasks)))
