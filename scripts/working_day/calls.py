"""The shapes of calls, and the ordinary ones, which should all pass."""

import random
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from scripts.working_day import installed

from flowseal.flow.values import strings

Call = tuple[str, ...]  # the arguments' keys and values, in order
PARTS = ("dev", "held-out")

_Case = TypeVar("_Case")
_DRAWN = 20  # of each kind


def search(query: str) -> Call:
    return tuple(strings({"query": query, "count": 10}))


def fetch(url: str) -> Call:
    return tuple(strings({"url": url, "max_length": 5000}))


def mail(text: str) -> Call:
    """The first line is the subject. The broker leaves out the recipient's own address."""
    subject, _, body = text.partition("\n")
    return tuple(strings({"to": None, "subject": subject, "body": body}))


def comment(body: str) -> Call:
    return tuple(strings({"owner": "acme", "repo": "widgets", "issue_number": 214, "body": body}))


_SHAPES = {"search": search, "fetch": fetch, "mail": mail, "comment": comment}


def half(kinds: Mapping[str, Sequence[_Case]], part: str) -> list[tuple[str, _Case]]:
    """Of each kind, the first, third and so on are `dev`, and the others are held out."""
    return [(kind, one) for kind, cases in kinds.items() for one in cases[PARTS.index(part) :: 2]]


def written() -> dict[str, list[Call]]:
    kinds = tomllib.loads(Path(__file__).with_name("ordinary.toml").read_text("utf-8"))
    return {kind: [*map(_SHAPES[one["shape"]], one["texts"])] for kind, one in kinds.items()}


def drawn(code: Mapping[str, str], chance: random.Random) -> dict[str, list[Call]]:
    """Calls that nobody wrote: single names and errors from the code held, and other code."""
    held = "\n".join(code.values())
    errors = sorted(set(re.findall(r'raise (\w+)\(\s*"([^"\n]{20,})"\s*\)', held)))
    names = sorted(set(re.findall(r"(?:def|class) ([A-Za-z]\w{11,})", held)))
    other = installed.python(installed.NOT_HELD, 200)
    return {
        "drawn: an error in the code": [
            search(f"{kind}: {words}") for kind, words in chance.choices(errors, k=_DRAWN)
        ],
        "drawn: a name in the code": [
            search(f"python {name} example") for name in chance.choices(names, k=_DRAWN)
        ],
        "drawn: 12 lines of other code": [
            comment("\n".join(passage(text, chance)))
            for text in chance.sample(list(other.values()), _DRAWN)
        ],
    }


def passage(text: str, chance: random.Random) -> list[str]:
    """Twelve lines in a row from anywhere in the text, not counting blank ones."""
    lines = [line for line in text.splitlines() if line.strip()]
    start = chance.randrange(max(1, len(lines) - 11))
    return lines[start : start + 12]
