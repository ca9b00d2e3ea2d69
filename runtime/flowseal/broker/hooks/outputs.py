"""Divides what a client's own tool returned by who may read it (flow rule 1)."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action
from flowseal.flow import Parties
from flowseal.flow.parties import intersect
from flowseal.flow.printouts import lines_of, names_in_text, traced
from flowseal.flow.stores import within
from flowseal.flow.values import strings
from flowseal.wire.json import Json, JsonObject, dumps, loads

MOST_TRACED_CHARACTERS = 4 << 20  # of an output, and of the files that it names
_MOST_PHRASES = 200
_MOST_QUOTED_FILES = 8
_IN_A_REFLOG = re.compile(r"(?m)\t(?:commit[ ()a-z]*:|checkout: moving from \S+ to) (.{10,300})$")


@dataclass(frozen=True, slots=True)
class Part:
    readers: Parties
    blocks: list[JsonObject]
    files: Sequence[str] = ()  # where its lines stand, if they were traced


def parts_of(output: str, action: Action, shared: Mapping[str, Parties]) -> list[Part]:
    """The first is all that was not traced to a shared file."""
    blocks = _blocks(output)
    text = "\n".join(one["text"] for one in blocks if one["type"] == "text")
    readers = disk.readers(action.shown, shared) if action.readers is None else action.readers
    if len(text) > MOST_TRACED_CHARACTERS:
        return [Part(readers, blocks)]
    left = text
    if action.writes or action.repeats:
        left = traced(text, action.repeats or lines_of(strings(action.given)))[1]
    if not action.readers:  # a command may repeat the name of a file that it was given
        paths = {one: os.path.join(action.folder, one) for one in names_in_text(action.source)}
        left = traced(left, {name for name, path in paths.items() if os.path.lexists(path)})[1]
    parts = []
    history = shared and not action.readers and "git " in action.source and _history(action.folder)
    if history and (sharers := disk.sharers(history, shared)):
        phrases, left = _less_phrases(left, disk.text_of(f"{history}/logs/HEAD"))
        parts += [Part(sharers, [_text("\n".join(phrases))], [history])] if phrases else []
    folders = [path for path in action.shown if os.path.isdir(path)]
    is_mixed = len({disk.sharers(path, shared) for path in action.shown}) > 1
    if shared and (folders or is_mixed or action.readers == frozenset()):
        named = _named(left, [*folders[:3], action.folder])
        # A search may have followed a link out of its folder.
        linked = (real for path, real in named.values() if path != real and within(path, folders))
        readers = intersect(readers, disk.readers(linked, shared))
        files = {name: real for name, (_, real) in named.items()} | {p: p for p in action.shown}
        for sharers, group in _wider_than(readers, files, shared).items():
            lines, left = traced(left, _lines_in(group), group)
            parts.append(Part(sharers, [_text("\n".join(lines))], sorted(set(group.values()))))
    if left != text:
        blocks = [_text(left), *(one for one in blocks if one["type"] != "text")]
    return [Part(readers, blocks), *parts]


def is_quoted(part: Part, files: Sequence[str]) -> bool:
    """Whether each of its lines stands whole in these files, so that no program made it up."""
    texts = map(disk.text_of, files[:_MOST_QUOTED_FILES])
    lines = {"", *(line.strip() for text in texts for line in text.splitlines())}
    printed = (line for one in part.blocks for line in one.get("text", "").splitlines())
    return all(line.strip() in lines for line in printed)


def _history(folder: str) -> str:
    return (top := disk.repository(folder)) and os.path.realpath(f"{top}/.git")


def _less_phrases(text: str, reflog: str) -> tuple[list[str], str]:
    """The subjects of commits and the names of branches in the text, and the text without them."""
    latest = _IN_A_REFLOG.findall(reflog)[-_MOST_PHRASES:]
    found = []
    for phrase in sorted(set(latest), key=lambda one: (-len(one), one)):
        if phrase in text:
            text, count = re.subn(rf"(?<![\w=.-]){re.escape(phrase)}(?![\w-])", "…", text)
            found += [phrase] * bool(count)
    return found, text


def _named(text: str, folders: list[str]) -> dict[str, tuple[str, str]]:
    """The files that the text names, each with its path and its real path."""
    found = {}
    for name in names_in_text(text):
        spellings = (name, name[2:]) if name[:2] in ("a/", "b/") else (name,)  # as in a diff
        paths = (os.path.join(folder, one) for one in spellings for folder in folders)
        if path := next(filter(os.path.isfile, paths), None):
            found[name] = os.path.normpath(path), os.path.realpath(path)
    return found


def _wider_than(
    readers: Parties, files: Mapping[str, str], shared: Mapping[str, Parties]
) -> dict[Parties, dict[str, str]]:
    groups: dict[Parties, dict[str, str]] = {}
    for name, path in files.items():
        sharers = disk.sharers(path, shared)
        if sharers and sharers != readers and os.path.isfile(path):
            groups.setdefault(sharers, {})[name] = path
    return groups


def _lines_in(files: Mapping[str, str]) -> set[str]:
    """With their names, which a listing shows."""
    lines, size = set(files), 0
    for path in dict.fromkeys(files.values()):
        if size < MOST_TRACED_CHARACTERS:
            size += len(text := disk.text_of(path))
            lines |= lines_of([text])
    return lines


def _blocks(output: str) -> list[JsonObject]:
    """Whatever is no content block is kept as text, since the model has seen it."""
    try:
        value = loads(output or "[]")
    except ValueError:
        value = output
    return [_block(one) for one in (value if isinstance(value, list) else [value])]


def _block(value: Json) -> JsonObject:
    kind = value.get("type") if isinstance(value, dict) else None
    if isinstance(kind, str) and (kind != "text" or isinstance(value.get("text"), str)):
        return dict(value)
    return _text(value if isinstance(value, str) else dumps(value).decode())


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}
