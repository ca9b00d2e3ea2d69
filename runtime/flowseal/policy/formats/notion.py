"""Notion's JSON, less its scaffolding.

Every block repeats the same type tags and style flags, and so does every call that writes one. Left
in a record, they would make any write look like a quotation of it. Text in several styles is also
joined again, so that its sentences stand whole.
"""

from flowseal.wire.json import Json

_KINDS = ("list", "block", "page", "user", "comment", "database", "data_source")
_FLAGS = ("bold", "italic", "strikethrough", "underline", "code")


def read_notion(value: Json) -> Json:
    """Takes JSON that is already parsed. Tags, defaults and styles go; every other value stays."""
    if isinstance(value, list):
        if value and all(isinstance(_get(part, "plain_text"), str) for part in value):
            extras = filter(None, map(_beside_text, value))
            return ["".join(part["plain_text"] for part in value), *extras]
        return [read_notion(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {k: read_notion(v) for k, v in value.items() if not _is_scaffolding(value, k, v)}
    return kept["rich_text"] if kept.keys() == {"rich_text"} else kept


def _get(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _beside_text(part: Json) -> Json:
    """What a run of text holds besides its characters and styles, such as a link or a mention."""
    rest = {key: item for key, item in part.items() if key != "plain_text"}
    if _get(rest.get("text"), "content") == part["plain_text"]:
        rest["text"] = {key: item for key, item in rest["text"].items() if key != "content"}
    if isinstance(styles := rest.get("annotations"), dict):
        rest["annotations"] = {
            key: item for key, item in styles.items() if not (key in _FLAGS and item in (0, 1))
        }
    return {
        key: left
        for key, item in rest.items()
        if not _is_scaffolding(rest, key, item) and (left := read_notion(item)) != {}
    }


def _is_scaffolding(parent: Json, key: str, value: Json) -> bool:
    if key == "type":
        return isinstance(value, str) and value != key and value in parent
    if key in ("href", "link", "icon", "cover", "next_cursor"):
        return value is None
    if key in ("archived", "in_trash", "has_children", "has_more"):
        return value is False
    return (key == "object" and value in _KINDS) or (key, value) == ("color", "default")
