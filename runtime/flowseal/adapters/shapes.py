"""Maps Python annotations to JSON Schema, and values between the two."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import inspect
import math
import sys
import types
import typing
from collections import abc
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

from .checking import JsonObject, fits

_SCALARS = {str: "string", bool: "boolean", type(None): "null"}
_FROM_TEXT: dict[Any, tuple[str | None, abc.Callable[[str], Any]]] = {
    datetime.datetime: (
        "date-time",
        lambda text: datetime.datetime.fromisoformat(text.replace("Z", "+00:00")),
    ),
    datetime.date: ("date", datetime.date.fromisoformat),
    datetime.time: ("time", datetime.time.fromisoformat),
    UUID: ("uuid", UUID),
    Decimal: (None, Decimal),
    Path: (None, Path),
    bytes: (None, str.encode),
}
_COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection), list),
    set: set,
    abc.Set: set,
    frozenset: frozenset,
    tuple: tuple,
}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))


class Shape(NamedTuple):
    """`convert` takes a value that fits `schema`."""

    schema: JsonObject
    convert: abc.Callable[[Any], Any] = lambda value: value


class Field(NamedTuple):
    annotation: Any
    required: bool
    default: Any = None


class Shapes:
    """The shapes of one function's arguments. `definitions` belongs in its schema's `$defs`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.definitions: JsonObject = {}
        self._namespaces = [namespace]
        self._open: list[Any] = []

    def of_fields(self, fields: abc.Mapping[str, Field]) -> Shape:
        shapes = {name: self.of(field.annotation) for name, field in fields.items()}
        properties = {name: dict(shape.schema) for name, shape in shapes.items()}
        for name, field in fields.items():
            default = field.default.value if isinstance(field.default, enum.Enum) else field.default
            if type(default) in (str, int, bool, float):
                properties[name]["default"] = to_json(default)
        schema = {
            "type": "object",
            "properties": properties,
            "required": [name for name, field in fields.items() if field.required],
            "additionalProperties": False,
        }
        return Shape(
            schema,
            lambda value: {k: shapes[k].convert(v) if k in shapes else v for k, v in value.items()},
        )

    def of(self, annotation: Any) -> Shape:
        """What is unknown, or contains itself, takes any JSON as it comes."""
        annotation = self._resolved(annotation)
        if any(annotation is outer for outer in self._open) or len(self._open) > 32:
            return Shape({})
        self._open.append(annotation)
        try:
            return self._of(annotation)
        finally:
            self._open.pop()

    def _resolved(self, annotation: Any) -> Any:
        for _ in range(2):  # Postponed evaluation quotes a quoted annotation again.
            annotation = getattr(annotation, "__forward_arg__", annotation)
            if isinstance(annotation, str):
                try:
                    annotation = eval(annotation, self._namespaces[-1])
                except Exception:
                    print(f"The annotation {annotation} is unknown, so unchecked.", file=sys.stderr)
                    return Any
        return type(None) if annotation is None else annotation

    def _of(self, annotation: Any) -> Shape:
        origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if origin is typing.Annotated:
            return _annotated(self.of(inner[0]), inner[1:])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.of(inner[0])
        if origin is typing.Literal:
            return _choice(inner)
        if origin in _UNIONS:
            return _union([self.of(one) for one in inner])
        for alias in ("__supertype__", "__value__"):
            if hasattr(annotation, alias):
                return self.of(getattr(annotation, alias))
        return self._of_class(origin, inner) if isinstance(origin, type) else Shape({})

    def _of_class(self, kind: Any, inner: tuple[Any, ...]) -> Shape:
        if kind in _SCALARS:
            return Shape({"type": _SCALARS[kind]})
        if kind in (int, float):
            return Shape({"type": "integer" if kind is int else "number"}, kind)
        if kind in _FROM_TEXT:
            name, parse = _FROM_TEXT[kind]
            return Shape({"type": "string", **({"format": name} if name else {})}, parse)
        if issubclass(kind, enum.Enum):
            return _choice(list(kind))
        if kind is tuple and inner and inner[-1] is not ...:
            parts = [self.of(one) for one in inner]
            sizes = {"minItems": len(parts), "maxItems": len(parts)}
            return Shape(
                {"type": "array", "prefixItems": [p.schema for p in parts], "items": {}, **sizes},
                lambda value: tuple(part.convert(value[at]) for at, part in enumerate(parts)),
            )
        if kind in _COLLECTIONS:
            item = self.of(inner[0] if inner else Any)
            return Shape(
                {"type": "array", "items": item.schema},
                lambda value: _COLLECTIONS[kind](map(item.convert, value)),
            )
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            key, item = (self.of(one) for one in inner or (Any, Any))
            return Shape(
                {"type": "object", "additionalProperties": item.schema},
                lambda value: {key.convert(k): item.convert(v) for k, v in value.items()},
            )
        if hasattr(kind, "model_json_schema"):
            schema = kind.model_json_schema()
            self.definitions.update(schema.pop("$defs", {}))
            return Shape(schema, kind.model_validate)
        return self._of_record(kind)

    def _of_record(self, kind: Any) -> Shape:
        if hasattr(kind, "__required_keys__"):
            fields = {
                name: Field(one, name in kind.__required_keys__ and "NotRequired[" not in str(one))
                for name, one in kind.__annotations__.items()
            }
        elif dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            fields = fields_of(inspect.signature(kind))
        else:
            return Shape({})
        self._namespaces.append(getattr(sys.modules.get(kind.__module__), "__dict__", {}))
        shape = self.of_fields(fields)
        self._namespaces.pop()
        return Shape(shape.schema, lambda value: kind(**shape.convert(value)))


