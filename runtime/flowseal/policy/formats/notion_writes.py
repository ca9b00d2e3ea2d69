"""Reads the arguments of a Notion write, for whom it reaches and what it brings in by reference."""

import json
import re
from dataclasses import dataclass, field

from flowseal.policy.formats.notion_markdown import (
    ID,
    added_tags,
    ids_in,
    is_fetched,
    joined,
    split,
)
from flowseal.wire.json import Json, JsonObject

MAX_PAGE_CHARACTERS = 4 << 20

# Keys under which Notion only stores what it is given.
_STORED = frozenset(
    """
    object id type children after position after_block start end archived in_trash is_locked
    erase_content has_children created_time last_edited_time created_by last_edited_by
    paragraph heading_1 heading_2 heading_3 heading_4 bulleted_list_item numbered_list_item quote
    to_do toggle callout code equation divider breadcrumb table_of_contents table table_row
    column_list column child_page synced_block checked is_toggleable language caption expression
    cells table_width has_column_header has_row_header width_ratio list_start_index list_format
    rich_text text content link url href plain_text annotations bold italic strikethrough underline
    color mention date time_zone icon cover emoji custom_emoji name description title number format
    select multi_select status options groups option_ids checkbox email phone_number files
    unique_id prefix display_name custom
    """.split()  # noqa: SIM905
)
_FETCHED = ("external", "embed", "bookmark", "image", "video", "audio", "pdf", "link_preview")
_ADDRESSING = ("block_id", "page_id", "data_source_id", "database_id", "discussion_id")
_EDITS = ("replace_content", "update_content", "insert_content", "replace_content_range")
_DISCARDING = ("archived", "in_trash", "erase_content", "allow_deleting_content")
_MENTION = re.compile(r'<mention-(page|user) url="([^"<>]*)" ?/?>')


@dataclass(slots=True)
class _Reach:
    to: list[Json] = field(default_factory=list)
    invited: list[Json] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    related: list[Json] = field(default_factory=list)

    def walk(self, value: Json) -> None:
        for item in value if isinstance(value, list) else ():
            self.walk(item)
        for key, item in value.items() if isinstance(value, dict) else ():
            if item is not None:
                self._entry(key, item)

    def _entry(self, key: str, value: Json) -> None:
        match key, value:
            case "properties", dict():
                self.walk(list(value.values()))
            case "people", dict():
                pass  # a column, not a value
            case "people", list():
                self.to += map(_id, value)  # a database may open a row to those whom it names
                self.invited += map(_id, value)
            case "user", _:
                self.to.append(_id(value))
            case "page" | "database", _:
                self.named.add(_id(value))
            case "link_to_page", dict():
                self.named.update(_id({"id": one}) for k, one in value.items() if k != "type")
            case "relation", list():
                # Rollups at either end show the other's values.
                self.named.update(map(_id, value))
                self.related += map(_id, value)
            case "formula", {"expression": str(expression)}:
                rest = re.sub(r'prop\("[^"\\]*"\)|\d\.\d', "", expression)
                if re.search(r"\.|prop|current", rest):
                    raise ValueError("a formula that may follow a relation")
            case "icon" | "cover", str() if re.search(r"[./:]", value):
                self.to.append("*")
            case "markdown", str():
                self.markdown("", value)
            case _ if key in _FETCHED:
                self.to.append("*")
                self.walk(value)
            case _ if key in _STORED:
                self.walk(value)
            case _:
                raise ValueError("an unknown key")

    def markdown(self, old: str, new: str) -> None:
        for tag in added_tags(old, new):
            mention = _MENTION.fullmatch(tag)
            if mention and len(ids := ids_in(mention[2])) == 1:
                self._entry(mention[1], {"id": ids[0]})
            elif is_fetched(tag):
                self.to.append("*")


def read_notion_write(arguments: Json) -> Json:
    """`to` hears it besides those who see its page. `named` is the one other page that it shows.

    It may open a row to the `invited`. It `discards` a page or its subpages, and `clears` the
    properties that it sets to null.
    """
    body, reach = _decoded(arguments), _Reach()
    parts = body, *(edit for key in _EDITS if isinstance(edit := body.get(key), dict))
    properties = body["properties"] if isinstance(body.get("properties"), dict) else {}
    if not all(isinstance(body.pop(key, ""), str) for key in _ADDRESSING):
        raise ValueError("an id is not text")
    parent = body.pop("parent", {})
    if not isinstance(parent, dict):
        raise ValueError("the parent is not an object")
    at_the_top = "workspace" in parent or parent.get("type") == "workspace"
    parents = [one for key, one in parent.items() if key != "type" and one and not at_the_top]
    # The rest of an edit can be told only beside the page.
    for old, new in _replacements({key: body.pop(key) for key in _EDITS if key in body}):
        mentions = [found for found in _MENTION.finditer(new) if found[0] not in old]
        reach.named.update(one for m in mentions if m[1] == "page" for one in ids_in(m[2]))
        if len(reach.named) > 1:
            reach.named.clear()
            break
    reach.walk(body)
    if len(reach.named) > 1:
        raise ValueError("several pages are named")
    return {
        "kind": "naming" if reach.named else "plain",
        "named": min(reach.named, default=None),
        "to": reach.to,
        "related": reach.related,
        "parents": parents,
        "invited": reach.invited,
        "discards": any(part.get(key) for part in parts for key in _DISCARDING),
        "clears": [name for name, value in properties.items() if value is None],
    }


