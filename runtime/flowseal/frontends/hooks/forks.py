"""Finds the conversation that a Claude Code fork came from.

No event names it, and the fork has no transcript until its first tool. So its start leaves a note,
and a later event looks for another transcript with the last message that the fork was given.
"""

from __future__ import annotations

import json
import os
import time

from flowseal.wire.hooks import PROMPT, START

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from flowseal.frontends.hooks.client import Client
    from flowseal.wire.json import JsonObject

_UNKNOWN = "an unknown conversation"  # the broker then takes all that it might be
_SEARCH_SECONDS = 5
_WRITING_SECONDS = 2  # Claude Code does not wait for its transcript before it runs a hook


def origin_of(client: Client, phase: str, notes: str) -> JsonObject:
    """What to change in the origin of the client's event."""
    name, transcript = client.text("session_id"), client.text("transcript_path")
    if not (name.replace("-", "").isalnum() and name.isascii() and len(name) <= 200):
        return {}
    note = f"{notes}/{name}"
    if phase == START and client.text("source") == "fork" and _others(transcript):
        os.makedirs(notes, 0o700, exist_ok=True)
        os.close(os.open(note, os.O_WRONLY | os.O_CREAT, 0o600))
        return {"start": "START_UNKNOWN"}
    if not os.path.exists(note) or (phase == PROMPT and not os.path.isfile(transcript)):
        return {}
    with open(note) as file:
        parent = file.read()
    if not parent:
        parent = _parent(transcript, os.path.getmtime(note), notes) or _UNKNOWN
        with open(draft := f"{note}.{os.getpid()}", "w") as file:
            file.write(parent)
        os.rename(draft, note)
    return {"continues": [parent]}


def _parent(transcript: str, began: float, notes: str) -> str:
    limit = time.monotonic() + _SEARCH_SECONDS
    try:
        last = _last_message(transcript, began)
        for other in sorted(_others(transcript), key=os.path.getmtime, reverse=True):
            name = os.path.basename(other).removesuffix(".jsonl")
            if not last or time.monotonic() > limit:
                break
            # A fork that is itself still waiting has no records to give.
            if os.path.exists(f"{notes}/{name}") and not os.path.getsize(f"{notes}/{name}"):
                continue
            with open(other, "rb") as file:
                if any(last in line for line in file):
                    return name
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    return ""


def _last_message(transcript: str, began: float) -> bytes:
    """The id of the last one from before the fork, as a transcript spells it.

    The copy is whole once a later message follows. Part of it could point to an earlier forebear.
    """
    from datetime import datetime

    limit = time.monotonic() + _WRITING_SECONDS
    while True:
        last, is_whole = b"", False
        for entry in _entries(transcript):
            if entry.get("type") in ("user", "assistant"):
                is_whole = datetime.fromisoformat(entry["timestamp"]).timestamp() >= began
                last = last if is_whole else f'"uuid":{json.dumps(entry["uuid"])}'.encode()
        if is_whole or time.monotonic() > limit:
            return last
        time.sleep(0.02)


def _entries(transcript: str) -> Iterator[JsonObject]:
    if os.path.isfile(transcript):
        with open(transcript, "rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def _others(transcript: str) -> list[str]:
    folder = os.path.dirname(transcript)
    files = (f"{folder}/{name}" for name in (os.listdir(folder) if os.path.isdir(folder) else ()))
    return [
        one for one in files if one.endswith(".jsonl") and one != transcript and os.path.isfile(one)
    ]
