"""`flowseal token`."""

import re
import sys
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.cli.reports import admin, say_message
from flowseal.messages.errors import FlowsealError, UsageError

DAYS, MOST_DAYS = 90, 3650

Whose = Annotated[
    str | None, typer.Option("--person", metavar="ADDRESS", help="A person who signs in.")
]

app = typer.Typer(help="Give an agent the use of one session, or let a person sign in.")


@app.command()
def issue(
    session: Annotated[str | None, typer.Argument(metavar="[SESSION]")] = None,
    person: Whose = None,
    approves: Annotated[
        bool,
        typer.Option(
            "--approves", help="It may answer the person's questions. Keep it from any model."
        ),
    ] = False,
    days: Annotated[
        float | None, typer.Option(metavar="N", help=f"How long a person's lasts. Default: {DAYS}.")
    ] = None,
    speaks: Annotated[
        bool,
        typer.Option("--speaks", help="It may give the user's words. Keep it from any model."),
    ] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Print a new token, for the agent's FLOWSEAL_TOKEN. It is not shown again."""
    if person is not None and session is None:
        if not 0 < (days := DAYS if days is None else days) <= MOST_DAYS:
            raise UsageError(f"--days must be above 0, and at most {MOST_DAYS}.")
        issued = admin(policy, state).issue_person_token(
            person, approves=approves, speaks=speaks, seconds=days * 24 * 3600
        )
        token, whose = issued.token, {"person": issued.person}
    elif session is None or person is not None:
        raise UsageError("Name either a session, or a person with --person ADDRESS.")
    elif approves or days is not None:
        raise UsageError("--approves and --days are for a person's token. Use --person ADDRESS.")
    elif not session.strip():
        raise UsageError("Name the session that the token is for. The name given is empty.")
    else:
        token = admin(policy, state).issue_token(session, handed_over=True, speaks=speaks).token
        whose = {"session": session}
    if json:
        say_json({**whose, "token": token})
    else:
        say(token)


@app.command()
def revoke(
    person: Whose = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Revoke the token on standard input, or a person's. `session reset` revokes a session's."""
    if person is not None:
        done = admin(policy, state).revoke_person_tokens(person)
        if json:
            say_message(done)
        else:
            say(f"Revoked {done.tokens} of {done.person}'s tokens.")
        return
    given = re.search(rb"fl[sp]_[\w-]+", sys.stdin.buffer.read(4096))
    if given is None:
        raise UsageError(
            "Standard input holds no token. Pipe in one that starts with fls_ or flp_."
        )
    was = admin(policy, state).revoke_token(given[0].decode(), handed_over=True)
    if not (was.session or was.person):
        kind = "person" if given[0].startswith(b"flp_") else "session"
        raise FlowsealError(f"No {kind} has that token. It is mistyped, or was revoked already.")
    if json:
        say_json({"person": was.person} if was.person else {"session": was.session})
    elif was.person:
        say(f"That token no longer signs {was.person} in.")
    else:
        say(f"That token no longer opens session {was.session}.")