def read_notion_edit(value: Json) -> Json:
    """Takes `[arguments, page]`, the page as `notion-parts` gives it, and makes the edit.

    Only the outcome tells: a tag can be put together from pieces, or have its address changed.
    """
    match value:
        case [arguments, {"own": {"markdown": str(own), "id": str(page), **rest}}] if (
            "truncated" not in rest
        ):
            borrowed = value[1].get("borrowed", [])
        case _:
            raise ValueError("the page is not whole")
    old, reach = joined(own, borrowed, page), _Reach()
    changed: list[JsonObject] = []
    shown = {part.get("place") for part in borrowed}
    only_synced = True
    for new in {_edited(old, _decoded(arguments), count) for count in (1, -1)}:
        reach.markdown(old, new)
        own_now, now = split(new, page)
        only_synced &= own_now == own
        # A title that is rewritten may rename its page.
        changed += [
            part
            for part in now
            if part not in borrowed and ("synced" in part or part.get("place") in shown)
        ]
    if reach.named - {read_notion_write(arguments)["named"]}:
        raise ValueError("it names a page that is not looked up")
    places = [part.get("place") for part in changed]
    before = [
        part["synced"] for part in borrowed if "synced" in part and part.get("place") in places
    ]
    if not ((changed and only_synced) or _only_appends(_decoded(arguments))):
        before.append(ID.sub("", own))
    return {
        "to": reach.to if all(places) else ["*"],
        "originals": places,
        "before": before,
    }


def _only_appends(arguments: JsonObject) -> bool:
    edit = arguments.get("insert_content")
    return isinstance(edit, dict) and edit.get("after") is None


def _edited(text: str, arguments: JsonObject, count: int) -> str:
    """`count` is for a search text that stands more than once, where the call does not say."""
    match [(key, arguments[key]) for key in _EDITS if arguments.get(key) is not None]:
        case [("replace_content", {"new_str": str(new)})]:
            return new
        case [("update_content", dict()) as edit]:
            updates = edit[1].get("content_updates", [edit[1]])
            for (old, new), update in zip(_replacements(dict([edit])), updates, strict=True):
                if not (old and old in text):
                    text = _put_anywhere(text, new)
                elif len(text) + text.count(old) * len(new) > MAX_PAGE_CHARACTERS:
                    raise ValueError("the page grows too long")
                else:
                    text = text.replace(
                        old, new, -1 if update.get("replace_all_matches") else count
                    )
            return text
        case [("replace_content_range", {"content": str(new), "content_range": str(selection)})]:
            span = _selected(text, selection)
            return text[: span[0]] + new + text[span[1] :] if span else _put_anywhere(text, new)
        case [("insert_content", {"content": str(new), "after": str(selection)})]:
            if not (span := _selected(text, selection)):
                return _put_anywhere(text, new)
            line, _, rest = text[span[1] :].partition("\n")
            return f"{text[: span[1]]}{line}\n{new}\n{rest}"
        case [("insert_content", {"content": str(new)})]:
            return f"{text}\n{new}"
    raise ValueError("not one edit")


def _selected(text: str, selection: str) -> tuple[int, int] | None:
    """Where "first words...last words" stands, if that has one reading."""
    first, _, last = selection.partition("...")
    start = text.find(first) + len(first)
    if text.count(first) != 1 or "..." in last or (last and text.count(last, start) != 1):
        return None
    return start - len(first), text.index(last, start) + len(last)


def _put_anywhere(text: str, new: str) -> str:
    """Notion may find a spot where we find none, which is safe only if no spot differs."""
    if re.search(r"<|!\[", text + new):
        raise ValueError("the spot is unknown")
    return f"{text}\n{new}"


def _replacements(edits: JsonObject) -> list[tuple[str, str]]:
    pairs = []
    for edit in filter(None, edits.values()):
        updates = edit.get("content_updates", [edit]) if isinstance(edit, dict) else None
        if not isinstance(updates, list) or len(updates) > 100:
            raise ValueError("not an edit")
        for update in updates:
            match {"old_str": "", **update} if isinstance(update, dict) else None:
                case {"old_str": str(old), "new_str": str(new)}:
                    pairs.append((old, new))
                case {"content": str(new)}:
                    pairs.append(("", new))
                case _:
                    raise ValueError("not an edit")
    return pairs


def _id(value: Json) -> str:
    match value:
        case {"id": str(text)} if len(ids := ids_in(text)) == 1 and len(text) <= 36:
            return ids[0]
    raise ValueError("not an id")


def _decoded(arguments: Json) -> JsonObject:
    if not isinstance(arguments, dict):
        raise ValueError("not an object")
    return {key: _unpacked(value) for key, value in arguments.items()}


def _unpacked(value: Json) -> Json:
    """As the server does: text that spells an object or a list, in up to three layers, is one."""
    if isinstance(value, dict):
        return _decoded(value)
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    inner = value
    for _ in range(3):
        if not isinstance(inner, str):
            break
        try:
            inner = json.loads(inner.replace("\ufeff", " ").strip(), parse_int=float)
        except json.JSONDecodeError:
            break
        if isinstance(inner, dict | list):
            return _unpacked(inner)
    return value
