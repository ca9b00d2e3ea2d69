"""The table of commands. A command's module is imported only when the command is wanted."""

import importlib
import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from flowseal.cli.options import PolicyOption, StateOption
from flowseal.messages.errors import ONLY_THE_OPERATOR, UsageError

# Each is `module:attribute` in this package: a function, or a Typer that holds subcommands.
COMMANDS = {
    "demo": "demo:demo",
    "doctor": "doctor:doctor",
    "selftest": "selftest:selftest",
    "import": "importing.command:import_servers",
    "install": "install:install",
    "login": "login:login",
    "logout": "login:logout",
    "policy": "policy.commands:app",
    "hosts": "policy.hosts:hosts",
    "declassify": "declassify.command:declassify",
    "models": "models:app",
    "mcp": "mcp:mcp",
    "hook": "hook:hook",
    "agent": "agent:agent",
    "run": "run:run",
    "call": "call:call",
    "session": "session:app",
    "consent": "consent.commands:app",
    "tools": "tools:app",
    "audit": "audit.commands:app",
    "why": "audit.commands:why",
    "eval": "eval:evaluate",
    "serve": "serve:serve",
    "status": "status:status",
    "reload": "status:reload",
    "service": "service:app",
    "token": "token:app",
    "state": "state:app",
    "stop": "status:stop",
}

# These use this machine's files, so they would not be about the broker at FLOWSEAL_URL.
_OPERATORS = ("audit", "why", "hosts", "login", "logout", "state", "run")


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        target = getattr(importlib.import_module(f"flowseal.cli.{module}"), attribute)
        parent = typer.Typer(add_completion=False, rich_markup_mode=None)
        if isinstance(target, typer.Typer):
            parent.add_typer(target, name=cmd_name, no_args_is_help=not target.registered_callback)
        else:
            # What follows the agent's name is the agent's.
            settings = {"allow_interspersed_args": cmd_name != "run"}
            parent.command(cmd_name, context_settings=settings)(target)
        return typer.main.get_group(parent).commands[cmd_name]


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"flowseal {version('flowseal')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    policy: PolicyOption = None,
    state: StateOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Run an AI agent's tools in sandboxes, behind a broker that knows whose data is whose."""
    for variable, value in (("FLOWSEAL_POLICY", policy), ("FLOWSEAL_STATE", state)):
        if value is not None:
            os.environ[variable] = str(value)
    if state is not None:  # as when it follows the command
        os.environ.pop("FLOWSEAL_URL", None)
    if context.invoked_subcommand in _OPERATORS and os.environ.get("FLOWSEAL_URL", "").strip():
        raise UsageError(ONLY_THE_OPERATOR)
