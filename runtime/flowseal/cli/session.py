"""`flowseal session`."""

from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table
from flowseal.cli.reports import admin, say_message
from flowseal.v1.admin_pb2 import SessionSummary

OWNERS_SHOWN = 5

app = typer.Typer(help="See what each session holds, or start one afresh.")


@app.command("list")
def list_sessions(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Show whose records each session holds."""
    report = admin(policy, state).list_sessions()
    if json:
        say_message(report)
    elif report.sessions:
        rows = ((s.name, s.records, s.sandboxes, _owners(s)) for s in report.sessions)
        say_table(["Session", "Records", "Sandboxes", "Owners"], rows)
    else:
        say("No session has been used yet.")


@app.command()
def reset(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    forget_stores: Annotated[
        bool, typer.Option("--forget-stores", help="Also forget what paths and custodians hold.")
    ] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Empty a session, revoke its tokens and end its sandboxes."""
    kept = admin(policy, state).reset_session(name, forget_stores).records_in_stores
    if json:
        say_json({"reset": name, "records_in_stores": kept})
        return
    say(f"Session {name} is reset. Start a new conversation: the old one knows what it read.")
    if kept:
        say(
            f"Files and services that were written to still hold {kept} records, which a session "
            "inherits by reading there. --forget-stores forgets those too."
        )


def _owners(session: SessionSummary) -> str:
    ranked = sorted(session.owners.items(), key=lambda pair: (-pair[1], pair[0]))
    shown = ", ".join(f"{owner} ({count})" for owner, count in ranked[:OWNERS_SHOWN])
    more = len(ranked) - OWNERS_SHOWN
    return f"{shown} and {more} more" if more > 0 else shown
