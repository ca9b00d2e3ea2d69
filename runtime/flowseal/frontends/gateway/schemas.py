"""Tells whether every client can use a tool's output schema.

The TypeScript SDK compiles them all as it lists, into one table of `$id`s, and refuses the list if
one fails. The Python SDK refuses that tool's results. The schema is optional, so one that is not
plainly sound is left out.
"""

import re
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from urllib.parse import quote, unquote

from flowseal.wire.json import Json, JsonObject

_MOST_INLINED = 1_000_000  # subschemas, were each reference replaced by the whole

_DIALECT = re.compile(
    r"https?://json-schema\.org/(draft-0[67]|draft/2019-09|draft/2020-12)/schema#?"
)
_TYPES = ("null", "boolean", "object", "array", "number", "integer", "string")
_IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor")

_ONE = (
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
)
_LISTED = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
# These apply to the same value as their parent, so a circle of them never ends.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")

# What Python and JavaScript with the `u` flag both read.
_ESCAPE = r"\\(?:[dDsSwWfnrtv^$\\.*+?()\[\]{}|/]|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})"
_CLASS = rf"\[\^?+(?!\[)(?:{_ESCAPE}|\\[-b]|(?!--|&&|~~|\|\|)[^\\\]])++\]"
_TOKEN = re.compile(
    rf"(?P<atom>{_ESCAPE}|{_CLASS}|[^\\^$*+?()\[\]{{}}|])|(?P<repeat>(?:[*+?]|\{{[0-9]+(?:,[0-9]*)?\}})\??)"
    r"|(?P<look>\(\?<?[=!])|(?P<group>\((?:\?:)?)|(?P<end>\))|(?P<mark>[|^$]|\\[bB])|(?P<other>.)",
    re.DOTALL,
)

_Path = tuple[str, ...]


def portable(schema: JsonObject) -> JsonObject | None:
    """The schema, less an `$id` that another server's might share. None if a client would fail."""
    schema = {key: value for key, value in schema.items() if key != "$id"}
    dialect = str(schema.get("$schema", "2020-12"))
    # Python takes any other spelling of an old dialect for the newest.
    has_tuples = dialect.startswith(
        ("http://json-schema.org/draft-0", "https://json-schema.org/draft/2019")
    )
    try:
        parts = dict(_parts(schema, (), has_tuples))
        applied: dict[_Path, list[_Path]] = {path: [] for path, _ in parts}
        for (path, parent), part in parts.items():
            if parent is not None:
                applied[parent].append(path)
            if "$ref" in part:
                applied[path].append(_target(part["$ref"]))
        if any(target not in applied for targets in applied.values() for target in targets):
            return None
        TopologicalSorter(applied).prepare()
    except (ValueError, CycleError):
        return None
    references = sum("$ref" in part for part in parts.values())
    return schema if references * len(parts) <= _MOST_INLINED else None


def _parts(
    schema: Json, path: _Path, has_tuples: bool, parent: _Path | None = None
) -> Iterator[tuple[tuple[_Path, _Path | None], JsonObject]]:
    """Each subschema by its path, and by its parent's if both apply to one value."""
    schema = {} if isinstance(schema, bool) else schema
    _require(isinstance(schema, dict))
    yield (path, parent), schema
    for keyword, value in schema.items():
        inner: dict[_Path, Json] = {}
        if keyword in _LISTED or (keyword == "items" and has_tuples and isinstance(value, list)):
            _require(isinstance(value, list) and bool(value))
            inner = {(keyword, str(index)): item for index, item in enumerate(value)}
        elif keyword in _ONE:
            inner = {(keyword,): value}
        elif keyword in _NAMED:
            _require(isinstance(value, dict))
            _require(keyword != "patternProperties" or all(map(_is_pattern, value)))
            inner = {(keyword, name): item for name, item in value.items()}
        elif keyword == "nullable":
            types = schema.get("type")
            _require(
                isinstance(value, bool) and _is_type(types) and (value or "null" not in str(types))
            )
        else:
            _require(_VALUES.get(keyword, _names_no_schema)(value))
        for steps, item in inner.items():
            yield from _parts(
                item, path + steps, has_tuples, path if keyword in _IN_PLACE else None
            )


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _target(reference: str) -> _Path:
    first, *steps = reference.split("/")
    _require(first == "#" and reference == quote(reference, "#/%$~:@+,=()[]<>"))
    steps = [unquote(step, errors="strict") for step in steps]
    _require(not any("%" in step or "/" in step or not step for step in steps))
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def _is_pattern(value: Json) -> bool:
    if not isinstance(value, str):
        return False
    opened, can_repeat = [], False
    for token in _TOKEN.finditer(value):
        kind = token.lastgroup
        if kind == "other" or (kind == "repeat" and not can_repeat):
            return False
        if kind in ("look", "group"):
            opened.append(kind)
        can_repeat = kind == "atom" or (kind == "end" and bool(opened) and opened.pop() == "group")
    try:
        re.compile(value)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _is_type(value: Json) -> bool:
    return value in _TYPES or (_are_names(value) and bool(value) and set(value) <= set(_TYPES))


def _are_names(value: Json) -> bool:
    are_texts = isinstance(value, list) and all(isinstance(one, str) for one in value)
    return are_texts and len(set(value)) == len(value)


def _are_names_by_name(value: Json) -> bool:
    return isinstance(value, dict) and all(map(_are_names, value.values()))


def _names_no_schema(value: Json) -> bool:
    """The TypeScript SDK looks for identifiers even under a keyword that it does not know."""
    return not isinstance(value, dict) or all(
        key not in _IDENTIFIERS and _names_no_schema(item) for key, item in value.items()
    )


def _of(*types: type) -> Callable[[Json], bool]:
    return lambda value: type(value) in types


_VALUES: dict[str, Callable[[Json], bool]] = {
    "$schema": lambda value: isinstance(value, str) and bool(_DIALECT.fullmatch(value)),
    "type": _is_type,
    "pattern": _is_pattern,
    "required": _are_names,
    "examples": _of(list),
    "enum": lambda value: isinstance(value, list) and bool(value),
    "multipleOf": lambda value: type(value) in (int, float) and value > 0,
    **dict.fromkeys(("const", "default"), lambda _: True),
    **dict.fromkeys(("dependentRequired", "dependencies"), _are_names_by_name),
    **dict.fromkeys(("$ref", "$comment", "title", "description", "format"), _of(str)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), _of(str)),
    **dict.fromkeys(("uniqueItems", "readOnly", "writeOnly", "deprecated"), _of(bool)),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _of(int, float)
    ),
    **dict.fromkeys(
        (
            end + of
            for end in ("min", "max")
            for of in ("Length", "Items", "Properties", "Contains")
        ),
        lambda value: type(value) is int and value >= 0,
    ),
    **dict.fromkeys(
        (
            *(*_IDENTIFIERS, "id", "$async", "$vocabulary"),
            *("$dynamicRef", "$recursiveRef", "$recursiveAnchor"),
            *("formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum"),
        ),
        lambda _: False,
    ),
}
