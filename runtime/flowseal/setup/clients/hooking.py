"""Installs a client's hooks, and removes them.

Each changed file is kept in the state folder as it was and as it was written. If it is still as
written, an undo restores its bytes. Otherwise it takes out our hooks and leaves the rest.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.setup.clients.codex_trust import retrusted
from flowseal.setup.clients.hook_lists import ours, with_hooks, without_hooks
from flowseal.setup.clients.launch import Launch, option
from flowseal.setup.clients.levels import Level, project_level, user_level
from flowseal.setup.importing import jsonc
from flowseal.setup.importing.configs import Config, at, read_config, read_or_begin
from flowseal.setup.importing.importer import gateway_words
from flowseal.setup.importing.policy_file import digest
from flowseal.setup.importing.saved import Saved, write_whole
from flowseal.wire.hooks import EVENTS


@dataclass(frozen=True)
class Hooked:
    file: Path
    status: Literal["installed", "present"]


def check(level: Level, file: Path) -> None:
    """Raises UsageError if the hooks could not be installed for what the files now hold."""
    _settings(level, level.hook_file_for(file))
    _trust(level)


def install(level: Level, file: Path, start: Launch, state: StateFolder) -> Hooked:
    client, target = level.client, level.hook_file_for(file)
    settings, trust = _settings(level, target), _trust(level)
    present = list(ours(settings.document, client))
    # A hook and a gateway that named different sessions would not see each other's reads.
    lines = [*gateways(level), *(hook.words for hook in present)]
    session = next(filter(None, (option(words, "--session") for words in lines)), [])
    start = replace(start, options=[*start.options, *session])
    # A client runs the hooks of all its files, so a second set would double each event.
    for owner in (*borrowed(level), user_level(client), level):
        for other in owner.hook_files:
            if other.resolve() != target.resolve() and _holds(owner, other, start):
                remove(level, file, state)
                return Hooked(other, "present")
    text = with_hooks(settings.saved.text, client, start)
    changed = _write(settings.saved, text, without_hooks(text, client), state, target)
    if trust:
        old, new = settings.document, jsonc.loads(text)
        trusted = retrusted(trust.saved.text, target, old, new)
        bare = retrusted(trusted, target, new, jsonc.loads(without_hooks(text, client)))
        changed |= _write(trust.saved, trusted, bare, state, target)
    return Hooked(target, "installed" if changed else "present")


def remove(level: Level, file: Path, state: StateFolder) -> Path | None:
    """Gives the file that held our hooks, if it did."""
    target = level.hook_file_for(file)
    settings, trust = read_or_begin(target), _trust(level)
    text = without_hooks(settings.saved.text, level.client)
    if text == settings.saved.text:
        return None
    is_exact = _restore(settings.saved, text, state, target)
    if trust:
        bare = retrusted(trust.saved.text, target, settings.document, jsonc.loads(text))
        _restore(trust.saved, bare, state, target, may_be_exact=is_exact)
    return target


def borrowed(level: Level) -> list[Level]:
    """The other clients' levels whose hooks this one runs too, by its settings."""
    is_on = None
    for path in (*user_level("vscode").configs, *level.configs) if level.client == "vscode" else ():
        with suppress(UsageError):
            setting = at(read_or_begin(path).document, ("chat.useClaudeHooks",))
            is_on = is_on if setting is None else setting
    project = [project_level("claude-code", level.project)] if level.project else []
    return [user_level("claude-code"), *project] if is_on is True else []


def gateways(level: Level) -> list[list[str]]:
    """The words of each entry of this level that runs the gateway."""
    found = []
    for path in level.configs:
        with suppress(UsageError):
            found += [gateway_words(one) for one in read_or_begin(path).entries if not one.disabled]
    return list(filter(None, found))


def _settings(level: Level, path: Path) -> Config:
    settings = read_or_begin(path)
    hooks = at(settings.document, ("hooks",))
    lists = [at(hooks, (event,)) for event in EVENTS[level.client]]
    is_right = isinstance(settings.document, dict) and isinstance(hooks, dict | None)
    if not (is_right and all(isinstance(one, list | None) for one in lists)):
        raise UsageError(
            f"{path}: this must be an object whose `hooks` gives a list for each event. Correct it."
        )
    return settings


def _trust(level: Level) -> Config | None:
    if level.client != "codex":
        return None
    config = read_or_begin(user_level("codex").configs[0])
    tables = at(config.document, ("hooks",)), at(config.document, ("hooks", "state"))
    if not all(isinstance(one, dict | None) for one in tables):
        raise UsageError(f"{config.saved.path}: `hooks` and `hooks.state` must be tables.")
    return config


def _holds(level: Level, path: Path, start: Launch) -> bool:
    try:
        text = _settings(level, path).saved.text
    except UsageError:
        return False
    return with_hooks(text, level.client, start) == text


def _write(saved: Saved, text: str, bare: str, state: StateFolder, target: Path) -> bool:
    """`bare` is `text` with nothing of ours."""
    if text == saved.text:
        return False
    read_config(replace(saved, text=text))
    kept = _kept(saved.path, state, target)
    for folder in (state.path, kept.parent, kept):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (kept / "after").exists():
        if saved.path.exists():
            write_whole(kept / "before", saved.path.read_bytes())
    elif saved.path.exists() and saved.path.read_bytes() != (kept / "after").read_bytes():
        write_whole(kept / "before", saved.encoded(bare))
    write_whole(kept / "after", saved.encoded(text))
    saved.path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(saved.path, saved.encoded(text))
    return True


def _restore(
    saved: Saved, bare: str, state: StateFolder, target: Path, may_be_exact: bool = True
) -> bool:
    """Whether the file was still as we wrote it."""
    kept = _kept(saved.path, state, target)
    before, after = kept / "before", kept / "after"
    is_exact = after.exists() and after.read_bytes() == saved.encoded()
    was_made = after.exists() and not before.exists()
    if was_made and _is_blank(read_config(replace(saved, text=bare))):
        os.unlink(saved.path.resolve())
    elif is_exact and may_be_exact and not was_made:
        write_whole(saved.path, before.read_bytes())
    elif bare != saved.text:
        write_whole(saved.path, saved.encoded(bare))
    shutil.rmtree(kept, ignore_errors=True)
    return is_exact


def _is_blank(config: Config) -> bool:
    document: Any = config.document
    has_comments = not set(config.saved.text).isdisjoint("#/")
    return config.saved.path.exists() and not has_comments and set(document) <= {"version"}


def _kept(path: Path, state: StateFolder, target: Path) -> Path:
    return state.path / "backups" / f"hooks-{path.name}-{digest(path.resolve(), target.resolve())}"
