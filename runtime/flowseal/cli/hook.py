"""`flowseal hook`, for its help. `main` runs it before typer is loaded, which takes too long."""

from typing import Annotated

import typer

from flowseal.cli.options import PolicyOption, StateOption
from flowseal.frontends.hooks.command import run
from flowseal.wire.hooks import EVENTS


def hook(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help=f"{', '.join(EVENTS)}.")],
    session: Annotated[
        str, typer.Option("--session", metavar="NAME", help="Default: the conversation's.")
    ] = "",
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Check or record a client's own tool: its hook event on stdin, the answer on stdout."""
    if client not in EVENTS:
        raise typer.BadParameter(f"{client!r} is none of {', '.join(EVENTS)}.", param_hint="CLIENT")
    raise typer.Exit(run(client, session, str(policy or ""), str(state or "")))
