"""One MCP session with a remote server, carried by the `mcp` library."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from mcp import ConnectionClosedError, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from .channel import MAX_MESSAGE_BYTES, METHOD_NOT_FOUND, Refusal
from .checking import JsonObject
from .remote import NOT_SENT_AGAIN, Remote, RemoteFault

# Takes a notification's method and parameters.
Relay = Callable[[str, Mapping[str, Any]], None]

# The library reports these as if they were the server's own errors.
_NOT_MCP = ("Unexpected content type", "Failed to parse")


class Session:
    """`old` chooses the transport of 2024-11-05, where one stream carries all answers."""

    def __init__(self, remote: Remote, relay: Relay, old: bool = False) -> None:
        self.headers: dict[str, str] = {}
        self.remote, self._relay = remote, relay
        self._fault = RemoteFault(f"{remote.name} closed the stream without an answer.")
        self._settled = asyncio.Event()
        if old:
            # After a POST has failed, that transport sends no more, and tells nobody.
            remote.on_failed_post = self._end
            transport = sse_client(
                remote.url,
                httpx_client_factory=lambda *_, **__: remote,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            )
        else:
            transport = streamable_http_client(
                remote.url,
                http_client=remote,
                terminate_on_close=False,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            )
        self.running = asyncio.create_task(self._run(transport))
        self.running.add_done_callback(self.started)

    def started(self, value: object = None) -> None:
        """The library calls this once it can send."""
        self._settled.set()

    async def is_open(self) -> bool:
        await self._settled.wait()
        return not self.running.done()

    async def ask(self, method: str, params: JsonObject, headers: dict[str, str]) -> JsonObject:
        """Cancelling this tells the server, in the way of its revision."""
        await self._settled.wait()
        try:
            return await self._peer.send_raw_request(
                method, params, {"headers": self.headers | headers}
            )
        except ConnectionClosedError as closed:
            if closed.__cause__:
                raise self.remote.fault_of(closed.__cause__) from None
            raise RemoteFault(f"{self._fault} {NOT_SENT_AGAIN}") from None
        except MCPError as error:
            if error.message.startswith(_NOT_MCP):
                raise RemoteFault(
                    f"{self.remote.name} did not answer in MCP. Check `url`."
                ) from None
            raise Refusal(error.code, error.message) from None

    async def tell(self, method: str) -> None:
        await self._peer.notify(method, None, {"headers": self.headers})

    async def _run(self, transport: AbstractAsyncContextManager[Any]) -> None:
        try:
            async with transport as streams:
                self._peer: JSONRPCDispatcher[Any] = JSONRPCDispatcher(*streams)
                await self._peer.run(_on_request, self._on_notification, task_status=self)
        except* Exception as errors:
            self._fault = self.remote.fault_of(errors.exceptions[0])

    def _end(self, fault: RemoteFault) -> None:
        self._fault = fault
        self.running.cancel()

    async def _on_notification(self, _: Any, method: str, params: Mapping[str, Any] | None) -> None:
        self._relay(method, params or {})


async def _on_request(_: Any, method: str, params: Mapping[str, Any] | None) -> JsonObject:
    if method != "ping":
        raise MCPError(METHOD_NOT_FOUND, "flowseal does not relay a server's requests.")
    return {}
