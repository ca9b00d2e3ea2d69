"""`flowseal tools`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say
from flowseal.cli.reports import admin, say_message
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.messages.terminal import printable
from flowseal.v1.admin_pb2 import Change

app = typer.Typer(help="Review tools that are withheld because they are new or have changed.")


@app.command()
def diff(
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show how each withheld definition differs from the pinned one."""
    report = admin(policy, state, person).list_changes()
    if json:
        say_message(report)
    else:
        _show(report.changes)


@app.command()
def accept(
    server: Annotated[str, typer.Argument(metavar="SERVER")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[TOOL]...")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Accept without asking.")] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Show a server's changes, all or those named, and pin them."""
    broker = admin(policy, state, person)
    waiting = [change for change in broker.list_changes().changes if change.server == server]
    if unknown := set(names or ()) - {change.name for change in waiting}:
        raise UsageError(f"{min(unknown)} of {server} is not withheld. See `flowseal tools diff`.")
    if not (chosen := [change for change in waiting if not names or change.name in names]):
        raise UsageError(f"Nothing of {server} is withheld. See `flowseal tools diff`.")
    _show(chosen)
    if not yes and not sys.stdin.isatty():
        raise UsageError("Nothing was accepted: there is no terminal to ask at. Add --yes.")
    if not yes and not typer.confirm("Accept?"):
        raise FlowsealError("Nothing was accepted.")
    accepted = broker.accept_changes([change.id for change in chosen]).ids
    say(f"Accepted {len(accepted)} of {len(chosen)}.")
    if len(accepted) < len(chosen):
        raise FlowsealError("The rest changed again while you were reading. Run this once more.")


def _show(changes: Sequence[Change]) -> None:
    if not changes:
        say("Every definition is as it was pinned.")
    for change in changes:
        state = "is new" if change.new else "has changed"
        say(f"{change.server}: {printable(change.name)} {state}\n{change.diff}\n")
