"""MCP's methods for a fixed set of tools."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from .channel import INVALID_PARAMS, METHOD_NOT_FOUND, Refusal
from .checking import JsonObject, ToolError, check, fits

_HELLO = {
    "protocolVersion": "2025-11-25",  # The broker offers this first.
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "adapter", "version": "1"},
}


@dataclass(frozen=True)
class Tool:
    """`run` gets arguments that fit `schema`, and gives an MCP result or raises ToolError."""

    name: str
    description: str
    schema: JsonObject
    run: Callable[[JsonObject], Awaitable[JsonObject]]


@dataclass(frozen=True)
class ToolServer:
    """A ping waits for `responsive`, since the broker replaces a sandbox that answers none."""

    tools: Sequence[Tool]
    responsive: Callable[[], Awaitable[None]] | None = None

    async def answer(self, method: str, params: JsonObject) -> JsonObject:
        if method == "initialize":
            return _HELLO
        if method == "ping":
            if self.responsive:
                await self.responsive()
            return {}
        if method == "tools/list":
            listed = [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                for tool in self.tools
            ]
            return {"tools": listed}
        if method != "tools/call":
            raise Refusal(METHOD_NOT_FOUND, f"No method {method}.")
        for tool in self.tools:
            if tool.name == params.get("name"):
                return await _call(tool, params.get("arguments") or {})
        raise Refusal(INVALID_PARAMS, "No such tool.")


async def _call(tool: Tool, arguments: JsonObject) -> JsonObject:
    required, known = tool.schema["required"], tool.schema["properties"]
    # Models often write null for an argument that they mean to leave out.
    given = {
        name: value
        for name, value in arguments.items()
        if value is not None or name in required or fits(None, known.get(name, {}))
    }
    check(given, tool.schema)
    try:
        return await tool.run(given)
    except asyncio.CancelledError:
        # An answer shows the broker that the call has stopped, so it keeps the sandbox.
        raise ToolError("The call was cancelled.") from None
