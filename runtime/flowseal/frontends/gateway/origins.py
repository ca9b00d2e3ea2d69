"""Reads which client and conversation a request belongs to, from what each client sends."""

from flowseal.flow.conversations import name_of
from flowseal.v1.agent_pb2 import Origin
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

# By the name in `clientInfo`. One that is not here may be any of them.
_CLIENTS = {
    "claude-code": "claude-code",
    "codex-mcp-client": "codex",
    "cursor-vscode": "cursor",
    "gemini-cli-mcp-client": "gemini",
    "visual studio code": "vscode",
    "claude-ai": "other",  # Claude Desktop
    "q cli": "other",
    "windsurf-client": "other",
}


def client_in(client_info: Json) -> str:
    return _CLIENTS.get(_text(client_info, "name").casefold(), "")


def origin_of(meta: JsonObject, client: str = "") -> Origin:
    """`client` is the handshake's, if there was one."""
    if rpc.CLIENT_INFO_KEY in meta:
        client = client_in(meta[rpc.CLIENT_INFO_KEY])
    if thread := _text(meta, "threadId"):
        turn = meta.get("x-codex-turn-metadata")
        above = _text(turn, "session_id"), _text(meta, "sessionId"), _text(turn, "parent_thread_id")
        origin = Origin(
            client="codex",
            conversation=thread,
            tool_use=_text(meta, "callId"),
            part_of=next((one for one in above if one not in ("", thread)), ""),
            continues=filter(None, [_text(turn, "forked_from_thread_id")]),
        )
    elif conversation := _text(meta, "vscode.conversationId"):
        origin = Origin(client="vscode", conversation=conversation)
    elif tool_use := _text(meta, "claudecode/toolUseId"):
        origin = Origin(client="claude-code", tool_use=tool_use)
    else:
        return Origin(client=client)
    if client not in ("", origin.client):  # it uses another's key
        origin.client = ""
    return origin


def _text(within: Json, key: str) -> str:
    """What is no string counts as no id, so the call is judged against all that it might be in."""
    value = within.get(key) if isinstance(within, dict) else None
    return name_of(value) if isinstance(value, str) and value else ""
