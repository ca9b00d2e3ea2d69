"""Relays MCP between the broker and a remote server. The broker agrees the revision itself."""

import asyncio
import os
import re
import sys
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from .checking import JsonObject
from .remote import Remote, RemoteFault
from .serving import INTERNAL_ERROR, Channel, failure, text_result
from .transports import EventsAndPosts, SessionLost, Streamable

_REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_LISTS_CHANGED = [
    f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources")
]
_OLD_TRANSPORT_SECONDS = 5.0
_RELISTEN_SECONDS = 5.0


def main(settings: JsonObject) -> None:
    headers = {name: _filled(value, str).strip() for name, value in settings["headers"].items()}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            sys.exit(f"The header {name} gets a value that is not plain ASCII. Correct the value.")
    remote = Remote(_filled(settings["url"], lambda value: quote(value, safe="")), headers)
    channel = Channel()
    asyncio.run(channel.listen(Bridge(remote, channel).take))


def _filled(text: str, spell: Callable[[str], str]) -> str:
    return re.sub(r"\$\{([^}]*)\}", lambda match: spell(os.environ[match[1]]), text)


class Bridge:
    def __init__(self, remote: Remote, channel: Channel) -> None:
        self._remote, self._channel = remote, channel
        self._transport: Streamable | EventsAndPosts = Streamable(remote, channel.send)
        self._hello: JsonObject | None = None  # the `initialize` that succeeded
        self._opening = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[object, asyncio.Task[None]] = {}
        self._schemas: dict[str, object] = {}

    def take(self, message: JsonObject) -> None:
        method = message.get("method")
        if method == _INITIALIZED["method"]:
            return  # It was sent with the handshake, so that no request could overtake it.
        if method == "notifications/cancelled":
            if request := self._requests.get(message["params"]["requestId"]):
                self._spawn(self._cancel(request, message))
        elif method is None or "id" not in message:
            self._spawn(self._tell(message))
        else:
            request = self._requests[message["id"]] = self._spawn(self._answer(message))
            request.add_done_callback(lambda _: self._requests.pop(message["id"]))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _tell(self, message: JsonObject) -> None:
        with suppress(RemoteFault):
            await self._transport.send(message, {})

    async def _cancel(self, request: asyncio.Task[None], notice: JsonObject) -> None:
        """Under the stateless revision, hanging up is the whole signal."""
        request.cancel()
        if self._hello:
            await self._tell(notice)

    async def _answer(self, request: JsonObject) -> None:
        number, method = request["id"], request["method"]
        try:
            if method == "initialize":
                answer = await self._open(request)
            elif method == "subscriptions/listen":
                answer = await self._subscribe(request)
            else:
                answer = await self._ask(request)
        except RemoteFault as fault:
            answer = {"jsonrpc": "2.0", "id": number}
            if fault.error:
                answer["error"] = fault.error
            elif method == "server/discover" or (method == "initialize" and fault.status != 400):
                # No other revision would fare better, and the operator is shown these last words.
                print(fault, file=sys.stderr, flush=True)
                os._exit(1)
            elif method == "tools/call":
                answer["result"] = text_result(str(fault)) | {"isError": True}
            else:
                answer = failure(number, INTERNAL_ERROR, str(fault))
        except Exception as error:
            traceback.print_exc()
            answer = failure(number, INTERNAL_ERROR, f"The bridge failed: {type(error).__name__}.")
        self._channel.send(answer)

    async def _open(self, hello: JsonObject) -> JsonObject:
        transport: Streamable | EventsAndPosts = Streamable(self._remote, self._channel.send)
        try:
            answer = await transport.send(hello, {}) or {}
        except RemoteFault as fault:
            if fault.error or fault.status not in (400, 404, 405):
                raise
            transport = EventsAndPosts(self._remote, self._channel.send)
            if not await transport.opened(_OLD_TRANSPORT_SECONDS):
                raise
            answer = await transport.send(hello, {}) or {}
        if "result" in answer:
            await transport.send(_INITIALIZED, {})
            if self._listener:
                self._listener.cancel()
            self._transport, self._hello = transport, hello
            self._listener = self._spawn(transport.listen())
        return answer

    async def _ask(self, request: JsonObject) -> JsonObject:
        transport, headers = self._transport, self._routing_headers(request)
        try:
            answer = await transport.send(request, headers) or {}
        except SessionLost:
            await self._replace(transport)
            answer = await self._transport.send(request, headers) or {}
        if headers and request["method"] == "tools/list":
            with suppress(KeyError, TypeError, AttributeError):
                tools = answer["result"]["tools"]
                self._schemas |= {tool["name"]: tool.get("inputSchema") for tool in tools}
        return answer

    async def _replace(self, lost: Streamable | EventsAndPosts) -> None:
        async with self._opening:
            if self._transport is lost and self._hello:
                if "result" not in await self._open(self._hello):
                    raise RemoteFault(f"{self._remote.name} ended the session and refuses another.")
                self._announce_changes()

    async def _subscribe(self, request: JsonObject) -> JsonObject:
        """The broker asks once, so a subscription that breaks is taken out again."""
        while True:
            try:
                if "error" in (answer := await self._ask(request)):
                    return answer
                self._announce_changes()
            except RemoteFault as fault:
                if 300 <= fault.status < 500:
                    raise
            await asyncio.sleep(_RELISTEN_SECONDS)

    def _announce_changes(self) -> None:
        """A server that has restarted may offer other things than before."""
        for method in _LISTS_CHANGED:
            self._channel.send({"jsonrpc": "2.0", "method": method})

    def _routing_headers(self, request: JsonObject) -> dict[str, str]:
        """The stateless revision repeats parts of the body in headers."""
        method, params = request["method"], request.get("params", {})
        if (revision := params.get("_meta", {}).get(_REVISION_KEY)) is None:
            return {}
        from mcp.shared import inbound  # slow to import, and most servers never need it

        headers = {"mcp-protocol-version": revision, "mcp-method": method}
        if key := inbound.NAME_BEARING_METHODS.get(method):
            headers["mcp-name"] = inbound.encode_header_value(params[key])
        schema = self._schemas.get(params["name"]) if method == "tools/call" else None
        if schema and inbound.find_invalid_x_mcp_header(schema) is None:
            mirrored = inbound.x_mcp_header_map(schema)
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers
