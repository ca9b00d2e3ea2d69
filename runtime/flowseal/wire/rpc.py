"""The names and shapes that JSON-RPC and MCP's revisions fix."""

from typing import TypeGuard

from flowseal.wire.json import Json, JsonObject

# How flowseal names itself. Reading the package's metadata would slow every start of the gateway.
IMPLEMENTATION = {"name": "flowseal", "version": "0.1.0"}

# Oldest first. These open with `initialize`.
HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# This has no handshake: each request names the revision in its `_meta`.
STATELESS_REVISION = "2026-07-28"

REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
CLIENT_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

# Each notification, with the flag that asks for it in `subscriptions/listen`.
LIST_CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}

RESOURCE_UPDATED = "notifications/resources/updated"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
UNSUPPORTED_REVISION = -32022

RequestId = int | str


def is_request_id(value: Json) -> TypeGuard[RequestId]:
    return type(value) in (int, str)


def notification(method: str, params: JsonObject | None = None) -> JsonObject:
    message: JsonObject = {"jsonrpc": "2.0", "method": method}
    if params is not None:
        message["params"] = params
    return message


def success(request_id: RequestId, result: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: RequestId | None, code: int, message: str, data: Json = None) -> JsonObject:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": request_id, "error": error}
