"""Puts a person's name where a policy with `[people]` says `{user}`."""

import re
from collections.abc import Iterator
from typing import Any

from flowseal.flow.separation import USER
from flowseal.policy.reading.lines import Keys
from flowseal.policy.reading.problems import Place

# `{{user}}` is a program's own braces, and `${user}` a variable.
PLACEHOLDER = re.compile(r"(?<![{$])\{user\}")

_OF_A_SERVER = (
    *("read", "write", "home", "cwd", "mounts", "command", "args", "env", "programs"),
    *("url", "headers", "custodians", "requests", "tools"),
)


def fill(top: Place, document: dict[str, Any], name: str) -> None:
    """Works on the parsed file, before the schema. What is malformed is left for the schema."""
    templates = top.findings.templates
    if isinstance(paths := document.get("paths"), dict):
        named = {written: PLACEHOLDER.sub(name, written) for written in paths}
        templates.update({("paths", new): old for old, new in named.items() if old != new})
        document["paths"] = {named[written]: entry for written, entry in paths.items()}
    for keys, holder, text in list(_texts((), document)):
        if not PLACEHOLDER.search(text):
            continue
        if fault := _fault(keys, document):
            top.at(*keys).error(fault)
        templates[keys] = text
        holder[keys[-1]] = PLACEHOLDER.sub(name, text)


def _texts(keys: Keys, holder: Any) -> Iterator[tuple[Keys, Any, str]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, str):
            yield (*keys, key), holder, value
        elif isinstance(value, dict | list):
            yield from _texts((*keys, key), value)


def _fault(keys: Keys, document: dict[str, Any]) -> str | None:
    match keys:
        case ("servers", _, "env", "PATH") | ("servers", _, *_, "command", 0):
            return f"cannot hold {USER}, since code is the same for all. Pass it as an argument."
        case ("servers", server, "programs", tool, "command", *_):
            arguments = document["servers"][server]["programs"][tool].get("arguments")
            if isinstance(arguments, dict) and "user" in arguments:
                return f"has {USER}, which is the person who signed in. Rename the argument `user`."
        case ("servers", _, "secrets", _, "file"):
            pass
        case ("servers", _, key, *_) if key in _OF_A_SERVER:
            pass
        case _:
            return (
                f"cannot hold {USER}. That is for a key of [paths], a secret's `file`, and a "
                f"server's {', '.join(_OF_A_SERVER)}."
            )
    return None
