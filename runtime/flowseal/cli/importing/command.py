"""`flowseal import`."""

import os
import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, LocalTrialOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.database import database_url
from flowseal.places.folders import StateFolder, policy_path

_WHERE_SERVERS_GO = "They belong under `mcpServers`, `servers` or, in TOML, [mcp_servers.NAME]."


def import_servers(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An MCP client's config.")],
    rewrite: Annotated[
        bool,
        typer.Option("--rewrite", help="Point the client at the gateway, and install its hooks."),
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back --rewrite.")] = False,
    local_trial: LocalTrialOption = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Add a client's servers to the policy, and install them.

    Reads the configs of Claude Desktop, Claude Code, Codex, Cursor, Gemini CLI and VS Code.
    """
    from flowseal.cli.coverage import coverage_in_words
    from flowseal.cli.importing import report
    from flowseal.cli.trial.starting import try_servers
    from flowseal.frontends.client.channel import listens
    from flowseal.setup.clients import hooking
    from flowseal.setup.clients.coverage import coverage
    from flowseal.setup.clients.launch import launch
    from flowseal.setup.clients.levels import level_of
    from flowseal.setup.importing import rewriting
    from flowseal.setup.importing.configs import read_config, read_or_begin
    from flowseal.setup.importing.importer import import_config
    from flowseal.setup.importing.saved import Saved

    path, folder = Path(os.path.abspath(os.path.expanduser(file))), StateFolder.find(state)
    if undo and rewrite:
        raise UsageError("--undo takes back --rewrite. Give one of the two.")
    if undo:
        _undo(path, folder, json)
        return
    level = level_of(path)
    if level and rewrite:
        config = read_or_begin(path)
        hooking.check(level, path)
    elif not (config := read_config(Saved.read(path))).entries:
        hint = "--rewrite installs its client's hooks even so." if level else _WHERE_SERVERS_GO
        raise UsageError(f"{path}: has no MCP servers. {hint}")
    trying = partial(try_servers, state=folder, hidden=[path], is_local=local_trial)
    imported = import_config(config, policy_path(policy), folder, warn, trying)
    backup = rewriting.rewrite(path, imported, folder) if rewrite else None
    hooked = found = None
    if level and rewrite:
        start = launch(imported.policy.path, folder)
        hooked = hooking.install(level, path, start, folder)
        found = coverage(level.client, level.project, start.options)
    outdated = imported.changed and folder.path.is_dir() and listens(folder.admin_socket)
    taken = any(outcome.taken for outcome in imported.outcomes)
    if json:
        ending = {"backup": backup and str(backup), "restart_broker": outdated}
        hooks = hooked and {"file": str(hooked.file), "status": hooked.status}
        client = {"hooks": hooks, "client": found and asdict(found)}
        say_json({"file": str(path), **report.as_json(imported), **ending, **client})
    else:
        lines, again = list(report.in_words(imported)), f"flowseal import {shlex.quote(str(path))}"
        if outdated:
            lines.append("A broker is running on the old policy.")
            lines.append(
                "`flowseal reload` applies this one; after new variables, `flowseal stop`."
            )
        if backup:
            lines.append(f"{path} now runs the gateway. Restart your client.")
            lines.append(f"The backup is {backup}, and `{again} --undo` restores it.")
        elif taken and not rewrite:
            lines.append(f"Your client still runs these servers itself. Next: {again} --rewrite")
        left = [o.entry.name for o in imported.outcomes if o.status in ("skipped", "changed")]
        if backup and left:
            lines.append(f"Your client still runs these outside flowseal: {', '.join(left)}.")
        if hooked and hooked.status == "installed":
            lines.append(f"The hooks are now in {hooked.file}, from the client's next start.")
            lines += [] if backup else [f"`{again} --undo` removes them."]
        elif backup and not level:
            lines.append("No hooks were installed: no client with hooks keeps its config there.")
        if (backup or hooked) and database_url():
            lines.append(
                "Your client is not given FLOWSEAL_DATABASE, and a broker that it starts would not "
                "use it. Start one first, with `flowseal serve` or `flowseal service install`."
            )
        if found:
            lines += ["", *coverage_in_words(found)]
        say("\n".join(map(printable, lines)))
    statuses = {outcome.status for outcome in imported.outcomes}
    is_useless = not (taken or hooked) and "skipped" in statuses and "gateway" not in statuses
    if is_useless or (found and found.hooks != "installed"):
        raise typer.Exit(1)


def _undo(path: Path, state: StateFolder, json: bool) -> None:
    from flowseal.setup.clients import hooking
    from flowseal.setup.clients.levels import level_of
    from flowseal.setup.importing.rewriting import Undone, is_rewritten, undo

    level = level_of(path)
    unhooked = level and hooking.remove(level, path, state)
    has_servers = not unhooked or is_rewritten(path, state)
    undone = undo(path, state) if has_servers else Undone()
    if json:
        kept = undone.kept and str(undone.kept)
        ending = {"kept": kept, "notes": undone.notes, "hooks": unhooked and str(unhooked)}
        say_json({"file": str(path), "restored": True, **ending})
        return
    lines = [f"{path} runs its own servers again."] if has_servers else []
    lines += [f"flowseal's hooks are gone from {unhooked}."] if unhooked else []
    lines += ["The policy is unchanged.", *undone.notes]
    if undone.kept:
        lines.append(f"Your later edits were kept. Each earlier version is in {undone.kept}.")
    say("\n".join(map(printable, lines)))
