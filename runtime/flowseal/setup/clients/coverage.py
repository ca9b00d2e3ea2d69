"""Says what of each client passes through flowseal, and what does not."""

import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from flowseal.messages.errors import UsageError
from flowseal.setup.clients.codex_trust import is_trusted
from flowseal.setup.clients.hook_lists import Hook, ours
from flowseal.setup.clients.hooking import borrowed, gateways
from flowseal.setup.clients.launch import option
from flowseal.setup.clients.levels import TITLES, Level, project_level, user_level
from flowseal.setup.importing.configs import Config, at, read_or_begin
from flowseal.setup.importing.importer import is_gateway
from flowseal.wire.hooks import ANSWER_SECONDS, BEFORE, EVENTS, FAIL_CLOSED

Hooks = Literal["installed", "missing", "stale", "disabled", "unsupported"]

_PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini"}
# Each setting that stops every hook, and the value that does it.
_SWITCHES: dict[str, dict[tuple[str, ...], bool]] = {
    "claude-code": {("disableAllHooks",): True},
    "codex": {("features", "hooks"): False, ("features", "codex_hooks"): False},
    "gemini": {("hooksConfig", "enabled"): False},
    "vscode": {("chat.useHooks",): False},
}


@dataclass(frozen=True)
class Gap:
    kind: str
    detail: str
    fix: str = ""


@dataclass
class Coverage:
    client: str
    hooks: Hooks = "installed"
    covered: list[str] = field(default_factory=list)
    uncovered: list[Gap] = field(default_factory=list)


def survey(project: Path, options: list[str]) -> Iterator[Coverage]:
    """Each client that this user or project has. `options` go into the commands that mend."""
    for client in TITLES:
        levels = _levels(client, project)
        signs = [*(one.parent for one in levels[0].configs if one.parent != Path.home())]
        signs += (file for level in levels for file in level.files)
        if any(map(os.path.exists, signs)) or shutil.which(_PROGRAMS.get(client, "")):
            yield coverage(client, project, options)


def coverage(client: str, project: Path | None, options: list[str]) -> Coverage:
    return _Survey(client, _levels(client, project), options).run()


def _levels(client: str, project: Path | None) -> list[Level]:
    is_project = project and project.resolve() != Path.home().resolve()
    return [
        user_level(client),
        *([project_level(client, project)] if project and is_project else ()),
    ]


