"""Finds the server entries in the config file of any client."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flowseal.messages.errors import UsageError
from flowseal.setup.importing import jsonc, toml_edits
from flowseal.setup.importing.saved import Saved

MAX_ENTRIES = 1000

Section = tuple[str, ...]

CODEX: Section = ("mcp_servers",)
# Claude, Cursor and Gemini CLI; VS Code's mcp.json, settings.json (two spellings) and workspaces.
_SECTIONS: tuple[Section, ...] = (
    ("mcpServers",),
    ("servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("settings", "mcp", "servers"),
)
_OAUTH_DEFAULTS = ("mcp_oauth_callback_url", "mcp_oauth_callback_port")
_FIXES = {
    r"\A\s*\Z": "The file is empty. Name the one that holds your servers.",
    r"\A\s*```": "Remove the ``` lines around it.",
    "[\u201c\u201d]": 'Replace the curly quotes with straight ones (").',
    "\u00a0": "Replace the no-break spaces with plain ones.",
}


class Untakeable(Exception):
    """Why one entry cannot be imported, and the way out. It never quotes a token."""


@dataclass(frozen=True)
class Entry:
    section: Section
    name: str
    value: Any
    workspace: Path | None
    """The project that relative paths start from."""
    inputs: Mapping[str, Mapping[str, Any]]
    disabled: bool
    file: Path
    oauth_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Codex has one redirect for all its servers."""

    @property
    def client(self) -> str:
        """Of those whose entries mean something else than the same text would elsewhere."""
        if self.section == CODEX:
            return "codex"
        if self.file.parent.name == ".gemini":
            return "gemini"
        return "claude" if self.file.name in (".claude.json", ".mcp.json") else ""


@dataclass(frozen=True)
class Config:
    saved: Saved
    is_toml: bool
    document: Any
    entries: tuple[Entry, ...]

    def put(self, text: str, section: Section, name: str, value: Any) -> str:
        return (toml_edits.put if self.is_toml else jsonc.put)(text, section, name, value)

    def remove(self, text: str, section: Section, name: str) -> str:
        return (toml_edits.remove if self.is_toml else jsonc.remove)(text, section, name)


def read_config(saved: Saved) -> Config:
    suffix = saved.path.suffix.lower()
    is_toml = suffix == ".toml" or (
        not suffix.startswith(".json") and not re.match(r"\s*(\{|/[/*])", saved.text)
    )
    document = _parse(saved, is_toml)
    entries = tuple(_entries(document, saved.path, (CODEX,) if is_toml else _SECTIONS))
    if len(entries) > MAX_ENTRIES:
        raise UsageError(f"{saved.path}: has over {MAX_ENTRIES} servers. Import fewer at a time.")
    return Config(saved, is_toml, document, entries)


def read_or_begin(path: Path) -> Config:
    """For a client's own file, which has no settings yet if it is missing or empty."""
    saved = Saved.read(path) if os.path.exists(path) else Saved(path, "")
    is_blank = not saved.text.strip() and path.suffix != ".toml"
    return read_config(replace(saved, text="{}\n") if is_blank else saved)


def _parse(saved: Saved, is_toml: bool) -> Any:
    try:
        return (toml_edits.loads if is_toml else jsonc.loads)(saved.text)
    except json.JSONDecodeError as error:
        problem = f":{error.lineno}: not valid JSON at column {error.colno}: {error.msg}"
    except tomllib.TOMLDecodeError as error:
        problem = f": not valid TOML: {error}"
    except (RecursionError, ValueError):
        problem = ": nests too deeply, or has a number that is too long"
    fixes = (fix for sign, fix in _FIXES.items() if re.search(sign, saved.text))
    fix = next(fixes, "Correct it there.")
    raise UsageError(f"{saved.path}{problem}. {fix}")


def _entries(document: Any, path: Path, sections: tuple[Section, ...]) -> Iterator[Entry]:
    for section in sections:
        declared = at(document, (*section[:-1], "inputs")) or at(document, ("mcp.inputs",))
        inputs = {str(one.get("id")): one for one in _list(declared) if isinstance(one, dict)}
        for name, value in _table(document, section).items():
            is_off = _is_off(value) or _is_excluded(document, name)
            oauth = {key: at(document, (key,)) for key in _OAUTH_DEFAULTS}
            yield Entry(section, name, value, _workspace(path), inputs, is_off, path, oauth)
    if CODEX in sections:
        return
    for folder, project in _table(document, ("projects",)).items():
        off = _list(at(project, ("disabledMcpServers",)))
        for name, value in _table(project, ("mcpServers",)).items():
            section = ("projects", folder, "mcpServers")
            yield Entry(section, name, value, Path(folder), {}, name in off or _is_off(value), path)


def _workspace(path: Path) -> Path | None:
    folder = path.parent
    if folder.name in (".vscode", ".cursor", ".codex", ".gemini"):
        folder = folder.parent
    elif path.name == ".claude.json" or (Path.home() / ".config") in path.parents:
        return None
    return None if folder == Path.home() and folder != path.parent else folder


def _is_off(value: Any) -> bool:
    disabled, enabled = (str(at(value, (key,))).lower() for key in ("disabled", "enabled"))
    return disabled == "true" or enabled == "false"


def _is_excluded(document: Any, name: str) -> bool:
    allowed, excluded = (_list(at(document, ("mcp", key))) for key in ("allowed", "excluded"))
    return name in excluded or (bool(allowed) and name not in allowed)


def at(node: Any, keys: Section) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _table(node: Any, keys: Section) -> dict[str, Any]:
    found = at(node, keys)
    return found if isinstance(found, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
