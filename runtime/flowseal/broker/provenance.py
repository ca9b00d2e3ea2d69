"""Splits a result into labelled content (flow rule 1). Everything in a result lands somewhere."""

import base64
import binascii
import hashlib
import re
from collections.abc import Mapping

from flowseal.broker.bare import is_bare
from flowseal.broker.channels import Call, Method
from flowseal.broker.leaves import leaves, render
from flowseal.broker.shapes import formatted, parsed, texts_beside, unwrapped
from flowseal.broker.viewers import readers_at
from flowseal.flow import PUBLIC, Content, Label, Parties
from flowseal.policy.model import Server, ToolRule
from flowseal.policy.people import parse_people
from flowseal.policy.selectors import SelectorError
from flowseal.wire.json import Json, JsonObject

_PARTS = {
    Method.CALL_TOOL: "content",
    Method.GET_PROMPT: "messages",
    Method.READ_RESOURCE: "contents",
    Method.LIST_RESOURCES: "resources",
}


def uncovered_label(server: Server) -> Label:
    """The label of what no rule covers. PUBLIC here means that the server adds no label."""
    return PUBLIC if server.public else server.reach.own_label() or PUBLIC


def contents_of(call: Call, result: JsonObject, lookups: Mapping[str, Json]) -> list[Content]:
    rule = None if result.get("isError") else call.rule
    uncovered = PUBLIC if rule and rule.public else uncovered_label(call.server)
    if rule and rule.kind == "write" and rule.place and not uncovered.public:
        # A receipt repeats what now stands in that place.
        stated = _stated_readers(call, rule, {**lookups, "args": call.arguments})
        uncovered = Label(readers=uncovered.readers | stated)
    found: list[Content] = []
    rest: list[Json] = []
    parts = result.get(_PARTS[call.method], [])
    if call.method is Method.CALL_TOOL:
        found, left = _covered(
            call, rule, formatted(result, rule.format if rule else None), lookups
        )
        rest += [left, *texts_beside(result)]
        parts = [{**part, "text": None} if part["type"] == "text" else part for part in parts]
    elif call.method is Method.LIST_RESOURCES:
        rest, parts = [[part for part in parts if part not in call.definitions]], []
    else:
        rest.append(result.get("description"))
    for part in parts:
        opaque: list[str] = []
        rest.append(_readable_part(part, opaque))
        found += (Content(uncovered, digest, readable=False) for digest in opaque)
    rest = [left for left in rest if left not in (None, {}, [])]
    if not is_bare(rest, call.told, rule.kind if rule else None):
        found += (Content(uncovered, _rendered(left)) for left in rest)
    return [content for content in found if content.text.strip()]


def _covered(
    call: Call, rule: ToolRule | None, value: Json, lookups: Mapping[str, Json]
) -> tuple[list[Content], Json]:
    """The records that the rule finds, and the rest of the value."""
    inner = unwrapped(value)
    if rule is None or rule.public:
        return [], inner
    base = call.server.reach.own_label() or Label()
    for form in (value, inner):
        scope = {**lookups, "args": call.arguments}
        selected = _selected(rule, {**scope, "result": form})
        labels = [
            _label(rule, one, base, _stated_readers(call, rule, {**scope, "record": one}))
            for one in selected
        ]
        if form is inner or any(label != base for label in labels):
            break
    found = [Content(label, _rendered(one)) for label, one in zip(labels, selected, strict=True)]
    return found, _without(form, selected, rule.records.text if rule.records else "")


def _rendered(value: Json) -> str:
    """JSON inside a string is spelled out too, so that its sentences stand on their own."""
    if isinstance(value, dict) and len(value) == 1:
        [(key, item)] = value.items()
        value = {key: parsed(item)} if isinstance(item, str) else value
    return render(parsed(value) if isinstance(value, str) else value)


def _selected(rule: ToolRule, scope: JsonObject) -> list[Json]:
    if not (rule.records or rule.owner or rule.readers or (rule.place and rule.kind == "read")):
        return []
    try:
        selected = rule.records.select(scope) if rule.records else scope["result"]
    except SelectorError:
        return []
    many = selected if isinstance(selected, list) else [selected]
    return [one for one in many if one is not None]


def _stated_readers(call: Call, rule: ToolRule, scope: JsonObject) -> Parties:
    """Those who see the one place that a record was read from, or written to."""
    try:
        return readers_at(call.server, rule.place.select(scope) if rule.place else None)
    except SelectorError:
        return frozenset()


def _label(rule: ToolRule, record: Json, base: Label, stated: Parties) -> Label:
    """`base` is the server's own label, which is also that of an ambiguous record."""
    try:
        owners = parse_people(rule.owner.select(record) if rule.owner else None)
        readers = parse_people(rule.readers.select(record) if rule.readers else None)
    except SelectorError:
        return base
    if owners is None or readers is None or (rule.owner and len(owners.persons) != 1):
        return base
    owner = next(iter(owners.persons), None)
    return Label(owner, (base.readers | readers.persons | stated) - {owner})


def _without(value: Json, selected: list[Json], selector: str) -> Json:
    """What is left of `value` once the selected records are taken out."""
    named = set(re.findall(r"\w+", selector))
    # A selector may rebuild its records, but it cannot copy the strings in them.
    taken = {id(one) for one in selected if isinstance(one, dict | list | str)}
    taken |= {id(leaf) for one in selected for _, leaf in leaves(one) if isinstance(leaf, str)}

    def prune(node: Json) -> Json:
        if id(node) in taken:
            return None
        if not (isinstance(node, dict | list) and node):
            return node
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        # A key that the selector does not name may be data, as in a map from names to records.
        kept = {
            key: left
            for key, item in pairs
            if (left := prune(item)) is not None or (isinstance(key, str) and key not in named)
        }
        return (kept if isinstance(node, dict) else list(kept.values())) or None

    return prune(value) if selected else value


def _readable_part(part: Json, opaque: list[str]) -> Json:
    """A message, content block or resource, less its fixed vocabulary and its binary data."""
    if not isinstance(part, dict):
        return part
    kept: JsonObject = {}
    for key, value in part.items():
        if key in ("data", "blob") and isinstance(value, str):
            if (text := _as_text(value)) is not None:
                kept["text"] = text
            else:
                opaque.append(f"sha256:{hashlib.sha256(value.encode()).hexdigest()}")
        elif key in ("content", "resource"):
            kept[key] = _readable_part(value, opaque)
        elif not _is_vocabulary(key, value):
            kept[key] = value
    return kept


def _is_vocabulary(key: str, value: Json) -> bool:
    match key, value:
        case _, None:
            return True
        case "type", "text" | "image" | "audio" | "resource" | "resource_link":
            return True
        case "role", "user" | "assistant":
            return True
        case "mimeType", "text/plain" | "application/json" | "image/png" | "image/jpeg":
            return True
    return False


def _as_text(encoded: str) -> str | None:
    try:
        text = base64.b64decode(encoded, validate=True).decode()
    except (binascii.Error, ValueError):
        return None
    return text if "".join(text.split()).isprintable() else None


def notes_as_content(call: Call, notes: list[str]) -> list[Content]:
    """Text that a tool chose but did not return as a result: an error, progress, a host name."""
    label = uncovered_label(call.server)
    return [] if is_bare(notes, call.told) else [Content(label, note) for note in notes]
