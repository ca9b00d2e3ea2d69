"""Compiles `programs`, `functions` and `url` into the command of an ordinary sandboxed server."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import find_runtime
from flowseal.policy.compiling.folders import ListedPath, absence, absolute
from flowseal.policy.limits import SECRET
from flowseal.policy.programs import compile_program
from flowseal.policy.reading.lines import Place
from flowseal.policy.reading.problems import Findings, did_you_mean, quoted
from flowseal.policy.reading.schema import ServerTable
from flowseal.policy.remote import sent_headers
from flowseal.wire.json import JsonObject

KINDS = ("command", "programs", "functions", "url")

_FOLDER = os.path.realpath(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../adapters"))
_MAX_SETTING_BYTES = 128 * 1024 - 1  # Linux's limit for one argument
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True, slots=True)
class Adapter:
    """`code` is what the sandbox must show. `tools` are those known without starting it."""

    command: tuple[str, ...]
    code: tuple[str, ...]
    tools: tuple[str, ...] = ()


def check_kind(place: Place, table: ServerTable, findings: Findings) -> None:
    given = [kind for kind in KINDS if getattr(table, kind)]
    if len(given) > 1:
        findings.error(
            (*place, given[1]), f"cannot stand beside `{given[0]}`. Make it a server of its own."
        )
    own_keys = {"python": "functions", "headers": "url", "args": "command", "package": "command"}
    for key, kind in own_keys.items():
        if getattr(table, key) and given and kind not in given:
            findings.error((*place, key), f"is only for a server with `{kind}`. Remove it.")
    for key, texts in ("command", table.command), ("args", table.args), ("env", table.env.values()):
        for name in sorted(set(SECRET.findall("\n".join(texts or ()))) - table.secrets.keys()):
            guess = did_you_mean(name, table.secrets) or "Add it there."
            findings.error((*place, key), f"uses {name}, which is not in `secrets`. {guess}")


def compile_adapter(
    place: Place, table: ServerTable, base: Path, cwd: str | None, findings: Findings
) -> Adapter | None:
    """None for a server that speaks MCP on stdio by itself."""
    if table.url:
        settings = [{"url": table.url, "headers": sent_headers(table)}]
        return _adapter([sys.executable, "-I"], "bridge", settings, [], [])
    if table.programs:
        adapter = _programs(place, table, base, cwd, findings)
    elif table.functions:
        adapter = _functions(place, table, base, findings)
    else:
        return None
    if any(len(setting) > _MAX_SETTING_BYTES for setting in adapter.command):
        findings.error(place, "has a tool whose definition is over 128 KiB. Shorten it.")
    for name in table.tools:
        if name not in adapter.tools:
            guess = did_you_mean(name, adapter.tools) or "Correct or remove it."
            findings.warn((*place, "tools", name), f"names none of the server's tools. {guess}")
    return adapter


def _adapter(
    python: list[str], module: str, settings: list[JsonObject], code: list[str], tools: list[str]
) -> Adapter:
    command = (*python, os.path.join(_FOLDER, "start.py"), module, *map(json.dumps, settings))
    return Adapter(command, tuple(dict.fromkeys([_FOLDER, *code])), tuple(tools))


def _programs(
    place: Place, table: ServerTable, base: Path, cwd: str | None, findings: Findings
) -> Adapter:
    seconds = table.limits.call_seconds
    # Ending a program just before the broker would keeps its output, and the sandbox.
    shared = {"home": os.path.expanduser("~"), "seconds": seconds - min(1.0, seconds / 10)}
    settings: list[JsonObject] = [shared]
    code: list[str] = []
    env = {key: os.path.expanduser(value) for key, value in table.env.items()}
    for name, program in table.programs.items():
        at = (*place, "programs", name)
        if not _TOOL_NAME.fullmatch(name):
            findings.error(at, 'cannot name a tool. Use letters, digits and "_-.".')
        if (setting := compile_program(at, program, findings)) is None:
            continue
        first, *rest = ("{}".join(word[::2]) for group in setting["groups"] for word in group)
        first = absolute(first, Path(cwd or base)) if "/" in first else first
        start, variables = [first], {}
        try:
            runtime = find_runtime([first, *rest], env, cwd)
        except SandboxError as error:
            fix = " Make each argument a separate item of the list." if " " in first else ""
            findings.warn((*at, "command"), f"cannot run: {error}.{fix}")
        else:
            start = list(runtime.argv[: len(runtime.argv) - len(rest)])
            variables = {key: value for key, value in runtime.env.items() if key not in env}
            code += runtime.paths
        setting["groups"][0] = [[word] for word in start]
        settings.append(setting | {"name": name, "env": variables})
    python = [sys.executable, "-I", "-S"]
    return _adapter(python, "programs", settings, code, list(table.programs))


def _functions(place: Place, table: ServerTable, base: Path, findings: Findings) -> Adapter:
    """Nothing of the user's is imported or run here."""
    settings: dict[str, JsonObject] = {}
    code = []
    for index, entry in enumerate(table.functions):
        at = (*place, "functions", index)
        source, _, name = (part.strip() for part in entry.rpartition(":"))
        is_file = "/" in source or source.endswith(".py")
        if not name.isidentifier() or not (
            is_file or all(part.isidentifier() for part in source.split("."))
        ):
            findings.error(
                at, f'has {quoted(entry)}. Write "path/file.py:function" or "module:function".'
            )
            continue
        if name in settings:
            findings.error(at, f"has two functions named {name}. Give one a server of its own.")
        if is_file:
            path = ListedPath.at(at, source, base)
            if reason := absence(path):
                findings.error(at, reason)
            elif not os.path.isfile(path.real):
                findings.error(at, f"names {quoted(source)}, which is not a file. Name a .py file.")
            source = path.absolute
            code.append(source)
        settings[name] = {"file" if is_file else "module": source, "name": name}
    python = _interpreter((*place, "python"), table, base, findings)
    return _adapter([python], "functions", list(settings.values()), code, list(settings))


def _interpreter(place: Place, table: ServerTable, base: Path, findings: Findings) -> str:
    if table.python is None:
        return sys.executable
    python = absolute(table.python, base)
    if os.path.isdir(python):
        python = os.path.join(python, "bin", "python")
    elif "/" not in table.python:
        python = table.python
    try:
        find_runtime([python], table.env)
    except SandboxError as error:
        findings.warn(place, f"cannot run: {error}.")
    return python
