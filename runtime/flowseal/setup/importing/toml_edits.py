"""Adds and removes one table of a TOML file, with the rest of its text untouched.

tomlkit parses and spells everything. Its own edits are used only inside an inline table: it takes
the comments that lead to the next table with one that it deletes, and a table that it inserts
among dotted keys swallows the keys that follow.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import AoT, InlineTable, Item, Table, Whitespace

from flowseal.setup.importing.saved import newline_of

_ODD_NEWLINE = re.compile(r"\r\r\n|\r(?!\n)")


def loads(text: str) -> dict[str, Any]:
    """Raises tomllib.TOMLDecodeError."""
    return tomllib.loads(_ODD_NEWLINE.sub("\n", text))


def put(
    text: str, section: Sequence[str], name: str, value: Mapping[str, Any], comment: str = ""
) -> str:
    """Sets the table, at the end of the file."""
    text = remove(text, section, name)
    newline = newline_of(text)
    while text and not text.endswith(2 * newline):
        text += newline
    text += f"# {comment}{newline}" if comment else ""
    # Dotted keys leave the table in one piece, so that a line added below it belongs to it.
    lines = [f"[{_dotted(*section, name)}]"]
    for key, item in value.items():
        if isinstance(item, dict) and item:
            lines += (f"{_dotted(key, k)} = {_inline(v).as_string()}" for k, v in item.items())
        else:
            lines.append(f"{_dotted(key)} = {_inline(item).as_string()}")
    appended = text + "".join(line + newline for line in lines)
    with suppress(tomllib.TOMLDecodeError):
        loads(appended)
        return appended
    # The section is written inline, which no header can extend.
    document = tomlkit.parse(_ODD_NEWLINE.sub("\n", text))
    _descend(document, section)[name] = _inline(dict(value))
    return document.as_string()


def remove(text: str, section: Sequence[str], name: str) -> str:
    """Comments before and after the table stay."""
    if name not in _descend(loads(text), section):
        return text
    document = tomlkit.parse(_ODD_NEWLINE.sub("\n", text))
    _blank(document, [*section, name])
    return document.as_string()


def _blank(container: Container, keys: Sequence[str]) -> None:
    """A table may stand in several places, and as a header, as dotted keys or inline."""
    for place, (key, item) in enumerate(container.body):
        if key is None or key.key != keys[0]:
            continue
        if len(keys) == 1:
            container.body[place] = None, Whitespace(_comments_after(item))
        elif isinstance(item, InlineTable):
            _descend(item, keys[1:-1]).pop(keys[-1], None)
        elif isinstance(item, Table):
            _blank(item.value, keys[1:])


def _comments_after(item: Item) -> str:
    if isinstance(item, AoT):
        return _comments_after(item.body[-1])
    text = ""
    for key, inner in reversed(item.value.body) if isinstance(item, Table) else ():
        if key is not None:
            return _comments_after(inner) + text
        text = inner.as_string() + text
    return text


def _descend(document: Any, section: Sequence[str]) -> Any:
    for key in section:
        document = document.get(key, {})
    return document


def _dotted(*keys: str) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)


def _inline(value: Any) -> Item:
    """Inside an array, tomlkit writes every table inline."""
    array = tomlkit.array()
    array.append(value)
    return array.item(0)
