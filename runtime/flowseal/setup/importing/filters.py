"""Which of a server's tools its client offers: by the entry, and by rules that name the server.

Those rules no longer match once the tools are the gateway's, so they must move into the policy.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

from flowseal.messages.errors import UsageError
from flowseal.policy.reading.profiles import Document
from flowseal.setup.clients.levels import project_level, user_level
from flowseal.setup.importing.configs import Entry, Untakeable, at, read_or_begin

_HIDING = ("disabled_tools", "disabledTools", "excludeTools", "excludedTools", "blockedTools")
_ALLOWING = ("enabled_tools", "enabledTools", "includeTools", "allowedTools", "allowed_tools")
KEYS = (*_HIDING, *_ALLOWING, "tools")


@dataclass
class Filter:
    """Patterns as the policy takes them."""

    hide: list[str] = field(default_factory=list)
    only: list[str] | None = None

    def allow(self, names: list[str]) -> None:
        if "*" not in names:
            self.only = [name for name in names if self.only is None or name in self.only]

    def keys_beside(self, profile: Document) -> dict[str, list[str]]:
        """The policy's keys replace a profile's, so they must hide all that it does."""
        keys = {"hide": [*profile.get("hide", []), *self.hide]} if self.hide else {}
        if self.only is None:
            return keys
        usual = profile.get("only", ["*"])
        only = [name for name in self.only if any(fnmatchcase(name, one) for one in usual)]
        return keys | ({"only": only} if only else {"hide": ["*"]})

    def ignore_as_mcp_remote(self, argv: list[str]) -> None:
        words = [part for word in argv for part in re.split(r"(?<=^--ignore-tool)=", word)]
        named = [name for option, name in pairwise(words) if option == "--ignore-tool"]
        self.hide += _patterns(named, "--ignore-tool")


def filter_of(entry: Entry, notes: list[str]) -> Filter:
    found, raw = Filter(), entry.value
    for key in _HIDING:
        found.hide += _patterns(raw.get(key) or [], key)
    for key in _ALLOWING:
        if raw.get(key) is not None:
            found.allow(_patterns(raw[key], key))
    if isinstance(tools := raw.get("tools"), dict):
        off = [name for name, one in tools.items() if False in (one, at(one, ("enabled",)))]
        found.hide += _patterns(off, "tools")
        if any(isinstance(one, dict) and one.keys() - {"enabled"} for one in tools.values()):
            notes.append("Of its `tools`, only which are switched off was carried over.")
    elif tools is not None:
        found.allow(_patterns(tools, "tools"))
    for file, settings in _settings(entry):
        denied = (("permissions", "deny"), ("tools", "exclude"), ("excludeTools",))
        for keys in denied:
            found.hide += _patterns([*_tools_named(entry, at(settings, keys))], keys[-1])
        if asked := [*_tools_named(entry, at(settings, ("permissions", "ask")))]:
            notes.append(
                f"{file} has the client ask before its {', '.join(asked)}. Behind the gateway, "
                "such a rule must name the server flowseal."
            )
    return found


def is_switched_off(entry: Entry) -> bool:
    """By its own file, or by another of the client's."""
    return entry.disabled or any(
        entry.name in _texts(at(settings, ("disabledMcpjsonServers",)))
        for _, settings in (_settings(entry) if entry.file.name == ".mcp.json" else ())
    )


def client_variable(entry: Entry, name: str) -> Any:
    """As the client has it, from its settings or from the shell."""
    stated = [at(settings, ("env", name)) for _, settings in _settings(entry)]
    return next(filter(None, reversed(stated)), os.environ.get(name))


def _settings(entry: Entry) -> Iterator[tuple[Path, Any]]:
    client = {"claude": "claude-code", "gemini": "gemini"}.get(entry.client)
    if client is None:
        return
    project = project_level(client, entry.workspace).hook_files if entry.workspace else ()
    for file in (*user_level(client).hook_files, *reversed(project)):
        try:
            yield file, read_or_begin(file).document
        except UsageError as error:
            raise Untakeable(
                f"settings that may disable its tools cannot be read. {error}"
            ) from None


def _tools_named(entry: Entry, rules: Any) -> Iterator[str]:
    server = re.escape(re.sub(r"[^\w-]", "_", entry.name))
    for rule in _texts(rules):
        if found := re.fullmatch(
            rf"(?:mcp__)?{server}__(.+)|mcp_{server}_(.+)|mcp__{server}", rule
        ):
            yield found[1] or found[2] or "*"


def _texts(value: Any) -> list[str]:
    return [one for one in value if isinstance(one, str)] if isinstance(value, list) else []


def _patterns(names: Any, key: str) -> list[str]:
    """Only `*` is a wildcard in a client. Gemini CLI lets a name be followed by its arguments."""
    names = names.split(",") if isinstance(names, str) else names
    if names != _texts(names) or "\0" in "".join(names):
        raise Untakeable(f'its `{key}` is not a list of names. Write it like ["a", "b"].')
    bare = (name.partition("(")[0].strip() for name in names)
    return [re.sub(r"([?[])", r"[\1]", name) for name in bare if name]
