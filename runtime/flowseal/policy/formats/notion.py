"""Notion's JSON, less its scaffolding.

Every block repeats the same type tags and style flags, and so does every call that writes one. Left
in a record, they would make any write look like a quotation of it. Text in several styles is also
joined again, so that its sentences stand whole.
"""

from flowseal.policy.formats.notion_markdown import split
from flowseal.wire.json import Json

_KINDS = ("list", "block", "page", "user", "comment", "database", "data_source")
_WHOLE_PAGE: list[Json] = [
    ("object", "page_markdown"),
    ("truncated", False),
    ("unknown_block_ids", []),
]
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


def read_notion_parts(value: Json) -> Json:
    """`own` is what stands in a page. `borrowed`, if any, is what it shows from other pages.

    Notion shows that only to those who can open the other page, so it needs a label of its own.
    """
    if not isinstance(value, dict):
        raise ValueError("not an object")
    borrowed: list[Json] = []
    own: Json
    if isinstance(markdown := value.get("markdown"), str):
        text, borrowed = split(markdown, str(value.get("id")))
        own = {k: v for k, v in value.items() if (k, v) not in _WHOLE_PAGE} | {"markdown": text}
    elif _get(value.get("property_item"), "type") == "rollup":
        own, borrowed = None, [read_notion(value)]
    else:
        own = read_notion(_less_borrowed(value, borrowed))
    return {"own": own, "borrowed": borrowed} if borrowed else {"own": own}


def _less_borrowed(value: Json, borrowed: list[Json]) -> Json:
    if isinstance(value, list):
        return [_less_borrowed(item, borrowed) for item in value]
    if not isinstance(value, dict):
        return value
    kept = dict(value)
    mention = value.get("mention")
    if isinstance(mention, dict) and mention.keys().isdisjoint(("user", "date")):
        # The address of a page spells its title too.
        borrowed.append(" ".join(str(kept.pop(k)) for k in ("plain_text", "href") if kept.get(k)))
        kept["plain_text"] = ""
    for key in ("rollup", "formula"):  # a formula can follow a relation
        if value.get("type") == key and _get(value.get(key), "type"):
            borrowed.append({key: read_notion(value[key])})
            kept[key] = None
    return {key: _less_borrowed(item, borrowed) for key, item in kept.items()}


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
