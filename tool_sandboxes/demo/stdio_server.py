"""A minimal MCP server on standard input and output: tools only, one call at a time.

It uses the standard library alone, so that a tool built on it starts in milliseconds.
"""

import json
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Json = dict[str, Any]
Tool = TypeVar("Tool", bound=Callable[..., Json])

TEXT: Json = {"type": "string"}
TEXTS: Json = {"type": "array", "items": TEXT}

# The revisions that open with `initialize`, newest first. A newer client falls back to these.
REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602


class ToolError(Exception):
    """A failure that the caller sees as a result with `isError`."""


class _Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


class StdioServer:
    def __init__(self, name: str) -> None:
        self._name = name
        self._tools: dict[str, tuple[Callable[..., Json], Json]] = {}

    def tool(self, **arguments: Json) -> Callable[[Tool], Tool]:
        """Offers a function, given each argument's schema. One with a default is optional."""

        def offer(function: Tool) -> Tool:
            names = function.__code__.co_varnames[: function.__code__.co_argcount]
            required = names[: len(names) - len(function.__defaults__ or ())]
            schema = {"type": "object", "properties": arguments, "required": list(required)}
            self._tools[function.__name__] = function, schema
            return function

        return offer

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            if line.strip() and (reply := self.answer(line)) is not None:
                print(json.dumps(reply), flush=True)

    def answer(self, line: bytes) -> Json | None:
        """The reply to one message, or None if it takes none."""
        reply: Json = {"jsonrpc": "2.0", "id": None}
        try:
            message = _parse(line)
            if "id" not in message or "method" not in message:
                return None
            reply["id"] = message["id"]
            reply["result"] = self._result(message["method"], _object(message, "params"))
        except _Refusal as refusal:
            reply["error"] = refusal.error
        return reply

    def _result(self, method: object, params: Json) -> Json:
        if method == "initialize":
            wanted = params.get("protocolVersion")
            return {
                "protocolVersion": wanted if wanted in REVISIONS else REVISIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": self._name, "version": "1"},
            }
        if method == "ping":
            return {}
        if method == "tools/list":
            tools = [
                {"name": name, "description": function.__doc__ or "", "inputSchema": schema}
                for name, (function, schema) in self._tools.items()
            ]
            return {"tools": tools}
        if method == "tools/call":
            return self._call(str(params.get("name")), _object(params, "arguments"))
        raise _Refusal(NO_SUCH_METHOD, f"no method {method}")

    def _call(self, name: str, arguments: Json) -> Json:
        if name not in self._tools:
            raise _Refusal(INVALID_PARAMS, f"no tool {name}")
        function, schema = self._tools[name]
        try:
            _check(arguments, schema)
            result = function(**arguments)
        except (ToolError, OSError) as error:
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        text = json.dumps(result, ensure_ascii=False)
        return {"content": [{"type": "text", "text": text}], "structuredContent": result}


def _parse(line: bytes) -> Json:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        raise _Refusal(PARSE_ERROR, "not JSON") from None
    if not isinstance(message, dict):
        raise _Refusal(INVALID_REQUEST, "a message is a JSON object")
    return message


def _object(parent: Json, key: str) -> Json:
    value = parent.get(key) or {}
    if not isinstance(value, dict):
        raise _Refusal(INVALID_PARAMS, f"{key} must be an object")
    return value


def _check(arguments: Json, schema: Json) -> None:
    for name in schema["required"]:
        if name not in arguments:
            raise ToolError(f"the argument {name} is missing")
    for name, value in arguments.items():
        if name not in schema["properties"]:
            raise ToolError(f"there is no argument {name}")
        if not _fits(value, schema["properties"][name]):
            raise ToolError(f"{name} must fit {json.dumps(schema['properties'][name])}")


def _fits(value: object, schema: Json) -> bool:
    """Checks texts and lists. A tool checks other types itself."""
    if schema.get("type") == "array":
        return isinstance(value, list) and all(_fits(v, schema.get("items", {})) for v in value)
    return schema.get("type") != "string" or isinstance(value, str)
