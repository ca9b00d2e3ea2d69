"""What a statement would destroy, by SQLite's own rules for quotes and comments."""

import re

from flowseal.wire.json import Json

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*+|/\*.*?(?:\*/|\Z))
    |'(?:[^']|'')*+'?|"(?:[^"]|"")*+"?|`(?:[^`]|``)*+`?|\[[^\]]*+\]?
    |(?!\ufeff)[\w$\x80-\U0010ffff]++|[^\s\ufeff]""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_KINDS = ("table", "view", "index", "trigger", "column")
_ONE_VALUE = re.compile(r"where [a-z_]\w* = (\d+|'[^']+')(?: ;)?", re.IGNORECASE | re.ASCII)


def read_losses(statement: str) -> list[Json]:
    """The names of each thing that is dropped, deleted from, or overwritten in every row.

    Rows that are chosen by one value go by that value too, as in "delete order 17".
    """
    tokens = [found[0] for found in _TOKEN.finditer(statement) if not found["comment"]]
    words = [token.lower() for token in tokens]
    overwrites = "where" not in words and "insert" not in words
    losses: list[Json] = []
    for at, word in enumerate(words):
        after = words[at + 1 : at + 4]
        if word == "drop":
            skipped = any(kind in after[:1] for kind in _KINDS) + 2 * ("exists" in after[2:])
            losses.append([_name(tokens, at + 1 + skipped)])
        elif word == "delete" and after[:1] == ["from"]:
            value = _ONE_VALUE.fullmatch(" ".join(tokens[at + 3 : at + 9]))
            losses.append([_name(tokens, at + 2), *([value[1].strip("'")] if value else [])])
        elif word == "update" and overwrites and words[0] in ("update", "with", ";"):
            losses.append([_name(tokens, at + (3 if after[:1] == ["or"] else 1))])
    return losses


def _name(tokens: list[str], at: int) -> str:
    """Without its schema and its quotes."""
    at += 2 * (tokens[at + 1 : at + 2] == ["."])
    return "".join(tokens[at : at + 1]).strip("'\"`[]").strip() or "a table with no name"
