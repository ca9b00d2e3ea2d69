"""Adds flowseal's hooks to the text of a client's settings, and takes them out. No I/O."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from flowseal.setup.clients.launch import Launch
from flowseal.setup.importing import jsonc
from flowseal.setup.importing.configs import at
from flowseal.wire.hooks import BEFORE, EVENTS, FAIL_CLOSED, TIMEOUT_SECONDS

_GROUPED = ("claude-code", "codex", "gemini")  # the others list an event's hooks directly
_OR_BLOCK = " || exit 2"


@dataclass(frozen=True)
class Hook:
    event: str
    place: tuple[int, ...]
    """Its index in the event's list, or its group's and then its own."""
    value: dict[str, Any]
    words: list[str]
    matcher: Any


def entries(client: str, start: Launch) -> dict[str, dict[str, Any]]:
    """What each event's list should hold."""
    settings = [f"{name}={value}" for name, value in start.env.items()]
    words = ["/usr/bin/env", *settings] if settings else []
    command = shlex.join([*words, *start.program, "hook", client, *start.options])
    found = {}
    for event, phase in EVENTS[client].items():
        hook: dict[str, Any] = {"type": "command", "command": command}
        hook["timeout"] = TIMEOUT_SECONDS * (1000 if client == "gemini" else 1)
        if phase == BEFORE:
            hook |= FAIL_CLOSED[client] or {"command": command + _OR_BLOCK}
        if client == "gemini":
            hook["name"] = "flowseal"
        found[event] = {"hooks": [hook]} if client in _GROUPED else hook
    return found


def ours(document: Any, client: str) -> Iterator[Hook]:
    """Every hook that runs `flowseal hook CLIENT`, wherever that flowseal is."""
    events = at(document, ("hooks",))
    for event, items in events.items() if isinstance(events, dict) else ():
        for index, item in enumerate(items if isinstance(items, list) else ()):
            inner = at(item, ("hooks",))
            places: list[tuple[tuple[int, ...], Any]] = [((index,), item)]
            if isinstance(inner, list):
                places = [((index, number), one) for number, one in enumerate(inner)]
            for place, value in places:
                if words := _own_words(at(value, ("command",)), client):
                    yield Hook(event, place, value, words, item.get("matcher"))


def _own_words(command: Any, client: str) -> list[str]:
    """From the program on. A line that also does something else is the user's own."""
    try:
        words = shlex.split(command.removesuffix(_OR_BLOCK)) if isinstance(command, str) else []
    except ValueError:
        return []
    while words and ("=" in words[0].partition("/")[0] or os.path.basename(words[0]) == "env"):
        del words[0]
    names = [os.path.basename(word) for word in words]
    start = names.index("flowseal") if "flowseal" in names else len(words)
    is_alone = not any(word in ("&&", "||", "|") or word.endswith(";") for word in words)
    return words if is_alone and words[start + 1 : start + 3] == ["hook", client] else []


def with_hooks(text: str, client: str, start: Launch) -> str:
    """Ours go last, or stay where they are, since Codex knows each hook by its place."""
    wanted, document = entries(client, start), jsonc.loads(text)
    if client == "cursor" and "version" not in document:
        text = jsonc.put(text, (), "version", 1)
    if document.get("hooks") is None:
        return jsonc.put(text, (), "hooks", {event: [entry] for event, entry in wanted.items()})
    kept: dict[str, tuple[int, ...]] = {}
    for hook in ours(document, client):
        item = document["hooks"][hook.event][hook.place[0]]
        if hook.event in wanted.keys() - kept and len(item.get("hooks") or [item]) == 1:
            kept[hook.event] = (hook.place[0], 0) if client in _GROUPED else hook.place[:1]
            if item != wanted[hook.event]:
                text = jsonc.put(text, ("hooks", hook.event), hook.place[0], wanted[hook.event])
    text = _without(text, client, kept)
    for event in (event for event in wanted if event not in kept):
        if listed := jsonc.loads(text)["hooks"].get(event):
            text = jsonc.put(text, ("hooks", event), len(listed), wanted[event])
        else:
            text = jsonc.put(text, ("hooks",), event, [wanted[event]])
    return text


def without_hooks(text: str, client: str) -> str:
    cut = _without(text, client, {})
    is_emptied = cut != text and not jsonc.loads(cut)["hooks"]
    return jsonc.remove(cut, (), "hooks") if is_emptied else cut


def _without(text: str, client: str, kept: dict[str, tuple[int, ...]]) -> str:
    """A group or a list that held only ours goes too."""
    for hook in reversed(list(ours(jsonc.loads(text), client))):
        if kept.get(hook.event) == hook.place:
            continue
        items, group = jsonc.loads(text)["hooks"][hook.event], hook.place[0]
        if len(hook.place) == 2 and len(items[group]["hooks"]) > 1:
            text = jsonc.remove(text, ("hooks", hook.event, group, "hooks"), hook.place[1])
        elif len(items) > 1:
            text = jsonc.remove(text, ("hooks", hook.event), group)
        else:
            text = jsonc.remove(text, ("hooks",), hook.event)
    return text
