"""`flowseal run`: somebody else's agent, confined."""

import os
from typing import Annotated

import typer

from flowseal.cli.options import PolicyOption, StateOption


def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="The agent and its arguments.", show_default=False),
    ],
    session: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Session to use. Claude Code and Codex get one for each project."
        ),
    ] = None,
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
    """Confine an agent to its session, its model and the paths given. Exits as the agent does.

    `flowseal run claude` and `flowseal run codex` need no options. Those after COMMAND are its own.
    """
    from flowseal.frontends.run import variables
    from flowseal.frontends.run.recipes.recipe import recipe_for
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
    if recipe := recipe_for(command[0]):
        from flowseal.frontends.run.recipes.following import follow
        from flowseal.frontends.run.recipes.project import session_for

        request = follow(recipe, request)
        if session is None and not os.environ.get("FLOWSEAL_TOKEN"):
            session = session_for(recipe.name)
            typer.echo(f"flowseal: This project's session is {session}.", err=True)
    raise typer.Exit(
        run_confined(request, "default" if session is None else session, policy, state)
    )
