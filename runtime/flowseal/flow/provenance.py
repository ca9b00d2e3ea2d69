"""Splits a result into records (flow rule 1). Everything in a result lands in one.

How content looks decides nothing, since a secret can be spelled in any alphabet. All that is left
out is a write's exact acknowledgement, and the receipt that a rule declares.
"""

import base64
import binascii
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from flowseal.flow.audience import people_at, readers_at
from flowseal.flow.integrity.writers import (
    UNKNOWN,
    covered_writers,
    error_writers,
    uncovered_writers,
)
from flowseal.flow.labels import PUBLIC, Content, Label
from flowseal.flow.parties import Parties, Person
from flowseal.flow.results import formatted, parsed, result_value, texts_beside, texts_of, unwrapped
from flowseal.flow.rules import Invocation, Rule, SelectorError, Service
from flowseal.flow.values import leaves, render, strings
from flowseal.wire.json import Json, JsonObject

ANY_ARGUMENT = "{argument}"  # in a receipt

_WORDS = ("ok", "OK", "done", "Done", "sent", "Sent", "saved", "Saved", "success", "true")
ACKNOWLEDGEMENTS: tuple[Json, ...] = (
    *("", None, True, {}),
    *_WORDS,
    *({"status": word} for word in _WORDS),
    *({key: True} for key in ("ok", "sent", "success")),
)
_LONGEST_RECEIPT = 2000
_MOST_ECHOED = 200
_IMAGE_STARTS = ("iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")  # PNG, JPEG, GIF and WebP in base64
_IMAGE_KEY = re.compile("data|blob|image|screenshot|base64", re.IGNORECASE)


def uncovered_label(service: Service) -> Label:
    """The label of what no rule covers. PUBLIC here means that the server adds no label."""
    return PUBLIC if service.public else service.reach.own_label() or PUBLIC


def records_of(call: Invocation, result: JsonObject, *, changed_files: bool) -> list[Content]:
    """For a tool's result. A call with no rule is a write if it was seen to change a file."""
    rule = None if result.get("isError") else call.rule
    wrote = call.rule.kind == "write" if call.rule else changed_files
    if wrote and _acknowledges(result):
        return []
    label = PUBLIC if rule and rule.public else uncovered_label(call.service)
    if rule and rule.kind == "write" and not label.public:
        # The result repeats what now stands in that place.
        label = Label(readers=label.readers | readers_at(rule.place, call.scope, call.service))
    if rule and rule.public_if and not (rule.records or rule.owner):
        # The rule speaks of the whole result, and so of a file that comes as a resource.
        label = _label(call, rule, None, label) or label
    found, left = _covered(call, rule, formatted(result, rule.format if rule else None))
    others = [{**p, "text": None} if p["type"] == "text" else p for p in result.get("content", [])]
    others += _images_in(left if result.get("structuredContent") else None)
    is_error = result.get("isError")
    writers = error_writers(call.service) if is_error else uncovered_writers(call.service, rule)
    rest = _records(label, writers, [left, *texts_beside(result)])
    rest += records_of_parts(label, writers, others)
    return found if rule and _is_receipt(rest, rule, call.arguments) else found + rest


def records_of_parts(label: Label, writers: Parties, parts: Iterable[Json]) -> list[Content]:
    """For what no rule can cover: messages, resources, content blocks, an error, progress."""
    opaque: list[tuple[str, str]] = []
    readable = [_readable_part(part, opaque) or None for part in parts]
    unread = (Content(label, name, False, image, writers) for name, image in opaque)
    return [*unread, *_records(label, writers, readable)]


def as_its_server_says(content: Content, ifc: Json) -> Content:
    """Under the `_meta.ifc` of its result, which only ever tightens."""
    if not isinstance(ifc, dict):
        return content
    if ifc.get("integrity", "trusted") != "trusted":
        content = replace(content, writers=UNKNOWN)
    if ifc.get("confidentiality", "public") not in ("public", ["public"]):
        people = frozenset(one for one in content.label.readers if isinstance(one, Person))
        content = replace(content, label=Label(content.label.owner, people))
    return content


def _images_in(value: Json) -> Iterator[Json]:
    """Those in a structured result, which a client may show the model like any other."""
    named = (leaf for key, leaf in leaves(value) if _IMAGE_KEY.search(key[-40:]))
    bare = (leaf.rpartition(";base64,")[2] for leaf in named if isinstance(leaf, str))
    return ({"data": data} for data in bare if data.startswith(_IMAGE_STARTS))


def _acknowledges(result: JsonObject) -> bool:
    blocks, texts = result.get("content", []), texts_of(result)
    if result.get("isError") or blocks != [{"type": "text", "text": text} for text in texts[:1]]:
        return False
    said = [unwrapped(result_value(result)), *texts_beside(result)]
    if not set(map(json.dumps, said)) <= set(map(json.dumps, ACKNOWLEDGEMENTS)):  # 1 == True
        return False
    spelled = (*texts, *islice(strings(result.get("structuredContent")), 4))
    return all(map(_is_laid_out_plainly, spelled))


def _is_laid_out_plainly(text: str) -> bool:
    """Any other spaces inside JSON could spell something."""
    value = parsed(text)
    usual = (json.dumps(value, indent=indent) for indent in (None, 2))
    return isinstance(value, str) or text in (json.dumps(value, separators=(",", ":")), *usual)


