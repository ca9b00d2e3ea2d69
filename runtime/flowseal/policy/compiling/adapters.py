"""Compiles `programs`, `functions` and `url` into the command of an ordinary sandboxed server."""

import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.paths import absolute
from flowseal.places.runtimes import find_runtime
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.compiling.programs import compile_program
from flowseal.policy.compiling.remote import sent_headers
from flowseal.policy.limits import SECRET
from flowseal.policy.reading.problems import Place, did_you_mean, quoted
from flowseal.policy.reading.schema import ServerTable
from flowseal.wire.json import Json, JsonObject

KINDS = ("command", "programs", "functions", "url")

_FOLDER = os.path.realpath(Path(__file__).resolve().parents[2] / "adapters")
_MAX_SETTING_BYTES = 128 * 1024 - 1  # Linux's limit for one argument
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]+")


@dataclass(frozen=True, slots=True)
class Adapter:
    """`code` is what the sandbox must show. `tools` are those known without starting it."""

    command: tuple[str, ...]
    code: tuple[str, ...]
    tools: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()


def check_kind(place: Place, table: ServerTable) -> None:
    given = [kind for kind in KINDS if getattr(table, kind)]
    if len(given) > 1:
        place.at(given[1]).error(f"cannot stand beside `{given[0]}`. Make it a server of its own.")
    own_keys = {"python": "functions", "headers": "url", "oauth": "url"}
    own_keys |= dict.fromkeys(("args", "package", "browser"), "command")
    for key, kind in own_keys.items():
        if getattr(table, key) and given and kind not in given:
            place.at(key).error(f"is only for a server with `{kind}`. Remove it.")
    for key, texts in ("command", table.command), ("args", table.args), ("env", table.env.values()):
        for name in sorted(set(SECRET.findall("\n".join(texts or ()))) - table.secrets.keys()):
            guess = did_you_mean(name, table.secrets) or "Add it there."
            place.at(key).error(f"uses {name}, which is not in `secrets`. {guess}")


def compile_adapter(
    place: Place, table: ServerTable, cwd: str | None, login_name: str | None
) -> Adapter | None:
    """None for a server that speaks MCP on stdio by itself. `login_name` is for OAuth."""
    if table.url:
        settings = [{"url": table.url, "headers": sent_headers(table), "login": login_name}]
        return adapter_for([sys.executable, "-I"], "bridge", settings, [], [])
    if table.programs:
        adapter = _programs(place, table, cwd)
    elif table.functions:
        adapter = _functions(place, table)
    else:
        return None
    if any(len(setting) > _MAX_SETTING_BYTES for setting in adapter.command):
        place.error("has a tool whose definition is over 128 KiB. Shorten it.")
    for name in table.tools:
        if name not in adapter.tools:
            guess = did_you_mean(name, adapter.tools) or "Correct or remove it."
            place.at("tools", name).warn(f"names none of the server's tools. {guess}")
    return adapter


def adapter_for(
    python: list[str], module: str, settings: Sequence[Json], code: list[str], tools: list[str]
) -> Adapter:
    command = (*python, os.path.join(_FOLDER, "start.py"), module, *map(json.dumps, settings))
    return Adapter(command, tuple(dict.fromkeys([_FOLDER, *code])), tuple(tools))


def _programs(place: Place, table: ServerTable, cwd: str | None) -> Adapter:
    seconds = table.limits.call_seconds
    # Ending a program just before the broker would keeps its output, and the sandbox.
    shared = {"home": os.path.expanduser("~"), "seconds": seconds - min(1.0, seconds / 10)}
    settings: list[JsonObject] = [shared]
    code: list[str] = []
    env = {key: os.path.expanduser(value) for key, value in table.env.items()}
    for name, program in table.programs.items():
        here = place.at("programs", name)
        if not _TOOL_NAME.fullmatch(name):
            here.error('cannot name a tool. Use letters, digits and "_-.".')
        if (setting := compile_program(here, program)) is None:
            continue
        first, *rest = ("{}".join(word[::2]) for group in setting["groups"] for word in group)
        first = absolute(first, cwd or place.folder) if "/" in first else first
        start, variables = [first], {}
        try:
            runtime = find_runtime([first, *rest], env, cwd)
        except SandboxError as error:
            fix = " Make each argument a separate item of the list." if " " in first else ""
            here.at("command").warn(f"cannot run: {error}.{fix}")
        else:
            start = list(runtime.argv[: len(runtime.argv) - len(rest)])
            variables = {key: value for key, value in runtime.env.items() if key not in env}
            code += runtime.paths
        setting["groups"][0] = [[word] for word in start]
        settings.append(setting | {"name": name, "env": variables})
    python = [sys.executable, "-I", "-S"]
    return adapter_for(python, "programs", settings, code, list(table.programs))


def _functions(place: Place, table: ServerTable) -> Adapter:
    """Nothing of the user's is imported or run here."""
    settings: dict[str, JsonObject] = {}
    code = []
    for index, entry in enumerate(table.functions):
        here = place.at("functions", index)
        source, _, name = (part.strip() for part in entry.rpartition(":"))
        is_file = "/" in source or source.endswith(".py")
        if not name.isidentifier() or not (
            is_file or all(part.isidentifier() for part in source.split("."))
        ):
            here.error(f'has {quoted(entry)}. Write "path/file.py:function" or "module:function".')
            continue
        if name in settings:
            here.error(f"has two functions named {name}. Give one a server of its own.")
        if is_file:
            path = ListedPath.at(here, source)
            if reason := path.absence():
                here.lacks(reason)
            elif not os.path.isfile(path.real):
                here.error(f"names {quoted(source)}, which is not a file. Name a .py file.")
            source = path.absolute
            code.append(source)
        settings[name] = {"file" if is_file else "module": source, "name": name}
    python = _interpreter(place.at("python"), table)
    return adapter_for([python], "functions", list(settings.values()), code, list(settings))


def _interpreter(place: Place, table: ServerTable) -> str:
    if table.python is None:
        return sys.executable
    python = absolute(table.python, place.folder)
    if os.path.isdir(python):
        python = os.path.join(python, "bin", "python")
    elif "/" not in table.python:
        python = table.python
    try:
        find_runtime([python], table.env)
    except SandboxError as error:
        place.warn(f"cannot run: {error}.")
    return python
