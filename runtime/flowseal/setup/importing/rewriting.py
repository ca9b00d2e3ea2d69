"""Points a client at the gateway, and takes that back.

Backups lie in the state folder. Beside the config they would put its tokens where git or a tool
can read them, and let a tool choose what an undo writes.
"""

import shutil
import tempfile
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder
from flowseal.setup.clients.launch import Launch, launch
from flowseal.setup.importing import jsonc, timeouts
from flowseal.setup.importing.configs import Config, Section, at, read_config
from flowseal.setup.importing.importer import Imported, is_gateway
from flowseal.setup.importing.policy_file import digest
from flowseal.setup.importing.saved import Saved, write_whole

_CODEX_START_SECONDS = 60  # its own 10 are too few for a first start of the broker

_Entries = dict[tuple[Section, str], Any]


@dataclass(frozen=True)
class Undone:
    kept: Path | None = None
    """Where the earlier versions are, if the file had been edited since its rewrite."""
    notes: list[str] = field(default_factory=list)


def rewrite(path: Path, imported: Imported, state: StateFolder) -> Path | None:
    """Gives the backup, or None if there was nothing to replace."""
    if not imported.outcomes:
        return None
    # Installing took time, and a running client may have saved its config since.
    config = read_config(Saved.read(path))
    present = _entries(config)
    taken = [
        outcome
        for outcome in imported.outcomes
        if outcome.taken
        and present.get((outcome.entry.section, outcome.entry.name)) == outcome.entry.value
    ]
    if not taken:
        return None
    variables = {name: text for outcome in taken for name, text in outcome.passed_on.items()}
    if path.name == "claude_desktop_config.json":
        variables = {}  # it expands none, and would pass the reference itself as the token
    text = config.saved.text
    for section in dict.fromkeys(outcome.entry.section for outcome in taken):
        gateway = _gateway(launch(imported.policy.path, state), section, variables, config.is_toml)
        name, gateway = _beside_the_rest(config, section, gateway)
        longest = max(server.call_seconds for server in imported.policy.servers.values())
        moved = (outcome.entry for outcome in taken if outcome.entry.section == section)
        for key, wait in timeouts.for_gateway(moved, longest).items():
            if not isinstance(old := gateway.get(key), int | float) or old < wait:
                gateway[key] = wait
        text = config.put(text, section, name, gateway)
        # Gemini CLI starts only the servers on this list, if it has one.
        if (allowed := _allowed(config)) and name not in allowed:
            text = jsonc.put(text, ("mcp", "allowed"), len(allowed), name)
    for outcome in taken:
        text = config.remove(text, outcome.entry.section, outcome.entry.name)
    read_config(replace(config.saved, text=text))
    state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    backups = _backups(path, state)
    backups.mkdir(mode=0o700, parents=True, exist_ok=True)
    step = backups / f"{len(_steps(backups)) + 1:04}"
    step.mkdir(mode=0o700, exist_ok=True)
    write_whole(step / "after", config.saved.encoded(text))
    write_whole(step / "before", config.saved.encoded())
    write_whole(path, config.saved.encoded(text))
    return step / "before"


def is_rewritten(path: Path, state: StateFolder) -> bool:
    return bool(_steps(_backups(path, state)))


def undo(path: Path, state: StateFolder) -> Undone:
    """Takes back every rewrite of the file, the newest first. Later edits stay."""
    backups = _backups(path, state)
    if not (steps := _steps(backups)):
        raise UsageError(
            f"{path}: there is no rewrite to undo in {state.path}. If it was made with another "
            "state folder, name that with --state."
        )
    found = saved = Saved.read(path) if path.exists() else Saved.read(steps[-1] / "after")
    notes: list[str] = []
    edited = False
    for step in reversed(steps):
        before, after = (replace(Saved.read(step / n), path=path) for n in ("before", "after"))
        if saved.encoded() == after.encoded():
            saved = before
            continue
        edited = True
        try:
            saved = _merge(
                read_config(replace(saved, path=path)),
                read_config(before),
                read_config(after),
                notes,
            )
        except (UsageError, IndexError) as error:
            cause = error if isinstance(error, UsageError) else f"{path}: its servers are gone."
            raise FlowsealError(
                f"{cause} Nothing was undone. The original is {steps[0] / 'before'}."
            ) from None
    if edited:
        write_whole(backups / "edited", found.encoded())
    write_whole(path, saved.encoded())
    if not edited:
        shutil.rmtree(backups)
        return Undone()
    return Undone(backups.replace(tempfile.mkdtemp(prefix="undone-", dir=backups.parent)), notes)


def _merge(now: Config, before: Config, after: Config, notes: list[str]) -> Saved:
    text, (current, old, written) = now.saved.text, map(_entries, (now, before, after))
    for key in dict.fromkeys([*reversed(old), *written]):
        if old.get(key) == written.get(key) or current.get(key) == old.get(key):
            continue
        if current.get(key) != written.get(key):
            notes.append(f"{key[1]} was edited after the rewrite, so it stays as you left it.")
        elif key in old:
            text = now.put(text, *key, old[key])
        else:
            text = now.remove(text, *key)
    for index, name in reversed(list(enumerate(_allowed(now)))):
        if name in _allowed(after) and name not in _allowed(before):
            text = jsonc.remove(text, ("mcp", "allowed"), index)
    return replace(now.saved, text=text)


def _allowed(config: Config) -> list[Any]:
    allowed = None if config.is_toml else at(config.document, ("mcp", "allowed"))
    return allowed if isinstance(allowed, list) else []


def _entries(config: Config) -> _Entries:
    return {(entry.section, entry.name): entry.value for entry in config.entries}


def _backups(path: Path, state: StateFolder) -> Path:
    return state.path / "backups" / f"{path.resolve().name[:100]}-{digest(path.resolve())}"


def _steps(backups: Path) -> list[Path]:
    return sorted(file.parent for file in backups.glob("*/before"))


def _gateway(
    start: Launch, section: Section, variables: dict[str, str], codex: bool
) -> dict[str, Any]:
    command, env = [*start.program, "mcp", *start.options], start.env
    entry: dict[str, Any] = {"type": "stdio"} if section[-1].endswith("servers") else {}
    entry |= {"command": command[0], "args": command[1:], "env": env if codex else env | variables}
    if codex:
        del entry["type"]
        entry |= {"env_vars": list(variables), "startup_timeout_sec": _CODEX_START_SECONDS}
        entry["required"] = True  # or Codex's first turn does not wait for its tools
    return {key: value for key, value in entry.items() if value}


def _beside_the_rest(
    config: Config, section: Section, gateway: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """An entry that runs this same gateway is kept, and only gains the variables."""
    others = {entry.name: entry for entry in config.entries if entry.section == section}
    for name, entry in others.items():
        runs_it = is_gateway(entry) and "command" in entry.value and not entry.disabled
        if runs_it and _places(entry.value) == _places(gateway):
            merged = dict(entry.value)
            if env := gateway.get("env", {}) | (merged.get("env") or {}):
                merged["env"] = env
            old = merged.get("env_vars") or []
            if new := [name for name in gateway.get("env_vars", []) if name not in old]:
                merged["env_vars"] = [*old, *new]
            return name, merged
    names = ("flowseal" if n == 1 else f"flowseal-{n}" for n in range(1, len(others) + 2))
    return next(name for name in names if name not in others), gateway


def _places(entry: dict[str, Any]) -> list[Any]:
    pairs = pairwise(entry.get("args") or [])
    return sorted(pair for pair in pairs if pair[0] in ("--policy", "--state"))
