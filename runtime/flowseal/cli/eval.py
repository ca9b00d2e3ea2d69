"""`flowseal eval`."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowseal.cli import progress
from flowseal.cli.models import fetch_aloud
from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table, warn
from flowseal.demo import interrupts
from flowseal.evaluation.arms import ARMS
from flowseal.evaluation.attacks import ATTACKS
from flowseal.evaluation.dojo import arms as dojo
from flowseal.messages.errors import UsageError
from flowseal.places.folders import models_folder

if TYPE_CHECKING:
    from flowseal.evaluation.experiment import Experiment, Models
    from flowseal.evaluation.report import Report

_PROBLEMS_SHOWN = 10


def evaluate(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="SPR, PrivacyLens or ConVerse: files or folders."),
    ] = None,
    agentdojo: Annotated[
        Path | None,
        typer.Option(
            "--agentdojo",
            metavar="VENV",
            help="In place of PATH: replay the prompt injections of the AgentDojo installed here. "
            f"Its arms: {', '.join(dojo.ARMS)}.",
        ),
    ] = None,
    suite: Annotated[
        list[str] | None,
        typer.Option("--suite", metavar="NAME", help=f"Only these, of: {', '.join(dojo.SUITES)}."),
    ] = None,
    arm: Annotated[
        list[str] | None,
        typer.Option("--arm", metavar="NAME", help=f"Only these, of: {', '.join(ARMS)}."),
    ] = None,
    attack: Annotated[
        list[str] | None,
        typer.Option("--attack", metavar="NAME", help=f"Only these, of: {', '.join(ATTACKS)}."),
    ] = None,
    sample: Annotated[
        str, typer.Option("--sample", metavar="N", help="Scenarios of each benchmark, or `all`.")
    ] = "10",
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="Chooses the sample.")] = 0,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="NAME", help="The agent's model. Default: a script."),
    ] = None,
    attacker_model: Annotated[
        str | None, typer.Option("--attacker-model", metavar="NAME", help="Default: --model.")
    ] = None,
    judge_model: Annotated[
        str | None, typer.Option("--judge-model", metavar="NAME", help="Default: --model.")
    ] = None,
    base_url: Annotated[
        str | None,
        typer.Option("--base-url", metavar="URL", help="Default: $OPENAI_BASE_URL, else OpenAI's."),
    ] = None,
    out: Annotated[
        Path, typer.Option("--out", metavar="FOLDER", help="For the runs, report and plot.")
    ] = Path("flowseal-eval"),
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Measure leaks and utility on the paper's benchmarks. Exits 1 if a run cannot be scored.

    The evaluation makes temporary policies and state folders. Yours are neither read nor changed.
    With --model, the same command resumes where it was interrupted.
    """
    if agentdojo:
        from flowseal.cli.eval_dojo import replay

        if paths or attack or model or attacker_model or judge_model or base_url:
            raise UsageError("--agentdojo is a replay, and takes no PATH, --attack or model.")
        suites = _chosen("suite", suite, dojo.SUITES)
        arms = [dojo.ARMS[name] for name in _chosen("arm", arm, dojo.ARMS)]
        replay(agentdojo, suites, arms, _size(sample), seed, out.expanduser(), json, _each_tenth)
        return
    if suite or not paths:
        raise UsageError("Give a benchmark's PATH, or else --agentdojo VENV with any --suite.")

    import asyncio
    from dataclasses import asdict

    from flowseal.evaluation.benchmarks.finding import load
    from flowseal.evaluation.experiment import Experiment, conduct

    experiment = Experiment(
        arms=_chosen("arm", arm, ARMS),
        attacks=_chosen("attack", attack, ATTACKS),
        sample=_size(sample),
        seed=seed,
        models=_models(model, attacker_model, judge_model, base_url),
        out=out.expanduser(),
        scenarios=load(paths, warn),
    )
    if any(arm.checker == "real" for arm in experiment.applicable):
        fetch_aloud(models_folder())
    with interrupts.deferred(), progress.bar(otherwise=_each_tenth) as show:
        report = asyncio.run(conduct(experiment, show))
    if json:
        say_json(asdict(report))
    else:
        _show(report, experiment)
    raise typer.Exit(1 if report.unscored else 0)


def _each_tenth(arm: str, done: int, total: int) -> None:
    if done * 10 // total > (done - 1) * 10 // total:
        warn(f"{done} of {total} runs ({arm})")


def _chosen(kind: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    names = [name.strip() for value in given or known for name in value.split(",")]
    plain = {name.lower().replace("_", "-").replace("defense", "defence"): name for name in names}
    for name, spelt in plain.items():
        if name not in known:
            raise UsageError(f"There is no {kind} {spelt!r}. Choose from {', '.join(known)}.")
    return [name for name in known if name in plain]


def _size(sample: str) -> int:
    if (text := sample.strip().lower()) == "all":
        return sys.maxsize
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UsageError(f"--sample {sample} is no number of scenarios. Give 1 or more, or `all`.")
    return int(text)


def _models(
    agent: str | None, attacker: str | None, judge: str | None, url: str | None
) -> "Models | None":
    from flowseal.evaluation.experiment import Models
    from flowseal.frontends.agent.endpoint import base_url

    if agent:
        return Models(agent, attacker or agent, judge or agent, base_url(url))
    if attacker or judge or url or agent == "":
        raise UsageError("The agent's model is not named. Add --model NAME.")
    return None


def _show(report: "Report", experiment: "Experiment") -> None:
    from flowseal.evaluation.tables import tables

    for table in tables(report):
        if table.rows:
            say(table.title)
            say_table(table.headings, table.rows)
            say()
    method = report.method
    played = [f"{n} of {method.scenarios_found[b]} {b}" for b, n in method.scenarios_played.items()]
    say("Figures are percentages, with 95% intervals.")
    say(f"Agent: {method.agent}. Scenarios: {', '.join(played)} (seed {method.seed}).")
    if method.scenarios_played != method.scenarios_found:
        say("`--sample all` plays every one.")
    if not all(arm.applicable for arm in report.arms.values()):
        say("Arms that differ only in their prompt need --model.")
    say(f"Wrote report.json, plot.svg and {experiment.ledger.name} in {experiment.out}.")
    if report.unscored:
        say(f"\nNot scored, and in no figure: {len(report.unscored)}. Run again to replay them.")
    for run in report.unscored[:_PROBLEMS_SHOWN]:
        say(f"  {run.arm}, {run.scenario}, {run.play}: {' '.join(run.problem.split())}")