class _Survey:
    def __init__(self, client: str, levels: list[Level], options: list[str]) -> None:
        self._client, self._levels = client, levels
        self._found = Coverage(client)
        self._files: dict[Path, Config] = {}
        lenders = borrowed(levels[-1])
        paths = [file for one in levels for file in one.files]
        for path in filter(os.path.exists, paths + [f for one in lenders for f in one.hook_files]):
            try:
                self._files[path] = read_or_begin(path)
            except UsageError as error:
                self._gap("unreadable", str(error))
        self._gateways = [words for level in levels for words in gateways(level)]
        self._hooks = {
            path: (level, hooks)
            for level in (*lenders, *levels)
            for path in level.hook_files
            if (hooks := list(ours(self._at(path), level.client)))
        }
        lines = [*self._gateways, *(hooks[0].words for _, hooks in self._hooks.values())]
        self._options = _places(lines[0]) if lines else options

    def run(self) -> Coverage:
        self._servers()
        if self._client not in EVENTS:
            self._found.hooks = "unsupported"
            self._gap("hooks", "It has no hooks, so its own tools and connectors are not seen.")
            return self._found
        self._own_tools()
        self._limits()
        return self._found

    def _servers(self) -> None:
        for path, config in self._files.items():
            running = [entry for entry in config.entries if not entry.disabled]
            if any(map(is_gateway, running)):
                self._found.covered.append(f"The servers behind the gateway in {path}.")
            if names := [entry.name for entry in running if not is_gateway(entry)]:
                detail = f"These servers in {path} run outside the gateway, with no sandbox: "
                self._gap("servers", f"{detail}{', '.join(names)}.", self._import(path))

    def _own_tools(self) -> None:
        if not self._hooks:
            configs = self._levels[0].configs
            config = next((one for one in configs if one.parent.is_dir()), configs[0])
            self._fault("missing", "Its hooks are missing.", self._import(config))
        for path, (level, hooks) in self._hooks.items():
            if reason := self._staleness(level.client, hooks):
                self._fault(
                    "stale", f"The hooks in {path} are stale: {reason}.", self._import(path)
                )
            self._permission(level, path, hooks)
        for keys, value in _SWITCHES.get(self._client, {}).items():
            source, setting = self._setting(*keys)
            if setting is value:
                name = ".".join(keys)
                self._fault("disabled", f"{name} disables every hook.", f"Remove it from {source}")
        if self._found.hooks == "installed":
            is_local = all(level.project for level, _ in self._hooks.values())
            only = ", in this project only" if is_local else ""
            files = " and ".join(map(str, self._hooks))
            self._found.covered.append(f"Its own tools{only}, by the hooks in {files}.")
        # Claude Code and Gemini CLI run a command only once.
        if len(self._hooks) > 1 and self._client not in ("claude-code", "gemini"):
            fix = self._import([*self._hooks][-1])
            self._gap("doubled", "Two files have the hooks, so each event is sent twice.", fix)

    def _staleness(self, client: str, hooks: list[Hook]) -> str:
        least = ANSWER_SECONDS * (1000 if client == "gemini" else 1)
        for event, phase in EVENTS[client].items():
            whole = (one for one in hooks if one.matcher in (None, "", "*", ".*"))
            if (hook := next((one for one in whole if one.event == event), None)) is None:
                return f"{event} has none for every tool"
            timeout = hook.value.get("timeout")
            if not shutil.which(os.path.expanduser(hook.words[0])):
                return f"{hook.words[0]} is gone"
            if hook.value.get("async") or (isinstance(timeout, int | float) and timeout <= least):
                return f"the client does not wait for that of {event}"
            keys = FAIL_CLOSED[client] if phase == BEFORE else {}
            if any(hook.value.get(key) != value for key, value in keys.items()):
                return "a call runs if its hook fails"
            if self._gateways and _places(hook.words) not in map(_places, self._gateways):
                return "they name another policy or state folder than the gateway does"
        return ""

    def _permission(self, level: Level, path: Path, hooks: list[Hook]) -> None:
        if self._client == "codex":
            config = self._at(self._levels[0].configs[0])
            if not all(is_trusted(config, path, hook) for hook in hooks):
                detail = f"Codex does not trust the hooks in {path}, or has them disabled."
                self._fault("disabled", detail, self._import(path))
            folders = [level.project, *level.project.parents] if level.project else []
            trust = (at(config, ("projects", str(one.resolve()), "trust_level")) for one in folders)
            if folders and next(filter(None, trust), None) != "trusted":
                detail = "Codex ignores the hooks of a project that it does not trust."
                self._fault("disabled", detail, f"Start codex in {level.project}, and trust it")
        elif self._client == "gemini":
            source, off = self._setting("hooksConfig", "disabled")
            names = (hook.value.get("name") or hook.value["command"] for hook in hooks)
            if isinstance(off, list) and any(name in off for name in names):
                self._fault("disabled", "hooksConfig.disabled lists them.", f"Edit it in {source}")
        elif level.client == "vscode":
            place = ".github/hooks" if level.project else "~/.copilot/hooks"
            source, is_on = self._setting("chat.hookFilesLocations", place)
            if is_on is False:
                detail = f"chat.hookFilesLocations leaves out {place}."
                self._fault("disabled", detail, f"Edit it in {source}")

    def _limits(self) -> None:
        if self._client == "codex" and self._setting("web_search")[1] != "disabled":
            fix = f'Put web_search = "disabled" at the top of {self._levels[0].configs[0]}'
            self._gap("web_search", "Its hosted web search fires no hook.", fix)
        if not FAIL_CLOSED[self._client]:
            detail = "It has no fail-closed option, so a call runs if the hook is stopped or hangs."
            self._gap("fail_closed", detail)
        program = _PROGRAMS.get(self._client)
        detail = "Its shell is not confined: a command that hides what it does can evade the hooks."
        self._gap("shell", detail, f"flowseal run -- {program}" if program else "")

    def _at(self, path: Path, *keys: str) -> Any:
        return at(self._files[path].document, keys) if path in self._files else None

    def _setting(self, *keys: str) -> tuple[Path | None, Any]:
        """A project's value overrides the user's."""
        paths = (file for level in reversed(self._levels) for file in level.files)
        values = ((path, self._at(path, *keys)) for path in paths)
        return next((one for one in values if one[1] is not None), (None, None))

    def _import(self, path: Path) -> str:
        return shlex.join(["flowseal", "import", str(path), "--rewrite", *self._options])

    def _fault(self, hooks: Hooks, detail: str, fix: str) -> None:
        self._found.hooks = hooks
        self._gap("hooks", f"{detail} Its own tools are not covered.", fix)

    def _gap(self, kind: str, detail: str, fix: str = "") -> None:
        self._found.uncovered.append(Gap(kind, detail, fix))


def _places(words: list[str]) -> list[str]:
    return [*option(words, "--policy"), *option(words, "--state")]
