"""Adds and removes one table of a TOML file, with the rest of its text untouched."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import tomlkit

from flowseal.setup.importing.saved import newline_of

_HEADER = re.compile(r"[ \t]*\[")


def loads(text: str) -> dict[str, Any]:
    """Raises tomllib.TOMLDecodeError."""
    return tomllib.loads(re.sub(r"\r{1,2}\n|\r", "\n", text))


def put(
    text: str, section: Sequence[str], name: str, value: Mapping[str, Any], comment: str = ""
) -> str:
    """Sets the table, at the end of the file."""
    text, newline = remove(text, section, name), newline_of(text)
    if text and not text.endswith(("\n", "\r")):
        text += newline
    if text and not text.endswith(2 * newline):
        text += newline
    text += f"# {comment}{newline}" if comment else ""
    lines = [f"[{_dotted([*section, name])}]"]
    for key, item in value.items():
        pairs = item.items() if isinstance(item, dict) else [(None, item)]
        lines += (f"{_dotted([key] if k is None else [key, k])} = {_inline(v)}" for k, v in pairs)
    appended = text + "".join(line + newline for line in lines)
    with suppress(tomllib.TOMLDecodeError):
        loads(appended)
        return appended
    # The section is written inline, which no header can extend.
    document = tomlkit.parse(text)
    _descend(document, section)[name] = tomlkit.value(_inline(dict(value)))
    return document.as_string()


def remove(text: str, section: Sequence[str], name: str) -> str:
    """tomlkit would also take the comments that lead to the next table, so lines come first."""
    expected = loads(text)
    if _descend(expected, section).pop(name, None) is None:
        return text
    kept: list[str] = []
    trailing: list[str] = []
    inside = False
    for line in re.findall(r"[^\r\n]*(?:\r*\n|\r)|[^\r\n]+", text):
        if (keys := _header_keys(line)) is not None:
            inside = keys[: len(section) + 1] == [*section, name]
            kept += [] if inside and not "".join(trailing).strip() else trailing
            trailing = []
        if not inside:
            kept.append(line)
        else:
            trailing = [*trailing, line] if line.strip()[:1] in ("", "#") else []
    cut = "".join(kept + trailing)
    with suppress(tomllib.TOMLDecodeError):
        got = loads(cut)
        _descend(got, section)
        if got == expected:
            return cut
    document = tomlkit.parse(text)
    del _descend(document, section)[name]
    return document.as_string()


def _descend(document: Any, section: Sequence[str]) -> Any:
    for key in section:
        document = document[key] if key in document else document.setdefault(key, {})
    return document


def _header_keys(line: str) -> list[str] | None:
    if not _HEADER.match(line):
        return None
    try:
        node: Any = tomllib.loads(line.strip())
    except tomllib.TOMLDecodeError:
        return None
    keys = []
    while isinstance(node, dict) and node:
        key, node = next(iter(node.items()))
        keys.append(key)
    return keys


def _dotted(keys: Sequence[str]) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _inline(key) for key in keys)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{_dotted([key])} = {_inline(item)}" for key, item in value.items())
        return f"{{ {pairs} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, str):
        # tomlkit writes escapes of TOML 1.1, such as \e, which tomllib refuses.
        text = re.sub(r'["\\]', r"\\\g<0>", value)
        return '"' + re.sub(r"[\0-\x1f\x7f]", lambda c: f"\\u{ord(c[0]):04x}", text) + '"'
    return str(tomlkit.item(value).as_string())
