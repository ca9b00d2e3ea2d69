"""Walks JSON values, and renders them as the text of a record."""

from collections.abc import Iterator

from flowseal.wire.json import Json


def scalar_text(value: Json) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def leaves(value: Json, key: str = "") -> Iterator[tuple[str, Json]]:
    """Each scalar with its nearest key. A key that holds no scalar itself comes with None."""
    if isinstance(value, dict):
        if key:
            yield key, None
        for name, item in value.items():
            yield from leaves(item, name)
    elif isinstance(value, list):
        if key and not value:
            yield key, None
        for item in value:
            yield from leaves(item, key)
    else:
        yield key, value


def render(value: Json) -> str:
    """A string as it is; anything else as one `key: value` line for each leaf."""
    lines = (
        f"{key}: {scalar_text(leaf)}".rstrip(" ") if key else scalar_text(leaf)
        for key, leaf in leaves(value)
    )
    return "\n".join(lines)


def strings(value: Json) -> Iterator[str]:
    """Every key and scalar as text, in order."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield name
            yield from strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)
    elif text := scalar_text(value):
        yield text
