"""`flowseal token`."""

import re
import sys
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.cli.reports import admin
from flowseal.messages.errors import FlowsealError, UsageError

app = typer.Typer(help="Give an agent that runs as another user the use of one session.")


@app.command()
def issue(
    session: Annotated[str, typer.Argument(metavar="SESSION")],
    speaks: Annotated[
        bool,
        typer.Option("--speaks", help="It may give the user's words. Keep it from any model."),
    ] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Print a new token, for the agent's FLOWSEAL_TOKEN. It is not shown again."""
    if not session.strip():
        raise UsageError("Name the session that the token is for. The name given is empty.")
    token = admin(policy, state).issue_token(session, handed_over=True, speaks=speaks).token
    if json:
        say_json({"session": session, "token": token})
    else:
        say(token)


@app.command()
def revoke(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Revoke the token on standard input. `session reset` revokes all of a session's."""
    given = re.search(rb"fls_[\w-]+", sys.stdin.buffer.read(4096))
    if given is None:
        raise UsageError("Standard input holds no token. Pipe in one that starts with fls_.")
    session = admin(policy, state).revoke_token(given[0].decode(), handed_over=True).session
    if not session:
        raise FlowsealError("No session has that token. It is mistyped, or was revoked already.")
    if json:
        say_json({"session": session})
    else:
        say(f"That token no longer opens session {session}.")
