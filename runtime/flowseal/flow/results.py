"""Reads the value out of a tool's result, in the shapes that servers really use."""

import json
from collections.abc import Callable
from contextlib import suppress

from flowseal.wire.json import Json, JsonObject, loads

Format = Callable[[Json], Json] | None


def formatted(result: JsonObject, format: Format) -> Json:
    """`result_value`, read by the rule's format if it has that shape."""
    value = result_value(result)
    inner = value["result"] if _only_key(value) == "result" else value
    if format is not None:
        with suppress(ValueError):
            return format(inner)
    return value


def result_value(result: JsonObject) -> Json:
    """What selectors call `result`: the structured content, else the text as JSON, else text."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    texts = texts_of(result)
    values = [parsed(text) for text in texts]
    if len(values) > 1 and not any(isinstance(value, str) for value in values):
        return values  # the SDK's way of returning a list
    return values[0] if len(values) == 1 else "\n".join(texts)


def unwrapped(value: Json) -> Json:
    """What a function returned, where the SDK has put it, perhaps as JSON text, under `result`."""
    if _only_key(value) != "result":
        return value
    inner = value["result"]
    return parsed(inner) if isinstance(inner, str) else inner


def lookup_value(result: JsonObject, format: Format) -> Json:
    """A lookup's value, in which a selector finds fields with or without the SDK's wrapper."""
    value = formatted(result, format)
    inner = unwrapped(value)
    return value | inner if inner is not value and isinstance(inner, dict) else value


def texts_of(result: JsonObject) -> list[str]:
    return [part["text"] for part in result.get("content", []) if part["type"] == "text"]


def texts_beside(result: JsonObject) -> list[str]:
    """The text blocks that say something which `result_value` does not."""
    structured = result.get("structuredContent")
    if structured is None:
        return []
    forms = [structured]
    if (key := _only_key(structured)) is not None:
        inner = structured[key]
        forms += [inner, *inner] if isinstance(inner, list) else [inner]
    spelled = set(map(_spelled, forms))
    return [t for t in texts_of(result) if spelled.isdisjoint(map(_spelled, (t, parsed(t))))]


def parsed(text: str) -> Json:
    """The object or array that the text spells, else the text. Parsing must lose nothing."""

    def without_repeated_keys(pairs: list[tuple[str, Json]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise ValueError

    if text.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        with suppress(ValueError):
            value = loads(text.lstrip("\ufeff"))
            json.loads(text.lstrip("\ufeff"), object_pairs_hook=without_repeated_keys)
            return value
    return text


def _spelled(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def _only_key(value: Json) -> str | None:
    return next(iter(value)) if isinstance(value, dict) and len(value) == 1 else None
