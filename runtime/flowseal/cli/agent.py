"""`flowseal agent`: our own agent, confined unless told otherwise."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import PolicyOption, SessionOption, StateOption
from flowseal.frontends.agent import endpoint
from flowseal.frontends.client.confined import confined_token
from flowseal.messages.errors import UsageError


def agent(
    prompt: Annotated[
        str | None,
        typer.Argument(help="Answer this and exit. Without it, each line of stdin is a message."),
    ] = None,
    model: Annotated[
        str, typer.Option("--model", metavar="NAME", envvar="OPENAI_MODEL", help="Model to use.")
    ] = "gpt-4.1-mini",
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Default: $OPENAI_BASE_URL, else OpenAI.")
    ] = None,
    reasoning_effort: Annotated[
        str | None,
        typer.Option(metavar="LEVEL", help="Such as none or high. Default: what the model takes."),
    ] = None,
    max_steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="The model's turns for each message.")
    ] = 25,
    audience: Annotated[
        list[str] | None,
        typer.Option(metavar="PARTY", help="Replies are for this outsider, and are checked."),
    ] = None,
    unconfined: Annotated[
        bool, typer.Option("--unconfined", help="Do not run under `flowseal run`.")
    ] = False,
    session: SessionOption = "default",
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Talk to a model that uses the policy's tools. Exits 1 if a message gets no reply."""
    url = endpoint.base_url(base_url)
    key = endpoint.api_key(None, url)
    effort = (reasoning_effort or "").strip().lower()
    parties = [_checked(party) for party in audience or ()]
    if prompt is not None and not prompt.strip():
        raise UsageError("The prompt is empty. Give one, or leave it out to type messages.")
    if unconfined or confined_token():
        answered = _talk(
            prompt, (model, url, key, effort), max_steps, parties, session, policy, state
        )
        raise typer.Exit(0 if answered else 1)

    from flowseal.frontends.run.request import Request
    from flowseal.frontends.run.running import run_confined

    command = [sys.executable, "-P", "-m", "flowseal", "agent", "--unconfined", f"--model={model}"]
    command += [f"--max-steps={max_steps}", *(f"--audience={party}" for party in parties)]
    command.append(f"--reasoning-effort={effort}")
    env = {"OPENAI_API_KEY": key, "PYTHONPATH": os.environ.get("PYTHONPATH")}
    request = Request(
        (*command, *(() if prompt is None else ("--", prompt))),
        env={name: value for name, value in env.items() if value},
        model_urls={"OPENAI_BASE_URL": url},
        takes_input=prompt is None or _can_ask(parties),
        speaks=True,
    )
    raise typer.Exit(run_confined(request, session, policy, state))


def _can_ask(audience: list[str]) -> bool:
    """With an audience, it is not the user who types."""
    return not audience and os.isatty(0) and os.isatty(2)


def _checked(party: str) -> str:
    from flowseal.policy import values

    try:
        values.party(party)
    except ValueError as error:
        raise UsageError(f"--audience {error}") from None
    return party


def _talk(
    prompt: str | None,
    settings: tuple[str, str, str, str],
    max_steps: int,
    audience: list[str],
    session: str,
    policy: Path | None,
    state: Path | None,
) -> bool:
    import asyncio
    import signal
    from contextlib import AsyncExitStack

    from flowseal.frontends.agent.console import Console
    from flowseal.frontends.agent.loop import Agent
    from flowseal.frontends.agent.model import Model
    from flowseal.frontends.client.asynchronous import AsyncClient

    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    console, stack = Console(outsider=bool(audience)), AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            client = runner.run(stack.enter_async_context(AsyncClient(session, policy, state)))
            name, url, key, effort = settings
            model = Model(name, url, key, reasoning_effort=effort)
            runner.run(stack.enter_async_context(model))
            for problem in runner.run(client.problems()) if not audience else ():
                console.notice(problem)
            ask = console.confirm if _can_ask(audience) else None
            loop = Agent(
                client, model, max_steps=max_steps, audience=audience, observer=console, ask=ask
            )
            if prompt is None:
                return console.converse(runner, loop)
            return console.answer(runner, loop, prompt)
        finally:
            runner.run(stack.aclose())
