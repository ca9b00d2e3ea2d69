"""Holds parsed TOML to the schema, and puts pydantic's complaints in the policy's own words."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from flowseal.policy.reading.lines import Keys
from flowseal.policy.reading.problems import MAX_SHOWN, Place, did_you_mean, quoted
from flowseal.policy.reading.schema import PolicyTable, Table

_WRONG_TYPE = {
    "string_type": 'must be text. Put it in "quotes".',
    "int_type": "must be a whole number. Write one without quotes, like 5.",
    "float_type": "must be a number of seconds. Write one without quotes, like 30.",
    "bool_type": "must be true or false. Write one of the two, without quotes.",
    "list_type": 'must be a list. Put each item in quotes between brackets: ["a", "b"].',
    "dict_type": "must be a table. Write it as { key = value }, or under a [single] heading.",
    "model_type": "must be a table. Write it as { key = value }, or under a [single] heading.",
    "missing": "is missing. Add it.",
}
_OUT_OF_RANGE = {
    "greater_than": "must be more than {gt:g}. Raise it.",
    "greater_than_equal": "must be at least {ge}. Raise it.",
    "less_than_equal": "must be at most {le:.0f}. Lower it.",
    "too_long": "has more than {max_length} entries. Remove some.",
}


@dataclass(frozen=True, slots=True)
class Validated:
    """The valid part of a file, so that later checks can report their faults in the same run."""

    table: PolicyTable
    left_out: frozenset[Keys]

    def whole(self, *place: str | int) -> bool:
        """Whether nothing was left out at or below a place. If not, checks there may mislead."""
        return not any(gap[: len(place)] == place for gap in self.left_out)


def validate(document: dict[str, Any], top: Place) -> Validated:
    left_out: set[Keys] = set()
    while True:
        try:
            return Validated(PolicyTable.model_validate(document), frozenset(left_out))
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        if not left_out:
            for count, error in enumerate(errors):
                top.at(*_keys(error)).error(_predicate(error, suggest=count < 10 * MAX_SHOWN))
        gaps = {_gap(error) for error in errors}
        if gaps <= left_out:
            top.findings.conclude()  # Nothing more can be salvaged, so this raises.
        for gap in gaps:
            _remove(document, gap)
        left_out |= gaps


def _keys(error: ErrorDetails) -> Keys:
    place = error["loc"]
    bad_name = error["type"] == "value_error" and place[-2:] == (error["input"], "[key]")
    return place[:-1] if bad_name else place


def _gap(error: ErrorDetails) -> Keys:
    """What to leave out: a faulty key, the list of a faulty item, or the table that lacks a key."""
    keys = tuple(takewhile(lambda key: isinstance(key, str), _keys(error)))
    return keys[:-1] if error["type"] == "missing" else keys


def _remove(document: dict[str, Any], gap: Keys) -> None:
    table: Any = document
    for key in gap[:-1]:
        table = table.get(key, {})
    table.pop(gap[-1], None)


def _predicate(error: ErrorDetails, suggest: bool) -> str:
    kind, context, given = error["type"], error.get("ctx", {}), error["input"]
    if kind == "value_error":
        return str(context["error"])
    if kind == "extra_forbidden":
        return f"is not a known key. {_other_keys(error['loc']) if suggest else 'Remove it.'}"
    if kind == "literal_error":
        shown = quoted(given) if isinstance(given, str) else "a value without quotes"
        return f"cannot be {shown}. Write {context['expected'].replace(chr(39), chr(34))}."
    if kind == "string_type" and isinstance(error["loc"][-1], int):
        return 'has an item that is not text. Put each item in "quotes".'
    if kind in _OUT_OF_RANGE:
        return _OUT_OF_RANGE[kind].format(**context)
    return _WRONG_TYPE.get(kind, f"is not valid: {error['msg']}. Correct or remove it.")


def _other_keys(place: Keys) -> str:
    key = str(place[-1])
    tables = list(_tables((), PolicyTable))
    here = next(table for pattern, table in tables if _fits(pattern, place[:-1]))
    for pattern, table in tables:
        has_heading = "ITEM" not in pattern
        if has_heading and key in table.model_fields and not did_you_mean(key, here.model_fields):
            home = f"under [{'.'.join(pattern)}]" if pattern else "above the first [heading]"
            return f"Move it {home}."
    return did_you_mean(key, here.model_fields) or f"Use one of: {', '.join(here.model_fields)}."


def _fits(pattern: tuple[str, ...], place: Keys) -> bool:
    pairs = zip(pattern, place, strict=False)
    return len(pattern) == len(place) and all(want in ("NAME", "ITEM", got) for want, got in pairs)


def _tables(pattern: tuple[str, ...], kind: Any) -> Iterator[tuple[tuple[str, ...], type[Table]]]:
    """Each table within a type, with the keys that lead to it."""
    if isinstance(kind, type) and issubclass(kind, Table):
        yield pattern, kind
        for key, field in kind.model_fields.items():
            yield from _tables((*pattern, key), field.annotation)
    step = {dict: ("NAME",), list: ("ITEM",)}.get(get_origin(kind), ())
    for inner in get_args(kind):
        yield from _tables((*pattern, *step), inner)
