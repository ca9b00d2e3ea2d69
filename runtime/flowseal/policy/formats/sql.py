"""What statements would destroy, by SQLite's or PostgreSQL's own rules for quotes and comments."""

import re
from collections.abc import Iterator
from itertools import groupby

from flowseal.wire.json import Json

_SQLITE = re.compile(
    r"""(?P<comment>--[^\n]*+|/\*.*?(?:\*/|\Z))
    |'(?:[^']|'')*+'?|"(?:[^"]|"")*+"?|`(?:[^`]|``)*+`?|\[[^\]]*+\]?
    |(?!\ufeff)[\w$\x80-\U0010ffff]++|[^\s\ufeff]""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_POSTGRES = re.compile(
    r"""(?P<comment>--[^\n\r]*+|/\*.*?(?:\*/|\Z))
    |(?P<tag>\$(?!\d)[\w\x80-\U0010ffff]*+\$).*?(?:(?P=tag)|\Z)
    |'(?:[^']|'')*+'?|"(?:[^"]|"")*+"?
    |\d++|[\w\x80-\U0010ffff][\w$\x80-\U0010ffff]*+|\S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_KIND = re.compile(
    r"((materialized |foreign )?(table|view|index|trigger|column|schema|database|sequence|type"
    r"|function|procedure|constraint|role|user|policy|extension) )?(concurrently )?(if exists )?"
)
_ONE_VALUE = re.compile(r"where [a-z_]\w* = (\d+|'[^']+')", re.IGNORECASE | re.ASCII)
_UNREAD: Json = ["whatever these statements remove"]


def read_losses(text: str) -> list[Json]:
    """The names of each thing that is dropped, deleted from, or overwritten in every row.

    Rows that are chosen by one value go by that value too, as in "delete order 17".
    """
    tokens = [found[0] for found in _SQLITE.finditer(text) if not found["comment"]]
    return [loss for statement in _statements(tokens) for loss in _losses(statement)]


def read_postgres_losses(text: str) -> list[Json]:
    """Likewise. Code may do anything, and so may text whose quotes or comments are in doubt."""
    found = list(_POSTGRES.finditer(text))
    statements = _statements([one[0] for one in found if not one["comment"]])
    # Comments nest, and what a backslash does to a quote depends on the session's settings.
    is_unclear = "\\'" in text or any("/*" in (one["comment"] or "")[2:] for one in found)
    runs_code = any(tokens[0].lower() in ("do", "call") for tokens in statements)
    losses = [loss for statement in statements for loss in _losses(statement)]
    return [*losses, _UNREAD] if is_unclear or runs_code else losses


def _statements(tokens: list[str]) -> list[list[str]]:
    return [list(group) for ends, group in groupby(tokens, ";".__eq__) if not ends]


def _losses(tokens: list[str]) -> Iterator[Json]:
    words = [token.lower() for token in tokens]
    overwrites = "where" not in words and "insert" not in words
    for at, word in enumerate(words):
        after = words[at + 1 : at + 2]
        if word == "drop" or (word == "truncate" and at == 0):
            yield from ([name] for name in _names(tokens, _past_kind(words, at + 1), at == 0))
        elif word == "delete" and after == ["from"]:
            value = _ONE_VALUE.fullmatch(" ".join(tokens[at + 3 : at + 9]))
            yield [*_names(tokens, at + 2), *([value[1].strip("'")] if value else [])]
        elif word == "update" and overwrites and words[0] in ("update", "with", "explain"):
            yield [*_names(tokens, at + (3 if after == ["or"] else 1))]


def _past_kind(words: list[str], at: int) -> int:
    kind = _KIND.match(" ".join(words[at : at + 6]))
    return at + len(kind[0].split()) if kind else at


def _names(tokens: list[str], at: int, is_list: bool = False) -> Iterator[str]:
    """Without their schemas and their quotes."""
    while True:
        at += "".join(tokens[at : at + 1]).lower() == "only"
        at += 2 * (tokens[at + 1 : at + 2] == ["."])
        yield "".join(tokens[at : at + 1]).strip("'\"`[]").strip() or "a table with no name"
        if not is_list or tokens[at + 1 : at + 2] != [","]:
            return
        at += 2
