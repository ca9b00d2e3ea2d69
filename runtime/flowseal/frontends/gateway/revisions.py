"""Puts a result in the terms of the client's revision, losing as little as that allows.

Revisions are dates, so the known ones compare as strings.
"""

import re
from datetime import datetime

from flowseal.frontends.gateway.schemas import portable
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject, dumps

_AUDIO_SINCE = "2025-03-26"
_STRUCTURE_AND_LINKS_SINCE = "2025-06-18"
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)


class InputRequired(JsonObject):
    """The stateless revision's request for an answer. No tool's result is of this type."""


def suit(revision: str, method: str, result: JsonObject) -> JsonObject:
    """The result for a client of that revision. The argument may be changed."""
    _drop_what_clients_refuse(result)
    if revision == rpc.STATELESS_REVISION:
        is_complete = not isinstance(result, InputRequired)
        result["resultType"] = "complete" if is_complete else "input_required"
        result.setdefault("_meta", {})[rpc.SERVER_INFO_KEY] = rpc.IMPLEMENTATION
        if method in _CACHEABLE and is_complete:
            # A cached read would reach a conversation without tainting its session.
            result |= {"ttlMs": 0, "cacheScope": "private"}
    elif method == "tools/call":
        _suit_call(revision, result)
    elif method == "prompts/get":
        for message in result["messages"]:
            message["content"] = _suit_block(revision, message["content"])
    elif method == "tools/list":
        for tool in result["tools"]:
            is_object = tool.get("outputSchema", {}).get("type") == "object"
            if revision < _STRUCTURE_AND_LINKS_SINCE or not is_object:
                tool.pop("outputSchema", None)
    return result


def _drop_what_clients_refuse(result: JsonObject) -> None:
    """Each is only a hint, over which an SDK would refuse a result, or all the servers' list."""
    for tool in result.get("tools", ()):
        if "outputSchema" in tool:
            tool["outputSchema"] = portable(tool["outputSchema"])
            if tool["outputSchema"] is None:
                del tool["outputSchema"]
    annotated = [message["content"] for message in result.get("messages", ())]
    for key in ("content", "resources", "resourceTemplates"):
        annotated += result.get(key, ())
    for notes in (one["annotations"] for one in annotated if "annotations" in one):
        if not _is_moment(notes.get("lastModified", "")):
            notes.pop("lastModified", None)


def _is_moment(text: str) -> bool:
    try:
        return bool(_MOMENT.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


def suit_code(revision: str, code: int) -> int:
    retired = revision == rpc.STATELESS_REVISION and code == rpc.RESOURCE_NOT_FOUND
    return rpc.INVALID_PARAMS if retired else code


def _suit_call(revision: str, result: JsonObject) -> None:
    content = result.setdefault("content", [])
    if "structuredContent" in result and (
        revision < _STRUCTURE_AND_LINKS_SINCE or not isinstance(result["structuredContent"], dict)
    ):
        structured = result.pop("structuredContent")
        if not any(block["type"] == "text" for block in content):
            content.append({"type": "text", "text": dumps(structured).decode()})
    if revision < _STRUCTURE_AND_LINKS_SINCE:
        result["content"] = [_suit_block(revision, block) for block in content]


def _suit_block(revision: str, block: JsonObject) -> JsonObject:
    if block["type"] == "audio" and revision < _AUDIO_SINCE:
        audio = {"uri": "flowseal:audio", "mimeType": block["mimeType"], "blob": block["data"]}
        return {"type": "resource", "resource": audio}
    if block["type"] == "resource_link" and revision < _STRUCTURE_AND_LINKS_SINCE:
        return {"type": "text", "text": dumps(block).decode()}
    return block
