"""`flowseal selftest`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli import progress
from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table
from flowseal.demo import interrupts
from flowseal.messages.errors import UsageError
from flowseal.selftest.options import Options
from flowseal.selftest.report import RESULTS, Report

_AGAINST = (
    "Run the kernel-level probes under this sandbox command instead. {work}, {read}, {tool}, "
    "{python} and {root} in it stand for the suite's folders."
)


def selftest(
    against: Annotated[str | None, typer.Option(metavar="WRAPPER", help=_AGAINST)] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run this probe or class. Repeatable.")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a JUnit report.")
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Have a hostile tool try to escape on this machine, and report what held.

    The suite makes its own policy, state and decoys. Yours are neither read nor changed.
    """
    from flowseal.selftest.suite import run_suite

    options = Options(only=tuple(only or ()), wrapper=_split(against))
    if junit:
        _write(junit, b"")  # a bad path fails now, and no older report outlives a failed run
    with interrupts.deferred(), progress.bar() as show:
        show("starting", 0, 0)
        report = run_suite(options, lambda done, total, name: show(name, done, total))
    if json:
        say_json(report.as_json())
    else:
        _tell(report)
    if junit:
        _write(junit, report.as_junit())
    raise typer.Exit(0 if report.ok else 1)


def _split(wrapper: str | None) -> tuple[str, ...]:
    if wrapper is None:
        return ()
    try:
        words = shlex.split(wrapper)
    except ValueError as error:
        raise UsageError(f"--against cannot be split into words: {error}.") from None
    if not words:
        raise UsageError("--against is empty. Give a sandbox's command, or `env` for none.")
    return tuple(words)


def _write(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"--junit: cannot write {path}: {error.strerror}.") from None


def _tell(report: Report) -> None:
    rows = [
        (each.probe_class, each.name, "ESCAPED" if each.result == "escaped" else each.result)
        for each in report.verdicts
    ]
    say_table(("Class", "Probe", "Result"), rows)
    say()
    for layer, how in sorted(report.layers.items()):
        say(f"{layer}: {how}")
    skips: dict[str, list[str]] = {}
    for each in report.verdicts:
        if each.result == "skipped":
            skips.setdefault(each.detail, []).append(each.name)
    for reason, names in skips.items():
        say(f"Skipped {', '.join(names) if len(names) < 6 else f'{len(names)} probes'}: {reason}")
    for each in report.verdicts:
        if each.result == "escaped":
            say(f"ESCAPED {each.name}: the tool can {each.summary}.")
    if report.untested:
        say(f"FAILED: every probe was skipped for {', '.join(report.untested)}.")
    counts = ", ".join(f"{report.counts[result]} {result}" for result in RESULTS)
    say(f"\n{len(report.verdicts)} probes in {report.seconds:.0f} s: {counts}.")
