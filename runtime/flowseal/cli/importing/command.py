"""`flowseal import`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder, policy_path


def import_servers(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An MCP client's config.")],
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Replace FILE's imported entries by the gateway.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back --rewrite.")] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Add a client's servers to the policy, and install them.

    Reads the configs of Claude Desktop, Claude Code, Cursor, VS Code and Codex.
    """
    from flowseal.cli.importing import report
    from flowseal.frontends.client.channel import listens
    from flowseal.setup.importing import rewriting
    from flowseal.setup.importing.configs import read_config
    from flowseal.setup.importing.importer import import_config
    from flowseal.setup.importing.saved import Saved

    path, folder = Path(os.path.abspath(os.path.expanduser(file))), StateFolder.find(state)
    if undo and rewrite:
        raise UsageError("--undo takes back --rewrite. Give one of the two.")
    if undo:
        _undo(path, folder, json)
        return
    config = read_config(Saved.read(path))
    imported = import_config(config, policy_path(policy), folder, warn)
    backup = rewriting.rewrite(path, imported, folder) if rewrite else None
    outdated = imported.changed and folder.path.is_dir() and listens(folder.admin_socket)
    taken = any(outcome.taken for outcome in imported.outcomes)
    if json:
        ending = {"backup": backup and str(backup), "restart_broker": outdated}
        say_json({"file": str(path), **report.as_json(imported), **ending})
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
        say("\n".join(map(printable, lines)))
    statuses = {outcome.status for outcome in imported.outcomes}
    if not taken and "skipped" in statuses and "gateway" not in statuses:
        raise typer.Exit(1)


def _undo(path: Path, state: StateFolder, json: bool) -> None:
    from flowseal.setup.importing.rewriting import undo

    undone = undo(path, state)
    if json:
        kept = undone.kept and str(undone.kept)
        say_json({"file": str(path), "restored": True, "kept": kept, "notes": undone.notes})
        return
    lines = [f"{path} runs its own servers again. The policy is unchanged.", *undone.notes]
    if undone.kept:
        lines.append(f"Your later edits were kept. Each earlier version is in {undone.kept}.")
    say("\n".join(map(printable, lines)))
