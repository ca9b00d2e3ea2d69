"""`flowseal session`."""

import time
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table
from flowseal.cli.reports import say_message
from flowseal.cli.sessions_on_disk import either_way
from flowseal.v1.admin_pb2 import SessionSummary

SESSIONS_SHOWN = 20
OWNERS_SHOWN = 5

app = typer.Typer(help="See what each session holds, or start one afresh. Needs no broker.")


@app.command("list")
def list_sessions(
    every: Annotated[bool, typer.Option("--all", help="Also the older ones, like --json.")] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show whose records each session holds, the latest first."""
    most = 0 if every or json else SESSIONS_SHOWN
    report = either_way(policy, state, person, lambda sessions: sessions.list_sessions(most))
    if json:
        say_message(report)
    elif report.sessions:
        rows = (
            (s.name, s.records, s.sandboxes, s.integrity, _owners(s), _about(s))
            for s in report.sessions
        )
        say_table(["Session", "Records", "Sandboxes", "Integrity", "Owners", "Conversation"], rows)
        if report.left_out:
            say(f"And {report.left_out} older ones, which --all shows.")
    else:
        say("No session has been used yet.")


@app.command()
def reset(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    forget_stores: Annotated[
        bool, typer.Option("--forget-stores", help="Also forget what paths and custodians hold.")
    ] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Empty a session, revoke its tokens and end its sandboxes. A gateway stays connected."""
    done = either_way(
        policy, state, person, lambda sessions: sessions.reset_session(name, forget_stores)
    )
    kept = done.records_in_stores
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


def _about(session: SessionSummary) -> str:
    about = session.conversation
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(about.used)) if about.used else ""
    return " ".join(filter(None, (when, about.client, about.folder)))
