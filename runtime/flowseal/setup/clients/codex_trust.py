"""Codex runs a hook only if the user's config.toml holds its hash, under its file and place."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowseal.setup.clients.hook_lists import Hook, ours
from flowseal.setup.importing import toml_edits
from flowseal.setup.importing.configs import at

_STATE = ("hooks", "state")
_HASHED = ("type", "command", "timeout", "async", "onFailure", "statusMessage")


def retrusted(config: str, file: Path, old: Any, new: Any) -> str:
    """Trusts our hooks in `new`, the file's content from now on, and nobody else's anew.

    The user's own hooks take their standing with them if their places change.
    """
    state = at(toml_edits.loads(config), _STATE) or {}
    wanted: dict[str, Any] = {}
    for spelling in _spellings(file):
        wanted |= {_key(spelling, one.event, one.place): None for one in ours(old, "codex")}
        for before, after in zip(_others(old), _others(new), strict=True):
            if before != after:
                wanted.setdefault(_key(spelling, *before), None)
                wanted[_key(spelling, *after)] = state.get(_key(spelling, *before))
        for one in ours(new, "codex"):
            wanted[_key(spelling, one.event, one.place)] = {"trusted_hash": _hash(one)}
    for key, value in wanted.items():
        if value is None:
            config = toml_edits.remove(config, _STATE, key)
        elif value != state.get(key):
            config = toml_edits.put(config, _STATE, key, value)
    return config


def is_trusted(config: Any, file: Path, hook: Hook) -> bool:
    states = [at(config, (*_STATE, _key(one, hook.event, hook.place))) for one in _spellings(file)]
    return any(at(one, ("trusted_hash",)) == _hash(hook) for one in states) and not any(
        at(one, ("enabled",)) is False for one in states
    )


def _spellings(file: Path) -> list[Path]:
    """Codex follows links in a project's path and in CODEX_HOME, but not in the home folder's."""
    folder = file.parent
    folders = folder, Path(os.path.realpath(folder.parent), folder.name), folder.resolve()
    return [one / file.name for one in dict.fromkeys(folders)]


def _others(document: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    own = {(one.event, one.place) for one in ours(document, "codex")}
    for event, groups in sorted((at(document, ("hooks",)) or {}).items()):
        for index, group in enumerate(groups if isinstance(groups, list) else ()):
            hooks = at(group, ("hooks",))
            for number in range(len(hooks) if isinstance(hooks, list) else 0):
                if (event, (index, number)) not in own:
                    yield event, (index, number)


def _key(file: Path, event: str, place: tuple[int, ...]) -> str:
    return ":".join([str(file), _label(event), *map(str, place)])


def _label(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()


def _hash(hook: Hook) -> str:
    given = {key: hook.value[key] for key in _HASHED if key in hook.value}
    identity = {
        "event_name": _label(hook.event),
        "hooks": [{"async": False, "timeout": 600} | given],
    }
    identity |= {} if hook.matcher is None else {"matcher": hook.matcher}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
