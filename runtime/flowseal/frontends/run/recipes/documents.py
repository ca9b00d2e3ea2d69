"""Reads a client's files of settings, and makes the copies that a confined agent gets."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from flowseal.frontends.run.recipes.facts import Facts, at
from flowseal.frontends.run.recipes.recipe import Document, Table
from flowseal.messages.errors import UsageError

# `import` may have put these in the user's settings, with paths that mean nothing inside.
_OUR_HOOK = re.compile(r"flowseal.*\bhook\W+(claude-code|codex)\b")


def read(source: str) -> Table | None:
    """None if there is no such file."""
    place = "The settings on the command line" if is_inline(source) else source
    try:
        if is_inline(source):
            text = source
        elif os.path.isfile(source):
            with open(source, encoding="utf-8-sig") as file:
                text = file.read()
        else:
            return None
        table = (
            tomllib.loads(text) if source.endswith(".toml") else json.loads(text.strip() or "{}")
        )
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} cannot be read: {error}. Correct that first.") from None
    if not isinstance(table, dict):
        raise UsageError(f"{place} must hold an object. Correct that first.")
    return table


def is_inline(source: str) -> bool:
    return source.lstrip().startswith("{")


def assigned(assignments: Iterable[str]) -> Table:
    """Each is KEY=VALUE in TOML, where a text needs no quotes."""
    table: Table = {}
    for key, _, value in (one.partition("=") for one in assignments):
        for spelled in (json.dumps(value.strip()), value):
            with suppress(ValueError, RecursionError):
                table = merged(table, tomllib.loads(f"{key} = {spelled}"))
    return table


def merged(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: merged(under.get(key), value) for key, value in over.items()}
    return under + over if isinstance(under, list) and isinstance(over, list) else over


def edited(table: Table, document: Document, facts: Facts) -> Table:
    copy: Table = {}
    for keys in (keys for path in document.keep for keys in facts.places(table, path)):
        value = rewritten(at(table, keys), str)
        for key in reversed(keys):
            value = {key: value}
        copy = merged(copy, value)
    for path in document.drop:
        for keys in list(facts.places(copy, path)):
            del at(copy, keys[:-1])[keys[-1]]
    for keys in facts.places(copy, "hooks.*"):
        if isinstance(groups := at(copy, keys), list):
            groups[:] = filter(_keeps_a_hook, groups)
    return dict(merged(copy, facts.filled(document.set)))


def rewritten(tree: Any, change: Callable[[str], str]) -> Any:
    if isinstance(tree, dict):
        return {key: rewritten(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [rewritten(one, change) for one in tree]
    return change(tree) if isinstance(tree, str) else tree


def written(table: Table, path: str) -> bytes:
    if not path.endswith(".toml"):
        return json.dumps(table, indent=2).encode()
    import tomlkit

    return tomlkit.dumps(table).encode(errors="replace")


def _keeps_a_hook(group: Any) -> bool:
    if not (isinstance(group, dict) and isinstance(hooks := group.get("hooks"), list)):
        return True
    hooks[:] = (hook for hook in hooks if not _OUR_HOOK.search(str(hook)))
    return bool(hooks)
