"""Holds arguments to the part of JSON Schema that the adapters write."""

from __future__ import annotations

import json
import math
from typing import Any

JsonObject = dict[str, Any]

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("text", (str,)),
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
    "boolean": ("true or false", (bool,)),
    "array": ("a list", (list,)),
    "object": ("an object", (dict,)),
    "null": ("null", (type(None),)),
}


class ToolError(Exception):
    """A failure that the caller sees as a result with `isError`."""


def check(value: Any, schema: JsonObject, place: str = "") -> None:
    """Raises ToolError, naming the place and never the value."""
    if "anyOf" in schema:
        _check_any(value, schema["anyOf"], place)
    if not _has_type(value, schema):
        raise ToolError(f"`{place}` must be {_wanted(schema)}.")
    if type(value) in (int, float):
        if value < schema.get("minimum", value):
            raise ToolError(f"`{place}` must be at least {schema['minimum']}.")
        if value > schema.get("maximum", value):
            raise ToolError(f"`{place}` must be at most {schema['maximum']}.")
    elif isinstance(value, list):
        _check_list(value, schema, place)
    elif isinstance(value, dict):
        _check_object(value, schema, place)


def fits(value: Any, schema: JsonObject) -> bool:
    try:
        check(value, schema)
    except ToolError:
        return False
    return True


def _has_type(value: Any, schema: JsonObject) -> bool:
    if "enum" in schema:  # To Python, True is 1.
        return any(
            value == one and isinstance(value, bool) == isinstance(one, bool)
            for one in schema["enum"]
        )
    if str(schema.get("type")) not in _TYPES:  # A pydantic model checks the rest itself.
        return True
    if isinstance(value, float) and schema["type"] in ("integer", "number"):
        return math.isfinite(value) and (schema["type"] == "number" or value.is_integer())
    return type(value) in _TYPES[schema["type"]][1]


def _wanted(schema: JsonObject) -> str:
    if "enum" in schema:
        return "one of " + ", ".join(json.dumps(one, ensure_ascii=False) for one in schema["enum"])
    return _TYPES[schema["type"]][0]


def _check_any(value: Any, options: list[JsonObject], place: str) -> None:
    near = [option for option in options if _has_type(value, option)]
    if not near:
        raise ToolError(f"`{place}` must be {' or '.join(map(_wanted, options))}.")
    if not any(fits(value, option) for option in near):
        check(value, near[0], place)


def _check_list(value: list[Any], schema: JsonObject, place: str) -> None:
    if len(value) < schema.get("minItems", 0):
        raise ToolError(f"`{place}` needs {schema['minItems']} or more items.")
    if len(value) > schema.get("maxItems", len(value)):
        raise ToolError(f"`{place}` takes at most {schema['maxItems']} items.")
    first = schema.get("prefixItems", ())
    for index, item in enumerate(value):
        inner = first[index] if index < len(first) else schema.get("items", {})
        check(item, inner, f"{place}[{index}]")


def _check_object(value: JsonObject, schema: JsonObject, place: str) -> None:
    known, within = schema.get("properties", {}), f"{place}." if place else ""
    for name, item in value.items():
        inner = known.get(name, schema.get("additionalProperties", {}))
        if inner is False:
            others = f"Use: {', '.join(known)}." if known else "It takes none."
            raise ToolError(f"There is no argument `{within}{name[:100]}`. {others}")
        check(item, inner, within + name[:100])
    for name in schema.get("required", ()):
        if name not in value:
            raise ToolError(f"`{within}{name}` is missing.")
