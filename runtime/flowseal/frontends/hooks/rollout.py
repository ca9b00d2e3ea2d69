"""What Codex writes in its transcript but tells no hook. An unreadable one tells nothing."""

from __future__ import annotations

import json
import mmap
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from flowseal.wire.json import JsonObject

_HEAD_BYTES = 200  # of a line, in which its type stands
_FIRST_LINE_BYTES = 1024 * 1024
_CALLS = (b'"function_call', b'"custom_tool_call')


def forked_from(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, "rb") as file:
        return str(_payload(file.readline(_FIRST_LINE_BYTES)).get("forked_from_id") or "")


def printed(path: str) -> list[str]:
    """What the model was shown of running commands since the last call that had a hook."""
    texts: list[str] = []
    answered = set()
    for item in _calls_from_last(path):
        call, name = str(item.get("call_id")), f"{item.get('namespace') or ''}{item.get('name')}"
        if "output" in item:
            answered.add(call)
            head, _, text = str(item["output"]).partition("\nOutput:\n")
            if "\nProcess running with session ID" in head and text.strip():
                texts.insert(0, text)
        elif call in answered and name.startswith(("exec_command", "apply_patch", "mcp__")):
            break  # its hook has sent all that came before it
    return texts


def _calls_from_last(path: str) -> Iterator[JsonObject]:
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
        end = len(text)
        while end > 0:
            start = text.rfind(b"\n", 0, end) + 1
            if any(kind in text[start : start + _HEAD_BYTES] for kind in _CALLS):
                yield _payload(text[start:end])
            end = start - 1


def _payload(line: bytes) -> JsonObject:
    try:
        return dict(json.loads(line)["payload"])
    except (ValueError, LookupError, TypeError):
        return {}
