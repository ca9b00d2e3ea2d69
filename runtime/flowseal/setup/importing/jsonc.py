"""Reads JSON with comments and trailing commas, and edits one member with the rest untouched.

The libraries for this give values but no positions. So comments become spaces, which keeps every
position, and the standard decoder does the parsing.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowseal.setup.importing.saved import newline_of

_STRING = r'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?(?:\*/|\Z)|[\u00a0\ufeff]", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)

Key = str | int  # in an object, or in an array


@dataclass(frozen=True, slots=True)
class _Member:
    name: Key
    start: int
    value: int
    end: int
    comma: int | None


def loads(text: str) -> Any:
    """Raises json.JSONDecodeError."""
    return _DECODER.decode(_blanked(_LAST_COMMA, _blanked(_COMMENT, text)))


def put(text: str, section: Sequence[Key], name: Key, value: object) -> str:
    """Sets a member of `section`, which must exist. A new one goes first, or last in an array."""
    opening, closing, members = _find(text, section)
    newline = newline_of(text)
    outer = _indent_at(text, opening)
    indent = _indent_at(text, members[0].start) if members else outer
    step = indent[len(outer) :] or ("\t" if "\t" in outer else "  ")
    body = json.dumps(value, indent=step).replace("\n", newline + outer + step)
    if old := [member for member in members if member.name == name]:
        return text[: old[-1].value] + body + text[old[-1].end :]
    if isinstance(name, int):
        end = members[-1].end if members else opening + 1
        comma = "," if members and members[-1].comma is None else ""
        last = end + len(text[end:closing].rstrip())
        return f"{text[:end]}{comma}{text[end:last]}{newline}{outer}{step}{body}{text[last:]}"
    ending = "," if members else newline + outer
    added = f"{newline}{outer}{step}{json.dumps(name)}: {body}{ending}"
    return text[: opening + 1] + added + text[opening + 1 :]


def remove(text: str, section: Sequence[Key], name: Key) -> str:
    """Comments before and after the member stay."""
    *_, members = _find(text, section)
    index = next((i for i, member in enumerate(members) if member.name == name), None)
    if index is None:
        return text
    member = members[index]
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif index and (comma := members[index - 1].comma):
        before = before[:comma] + before[comma + 1 :]
    rest_of_line = re.match(r"[ \t]*(\r\n|\n|\r)", after)
    if rest_of_line and before.rstrip(" \t").endswith(("\n", "\r")):
        before, after = before.rstrip(" \t"), after[rest_of_line.end() :]
    # A name may be given twice.
    return remove(before + after, section, name) if isinstance(name, str) else before + after


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _find(text: str, section: Sequence[Key]) -> tuple[int, int, list[_Member]]:
    """Where the section opens and closes, and its members."""
    with_commas = _blanked(_COMMENT, text)
    plain = _blanked(_LAST_COMMA, with_commas)

    def skip(position: int) -> int:
        space = _SPACE.match(with_commas, position)
        return space.end() if space else position

    def members_at(opening: int) -> tuple[int, list[_Member]]:
        found: list[_Member] = []
        position = skip(opening + 1)
        while plain[position] not in "]} ":  # a blank is a comma that follows nothing
            name: Key = len(found)
            value = position
            if plain[opening] == "{":
                name, end = _DECODER.raw_decode(plain, position)
                value = skip(skip(end) + 1)
            end = _DECODER.raw_decode(plain, value)[1]
            comma = skip(end) if with_commas[skip(end)] == "," else None
            found.append(_Member(name, position, value, end, comma))
            position = skip(end if comma is None else comma + 1)
        return position, found

    opening = skip(0)
    for key in section:
        opening = [member for member in members_at(opening)[1] if member.name == key][-1].value
    return opening, *members_at(opening)


def _indent_at(text: str, position: int) -> str:
    line = text[max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]
