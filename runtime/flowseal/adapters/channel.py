"""JSON-RPC on standard input and output, with the broker as the only client."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from .checking import JsonObject, ToolError

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32601, -32602, -32603

# Takes a method and its parameters. Gives the result, or raises Refusal or ToolError.
Answer = Callable[[str, JsonObject], Awaitable[JsonObject]]


class Refusal(Exception):
    """A request that gets a JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


def text_result(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}]}


class Channel:
    """Takes over descriptors 0 and 1, so that nothing else can read or write the protocol."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._requests: dict[object, asyncio.Task[None]] = {}

    def send(self, **message: Any) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode(
            errors="replace"
        )
        if len(line) < MAX_MESSAGE_BYTES:
            self._output.write(line + b"\n")
            self._output.flush()
        else:
            too_large = Refusal(INTERNAL_ERROR, "The result is larger than 32 MiB. Ask for less.")
            self.send(id=message.get("id"), error=too_large.error)

    async def serve(self, answer: Answer) -> None:
        """Answers requests side by side until the input ends. A cancellation reaches `answer`."""
        loop = asyncio.get_running_loop()
        ended = asyncio.Event()

        def read() -> None:
            try:
                for line in self._input:
                    loop.call_soon_threadsafe(self._take, json.loads(line), answer)
            finally:
                loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        await ended.wait()

    def _take(self, message: JsonObject, answer: Answer) -> None:
        method, number, params = message.get("method"), message.get("id"), message.get("params", {})
        if method == "notifications/cancelled":
            if request := self._requests.get(params["requestId"]):
                request.cancel()
        elif method is not None and number is not None:
            request = asyncio.create_task(self._reply(number, method, params, answer))
            self._requests[number] = request
            request.add_done_callback(lambda _: self._requests.pop(number))

    async def _reply(self, number: object, method: str, params: JsonObject, answer: Answer) -> None:
        try:
            self.send(id=number, result=await answer(method, params))
            return
        except Refusal as refusal:
            self.send(id=number, error=refusal.error)
            return
        except ToolError as error:
            cause = str(error)
        except Exception as error:
            traceback.print_exc()
            cause = f"The adapter failed: {type(error).__name__}."
        if method == "tools/call":
            self.send(id=number, result=text_result(cause) | {"isError": True})
        else:
            self.send(id=number, error=Refusal(INTERNAL_ERROR, cause).error)
