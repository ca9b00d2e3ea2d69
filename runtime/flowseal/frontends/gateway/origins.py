"""Reads which conversation a request belongs to, from the `_meta` that each client sends."""

from flowseal.v1.agent_pb2 import Origin
from flowseal.wire.json import JsonObject

# Each key, the client that sends it, and what it gives.
_KEYS = (
    ("threadId", "codex", "conversation"),
    ("vscode.conversationId", "vscode", "conversation"),
    ("claudecode/toolUseId", "claude-code", "tool_use"),
)


def origin_of(meta: JsonObject) -> Origin:
    for key, client, field in _KEYS:
        if isinstance(value := meta.get(key), str) and value:
            origin = Origin(client=client)
            setattr(origin, field, value)
            return origin
    return Origin()
