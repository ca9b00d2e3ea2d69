"""Names where a record came from, so that the operator can tell which one a block means.

A source decides nothing. It is as private as its record, and is never given to an agent: equal
records are one, so it may hold what another session wrote.
"""

import re
from collections.abc import Iterable
from itertools import islice

from flowseal.flow.labels import Content
from flowseal.flow.values import leaves
from flowseal.wire.json import JsonObject

LONGEST_SOURCE = 300  # characters

# How a field's name ends, the most telling first.
_PLACES = ("url", "uri", "path", "file", "filename")
_TITLES = ("subject", "title")
_NAMES = ("name", "query", "id")

_FIELD = re.compile(r"^([\w-]{1,40}): (.+)", re.MULTILINE)  # as `values.render` writes one
_PAGE = re.compile(r"(?i)(https?://)(?:[^/?#\s]*@)?([^?#\s]*)")
_MOST_ARGUMENTS, _SEARCHED_CHARACTERS = 200, 1 << 16


def source_of(record: Content, arguments: JsonObject) -> str:
    """The place that the call named, else the record's own title or place, else a name.

    A subject among the arguments is not taken: a reply repeats it from somebody else's record.
    """
    asked = _texts_in(arguments)
    if not (source := _first(asked, _PLACES)):
        own = _FIELD.findall(record.text, 0, _SEARCHED_CHARACTERS)
        source = _first(own, _TITLES + _PLACES) or _first(asked, _NAMES)
    return source if len(source) <= LONGEST_SOURCE else f"{source[: LONGEST_SOURCE - 1]}…"


def page_of(arguments: JsonObject) -> str:
    """For a public record, which no erasure reaches: its URL, less all that was asked of it."""
    pages = (_PAGE.match(place) for place in places_in(arguments))
    return next((f"{one[1]}{one[2]}"[:LONGEST_SOURCE] for one in pages if one), "")


def places_in(arguments: JsonObject) -> list[str]:
    """The paths and URLs that a call names."""
    return [value for key, value in _texts_in(arguments) if _last_word(key) in _PLACES]


def _texts_in(arguments: JsonObject) -> list[tuple[str, str]]:
    given = islice(leaves(arguments), _MOST_ARGUMENTS)
    return [(key, value) for key, value in given if isinstance(value, str)]


def _first(fields: list[tuple[str, str]], endings: Iterable[str]) -> str:
    """A list, such as `paths`, gives all its values."""
    by_ending: dict[str, str] = {}
    for key in dict.fromkeys(key for key, value in fields if value.strip()):
        by_ending.setdefault(_last_word(key), key)
    chosen = next((by_ending[ending] for ending in endings if ending in by_ending), None)
    return ", ".join(dict.fromkeys(value.strip() for key, value in fields if key == chosen))


def _last_word(key: str) -> str:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", key[-40:])
    return words[-1].lower().removesuffix("s") if words else ""
