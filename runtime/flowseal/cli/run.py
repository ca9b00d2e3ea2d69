"""`flowseal run`: somebody else's agent, confined."""

import os
from typing import Annotated

import typer

from flowseal.cli.options import PolicyOption, SessionOption, StateOption


def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="The agent, after --.", show_default=False),
    ],
    session: SessionOption = "default",
    read: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Let it read this. Such reads bypass the labels."),
    ] = None,
    write: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Let it read and write this.")
    ] = None,
    network: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Let it reach this, besides the host in OPENAI_BASE_URL or ANTHROPIC_BASE_URL.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=VALUE]", help="Give it this variable.")
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Confine an agent to its session, its model and the paths given. Exits as the agent does."""
    from flowseal.frontends.run import variables
    from flowseal.frontends.run.request import Request
    from flowseal.frontends.run.running import run_confined

    given = variables.named(env or (), os.environ)
    request = Request(
        tuple(command),
        tuple(read or ()),
        tuple(write or ()),
        tuple(network or ()),
        given,
        variables.model_urls({**os.environ, **given}),
    )
    raise typer.Exit(run_confined(request, session, policy, state))
