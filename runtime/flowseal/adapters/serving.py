"""MCP on standard input and output, for a fixed set of tools."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from .checking import JsonObject, ToolError, check, fits

# The broker, which is the only client, offers this first.
_REVISION = "2025-11-25"
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32601, -32602, -32603


class Channel:
    """Takes over descriptors 0 and 1, so that nothing else can read or write the protocol."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def send(self, message: JsonObject) -> None:
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        if len(line) >= MAX_MESSAGE_BYTES:
            too_large = "The result is larger than 32 MiB. Ask for less."
            line = json.dumps(failure(message.get("id"), INTERNAL_ERROR, too_large)).encode()
        self._output.write(line + b"\n")
        self._output.flush()

    async def listen(self, take: Callable[[JsonObject], None]) -> None:
        """Hands over each message, until the input ends."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def read() -> None:
            try:
                for line in self._input:
                    loop.call_soon_threadsafe(take, json.loads(line))
            finally:
                loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        await ended.wait()


@dataclass(frozen=True)
class Tool:
    """`run` gets arguments that fit `schema`, and gives an MCP result or raises ToolError."""

    name: str
    description: str
    schema: JsonObject
    run: Callable[[JsonObject], Awaitable[JsonObject]]


def failure(number: Any, code: int, message: str) -> JsonObject:
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message}}


def text_result(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}]}


class ToolServer:
    """A ping waits for `responsive`, since the broker replaces a sandbox that answers none."""

    def __init__(
        self,
        channel: Channel,
        tools: Sequence[Tool],
        responsive: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
    ) -> None:
        self._channel, self._responsive = channel, responsive
        self._tools = {tool.name: tool for tool in tools}
        self._calls: dict[Any, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        await self._channel.listen(self._take)

    def _take(self, message: JsonObject) -> None:
        method, number, params = message.get("method"), message.get("id"), message.get("params", {})
        if method == "notifications/cancelled":
            if call := self._calls.get(params.get("requestId")):
                call.cancel()
        elif number is None or method is None:
            return
        elif method == "initialize":
            hello = {"protocolVersion": _REVISION, "capabilities": {"tools": {}}}
            self._reply(number, hello | {"serverInfo": {"name": "adapter", "version": "1"}})
        elif method == "ping":
            self._begin(number, self._ping(number))
        elif method == "tools/list":
            listed = [
                {"name": tool.name, "description": tool.description, "inputSchema": tool.schema}
                for tool in self._tools.values()
            ]
            self._reply(number, {"tools": listed})
        elif method != "tools/call":
            self._channel.send(failure(number, METHOD_NOT_FOUND, f"No method {method}."))
        elif (tool := self._tools.get(params.get("name"))) is None:
            self._channel.send(failure(number, INVALID_PARAMS, "No such tool."))
        else:
            self._begin(number, self._call(number, tool, params.get("arguments") or {}))

    def _begin(self, number: Any, work: Coroutine[Any, Any, None]) -> None:
        call = self._calls[number] = asyncio.create_task(work)
        call.add_done_callback(lambda _: self._calls.pop(number, None))

    async def _ping(self, number: Any) -> None:
        await self._responsive()
        self._reply(number, {})

    async def _call(self, number: Any, tool: Tool, arguments: JsonObject) -> None:
        required, known = tool.schema["required"], tool.schema["properties"]
        try:
            # Models often write null for an argument that they mean to leave out.
            given = {
                name: value
                for name, value in arguments.items()
                if value is not None or name in required or fits(None, known.get(name, {}))
            }
            check(given, tool.schema)
            result = await tool.run(given)
        except ToolError as error:
            result = text_result(str(error)) | {"isError": True}
        except asyncio.CancelledError:
            # An answer shows the broker that the call has stopped, so it keeps the sandbox.
            result = text_result("The call was cancelled.") | {"isError": True}
        except Exception as error:
            traceback.print_exc()
            result = text_result(f"The adapter failed: {type(error).__name__}.") | {"isError": True}
        self._reply(number, result)

    def _reply(self, number: Any, result: JsonObject) -> None:
        self._channel.send({"jsonrpc": "2.0", "id": number, "result": result})
