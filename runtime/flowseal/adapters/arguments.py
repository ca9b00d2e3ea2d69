"""Fills a program's argument list with a call's values, so that each stays what it was meant as."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

from .checking import JsonObject, ToolError


def command_line(program: JsonObject, given: JsonObject, home: str) -> list[str]:
    """`given` fits the program's schema. A word is fixed text and arguments' names in turn."""
    known = program["schema"]["properties"]
    values = {name: one["default"] for name, one in known.items() if "default" in one} | given
    line = []
    for index, group in enumerate(program["groups"]):
        names = dict.fromkeys(name for word in group for name in word[1::2])
        texts = {name: _texts(program, name, values.get(name), home) for name in names}
        if not all(texts.values()):
            continue
        for turn in range(max(map(len, texts.values()), default=1)):
            chosen = {name: each[turn % len(each)] for name, each in texts.items()}
            for word in group:
                filled = "".join(chosen[part] if at % 2 else part for at, part in enumerate(word))
                if len(word) > 1 and index < program["operands_from"]:
                    _refuse_option(program, word, filled, chosen)
                line.append(filled)
    return line


def _texts(program: JsonObject, name: str, value: Any, home: str) -> list[str]:
    """One text for each time that the argument's group appears."""
    if name in program["flags"]:
        return [program["flags"][name]] if value else []
    if value is None:
        return []
    schema = program["schema"]["properties"][name]
    kind = schema.get("items", schema)["type"]
    texts = [_spelled(item, kind) for item in (value if isinstance(value, list) else [value])]
    if any("\0" in text for text in texts):
        raise ToolError(f"`{name}` holds a NUL character, which no program can be given.")
    return [_path(name, text, home) for text in texts] if name in program["paths"] else texts


def _spelled(value: Any, kind: str) -> str:
    if kind == "boolean":
        return "true" if value else "false"
    if kind == "integer":
        return str(int(value))
    # Few programs read an exponent.
    return format(Decimal(repr(value)), "f") if kind == "number" else str(value)


def _path(name: str, text: str, home: str) -> str:
    """Starting with `/` or `.` keeps it from being read as an option, a URL or `@file`."""
    if not text:
        raise ToolError(f"`{name}` is empty. Give a path.")
    if text == "~" or text.startswith("~/"):
        return home + text[1:]
    return text if text.partition("/")[0] in ("", ".", "..") else f"./{text}"


def _refuse_option(
    program: JsonObject, word: list[str], filled: str, chosen: dict[str, str]
) -> None:
    start, name = word[:2]
    authors = name in program["flags"] or "enum" in program["schema"]["properties"][name]
    if authors and chosen[name]:
        return
    if not start and filled.startswith("-"):
        raise ToolError(f"`{name}` cannot start with a dash, as the program would see an option.")
    if start.startswith("-") and "=" not in start and not chosen[name]:
        raise ToolError(f"`{name}` cannot be empty, as {start} would take the next argument.")
