"""`flowseal policy check`, `suggest` and `schema`."""

from difflib import unified_diff
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder, policy_path

app = typer.Typer(help="Check a policy file, or get help writing it.", rich_markup_mode=None)


@app.command()
def check(policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False) -> None:
    """Validate the policy and say who can learn what. Starts no tool."""
    from flowseal.cli.policy import report
    from flowseal.policy.load import PolicyError, load_policy

    path = policy_path(policy)
    try:
        loaded = load_policy(path, StateFolder.find(state), is_strict=True)
    except PolicyError as error:
        if json:
            errors = [
                {"file": str(problem.file), "line": problem.line, "message": problem.message}
                for problem in error.problems
            ]
            say_json({"valid": False, "policy": str(path), "errors": errors, "warnings": []})
        raise
    if json:
        findings = {"errors": [], "warnings": list(loaded.warnings)}
        say_json({"valid": True, **report.as_json(loaded), **findings})
        return
    warnings = [f"warning: {warning}" for warning in loaded.warnings]
    lines = [f"{path} is valid.", *report.in_words(loaded), *([""] if warnings else []), *warnings]
    say("\n".join(map(printable, lines)))


@app.command()
def suggest(
    server: Annotated[str, typer.Argument(metavar="SERVER")],
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Print a diff for what a server was refused, and for its tools that have no rule.

    It reads the log and the pinned definitions, runs no tool and changes nothing.
    """
    from flowseal.cli.policy import suggest as suggesting
    from flowseal.cli.stored import read_state
    from flowseal.policy.load import load_policy
    from flowseal.policy.reading.source import read_text
    from flowseal.state.database import NoState
    from flowseal.state.tables import State
    from flowseal.wire.json import JsonObject

    path, folder = policy_path(policy), StateFolder.find(state)
    loaded, text = load_policy(path, folder), read_text(path)
    if server not in loaded.servers:
        raise UsageError(f"{path} has no server {server}. It has: {', '.join(loaded.servers)}.")

    async def seen(stored: State) -> tuple[dict[str, JsonObject], list[tuple[str, str]]]:
        pinned = await stored.definitions.pinned(server) or {}
        logged = await stored.log.denials(server, suggesting.MAX_PROPOSALS)
        tools = {name: tool for (kind, name), tool in pinned.items() if kind == "tools"}
        return tools, [(entry.call, entry.note) for entry in logged if entry.rule == "egress"]

    try:
        tools, denials = read_state(folder, seen)
    except NoState:
        raise UsageError(
            f"{server} has not run yet. Use it once, as with `flowseal call --list`."
        ) from None
    found = suggesting.suggest(loaded, text, loaded.servers[server], tools, denials)
    lines = unified_diff(
        text.splitlines(), found.text.splitlines(), str(path), str(path), lineterm=""
    )
    diff = "".join(f"{line}\n" for line in lines)
    if json:
        say_json(
            {
                "diff": diff,
                "policy": found.text,
                "reasons": found.reasons,
                "left_out": found.left_out,
            }
        )
        return
    notes = [*found.reasons, *(f"Not suggested: {line}" for line in found.left_out)]
    heading = "The tool chose these names, so read each line." if diff else "Nothing to suggest."
    say("".join(f"# {printable(note)}\n" for note in (heading, *notes)) + diff.removesuffix("\n"))


@app.command()
def schema(policy: PolicyOption = None, state: StateOption = None) -> None:
    """Print the policy's JSON Schema, for editors."""
    from flowseal.cli.policy.editor_schema import json_schema

    say_json(json_schema())
