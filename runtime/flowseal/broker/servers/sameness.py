"""Whether two definitions differ only in an order that means nothing.

Many servers build these lists from sets. A client is always shown the pinned order.
"""

import json

from flowseal.wire.json import Json

_UNORDERED = frozenset(
    {"required", "enum", "type", "anyOf", "oneOf", "allOf", "examples"}
    | {"arguments", "audience", "icons", "sizes"}
)
_DATA = frozenset({"default", "const", "enum", "examples"})
_DEPENDENT = frozenset({"dependentRequired", "dependencies"})
# Their keys are names that the server chose, and no keywords.
_NAMED = _DEPENDENT | {
    "properties",
    "patternProperties",
    "dependentSchemas",
    "$defs",
    "definitions",
}


def are_the_same(one: Json, other: Json) -> bool:
    return bool(one == other or _ordered(one) == _ordered(other))


def _ordered(value: Json, keyword: str = "") -> Json:
    if keyword not in _DATA and isinstance(value, dict):
        inner = "required" if keyword in _DEPENDENT else ""
        return {k: _ordered(v, inner if keyword in _NAMED else k) for k, v in value.items()}
    if keyword not in _DATA and isinstance(value, list):
        value = list(map(_ordered, value))
    if keyword in _UNORDERED and isinstance(value, list):
        return sorted(value, key=lambda item: json.dumps(item, sort_keys=True))
    return value