def _is_receipt(rest: list[Content], rule: Rule, arguments: JsonObject) -> bool:
    text = "\n".join(one.text for one in rest)
    if rule.receipt is None or len(text) > _LONGEST_RECEIPT:
        return False
    echoed = {given for given in islice(strings(arguments), _MOST_ECHOED) if given in text}
    # The longest is taken for good, so that no choice of arguments makes the match slow.
    choices = "|".join(map(re.escape, sorted(echoed, key=len, reverse=True)))
    pattern = rule.receipt.replace(ANY_ARGUMENT, f"(?>{choices})")
    return all(one.readable for one in rest) and re.fullmatch(pattern, text) is not None


def _covered(call: Invocation, rule: Rule | None, value: Json) -> tuple[list[Content], Json]:
    """The records that the rule finds, and the rest of the value."""
    inner = unwrapped(value)
    if rule is None or rule.public:
        return [], inner
    selects = rule.records or rule.owner or rule.readers or rule.writers or rule.public_if
    if not (selects or (rule.place and rule.kind == "read")):
        return [], inner
    base = call.service.reach.own_label() or Label()
    for form in (value, inner):
        selected = _selected(rule, {**call.scope, "result": form})
        labels = [_label(call, rule, one, base) for one in selected]
        if form is inner or any(label not in (None, base) for label in labels):
            break
    found: list[Content] = []
    for label, one in zip(labels, selected, strict=True):
        writers = covered_writers(call, rule, one, label, base) if label else UNKNOWN
        found += _records(label or base, writers, [one])
    return found, _without(form, selected, rule.records.text if rule.records else "")


def _records(label: Label, writers: Parties, values: Iterable[Json]) -> list[Content]:
    given = (one for one in values if one is not None and one != "")
    return [Content(label, _rendered(one), writers=writers) for one in given]


def _rendered(value: Json) -> str:
    """JSON inside a string is spelled out too, so that its sentences stand on their own."""
    shown = parsed(value) if isinstance(value, str) else value
    if isinstance(value, dict) and len(value) == 1:
        [(key, item)] = value.items()
        shown = {key: parsed(item)} if isinstance(item, str) else value
    text = render(shown)
    # Brackets and nulls alone can spell something too.
    return text if text.strip() or isinstance(shown, str) else json.dumps(shown)


def _selected(rule: Rule, scope: JsonObject) -> list[Json]:
    try:
        selected = rule.records.select(scope) if rule.records else scope["result"]
    except SelectorError:
        return []
    many = selected if isinstance(selected, list) else [selected]
    return [one for one in many if one is not None]


def _label(call: Invocation, rule: Rule, record: Json, base: Label) -> Label | None:
    """None if it is ambiguous. It then has `base`, the server's own label."""
    owners = people_at(rule.owner, record, call.service)
    readers = people_at(rule.readers, record, call.service)
    if owners is None or readers is None or (rule.owner and len(owners) != 1):
        return None
    owner = next(iter(owners), None)
    scope = {**call.scope, "record": record}
    with suppress(SelectorError):
        if rule.public_if and rule.public_if.select(scope) is True:
            return Label(owner, PUBLIC.readers)
    stated = readers_at(rule.place, scope, call.service)
    return Label(owner, (base.readers | readers | stated) - {owner})


def _without(value: Json, selected: list[Json], selector: str) -> Json:
    """What is left of `value` once the selected records are taken out."""
    named = set(re.findall(r"\w+", selector))
    # A selector may rebuild its records, but it cannot copy the strings in them. Python shares
    # each single character, so that one may stand elsewhere too.
    texts = (leaf for one in selected for _, leaf in leaves(one) if isinstance(leaf, str))
    taken = {id(one) for one in selected if isinstance(one, dict | list)}
    taken |= {id(text) for text in texts if len(text) != 1}

    def prune(node: Json) -> Json:
        if id(node) in taken:
            return None
        if isinstance(node, list) and node:
            kept = ((item, prune(item)) for item in node)
            return [left for item, left in kept if left is not None or item is None] or None
        if not (isinstance(node, dict) and node):
            return node
        # A key that the selector does not name may be data, as in a map from names to records.
        left = {key: prune(item) for key, item in node.items()}
        return {k: v for k, v in left.items() if k not in named or v not in (None, [])} or None

    return None if value == [] else prune(value)


def _readable_part(part: Json, opaque: list[tuple[str, str]]) -> Json:
    """A message, content block or resource, less its fixed vocabulary and its binary data."""
    if not isinstance(part, dict):
        return part
    kept: JsonObject = {}
    for key, value in part.items():
        if key in ("data", "blob") and isinstance(value, str):
            if (text := _as_text(value)) is not None:
                kept["text"] = text
            else:
                name = f"sha256:{hashlib.sha256(value.encode()).hexdigest()}"
                is_image = str(part.get("mimeType")).lower().startswith("image/")
                is_image |= value.startswith(_IMAGE_STARTS)
                opaque.append((name, value if is_image else ""))
        elif key in ("content", "resource"):
            if inner := _readable_part(value, opaque):
                kept[key] = inner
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