def fields_of(signature: inspect.Signature) -> dict[str, Field]:
    return {
        name: Field(one.annotation, one.default is one.empty, one.default)
        for name, one in signature.parameters.items()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    }


def _annotated(shape: Shape, notes: tuple[Any, ...]) -> Shape:
    """Takes a description from plain text, and a description and bounds from pydantic's Field."""
    schema = dict(shape.schema)
    for note in (*notes, *(part for one in notes for part in getattr(one, "metadata", ()))):
        if text := note if isinstance(note, str) else getattr(note, "description", None):
            schema["description"] = text
        for bound, keyword in (("ge", "minimum"), ("le", "maximum")):
            if type(getattr(note, bound, None)) in (int, float):
                schema[keyword] = getattr(note, bound)
    return Shape(schema, shape.convert)


def _choice(members: abc.Sequence[Any]) -> Shape:
    values = [to_json(member) for member in members]
    schema: JsonObject = {"enum": values}
    for name in ("string", "integer"):
        if all(fits(value, {"type": name}) for value in values):
            schema["type"] = name
    return Shape(schema, lambda value: members[values.index(value)])


def _union(options: list[Shape]) -> Shape:
    def convert(value: Any) -> Any:
        *others, last = (option for option in options if fits(value, option.schema))
        for option in others:
            try:
                return option.convert(value)
            except (ValueError, ArithmeticError):
                continue
        return last.convert(value)

    return Shape({"anyOf": [option.schema for option in options]}, convert)


def to_json(value: Any) -> Any:
    """What has no closer form becomes its text. Bytes become base64."""
    if isinstance(value, enum.Enum):
        return to_json(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (bytes, bytearray)):
        return base64.b64encode(value).decode()
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, (type, PurePath)):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {one.name: to_json(getattr(value, one.name)) for one in dataclasses.fields(value)}
    for method in ("model_dump", "_asdict", "tolist"):
        if hasattr(value, method):
            return to_json(getattr(value, method)())
    if isinstance(value, abc.Mapping):
        return {str(to_json(key)): to_json(item) for key, item in value.items()}
    if isinstance(value, (abc.Sequence, abc.Set, abc.Iterator, abc.MappingView)):
        return [to_json(item) for item in typing.cast("abc.Iterable[Any]", value)]
    return str(value)
