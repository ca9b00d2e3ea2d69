"""`Name: value` lines, a blank line and a body.

Servers print values unescaped, and a subject can hold line breaks. It can thus end the head early,
with lines of its author's choosing, and push the true lines into the body. A body that repeats
those lines looks the same, so neither is read.
"""

import re
from collections.abc import Iterable

from flowseal.wire.json import JsonObject

BODY = "body"

_FIELD = re.compile(r"([A-Za-z][\w -]{0,63}):(?: (.*))?", re.ASCII)
_BREAK = re.compile(r"\r?\n")
_BLANK = re.compile(r"\r?\n\r?\n")


def read_headers(text: str) -> JsonObject:
    """The fields by name, and `body`. No name may come twice, in the head or in the body."""
    fields, body = head_and_body(text)
    if has_field(body, fields):
        raise ValueError("the body repeats a field")
    return {**fields, BODY: body}


def head_and_body(text: str) -> tuple[dict[str, str], str]:
    head, *rest = _BLANK.split(text, maxsplit=1)
    fields: dict[str, str] = {}
    seen = {BODY}
    for line in _BREAK.split(head if rest else head.rstrip("\r\n")):
        match = _FIELD.fullmatch(line)
        if not match or match[1].lower() in seen:
            raise ValueError("not a head of distinct fields")
        seen.add(match[1].lower())
        fields[match[1]] = match[2] or ""
    return fields, "".join(rest)


def has_field(text: str, names: Iterable[str]) -> bool:
    """Whether a line starts with one of these names, as a field would."""
    wanted = {name.lower() for name in names}
    starts = (line.partition(":") for line in text.split("\n"))
    return any(colon and name.lower() in wanted for name, colon, _ in starts)
