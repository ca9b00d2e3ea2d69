"""A confined agent's network: its model's hosts, and one listener that leads to the broker.

The listener takes gRPC, which is relayed to the agent socket, and a hook's line of JSON.
"""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from google.protobuf import json_format

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.channel import listens
from flowseal.frontends.client.confined import DOOR, TOKEN_FILE
from flowseal.frontends.client.link import Link
from flowseal.messages.errors import FlowsealError, SandboxError
from flowseal.places.folders import socket_target
from flowseal.sandbox.network.messages import MAX_CONNECTIONS
from flowseal.sandbox.network.network import SandboxNetwork
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent
from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE

_CHUNK = 128 * 1024
_HOOKS_AT_ONCE = 4  # Each is held whole, in memory that the agent's limit does not count.


class AgentNetwork:
    def __init__(
        self, hosts: SandboxNetwork, access: Access, link: Link, warn: Callable[[str], None]
    ) -> None:
        self._hosts, self._access, self._link, self._warn = hosts, access, link, warn
        self._socket, self._token = access.reach()
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.StreamWriter] = set()
        self._restarting = asyncio.Lock()
        self._reading = asyncio.Semaphore(_HOOKS_AT_ONCE)

    @property
    def sockets(self) -> Sequence[tuple[int, int, int]]:
        return [*self._hosts.sockets, (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)]

    @property
    def files(self) -> Mapping[str, bytes]:
        return {**self._hosts.files, TOKEN_FILE: self._token.encode()}

    @property
    def env(self) -> Mapping[str, str]:
        return self._hosts.env

    async def attach(self, sockets: list[socket.socket | None]) -> None:
        *others, listener = sockets
        await self._hosts.attach(others)
        if listener is None:
            raise SandboxError("this kernel offers no TCP socket")
        listener.bind(DOOR)
        self._server = await asyncio.start_server(self._serve, sock=listener, limit=_CHUNK)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for agent in self._connections:
            agent.transport.abort()
        await self._hosts.close()

    async def _serve(self, reader: asyncio.StreamReader, agent: asyncio.StreamWriter) -> None:
        self._connections.add(agent)
        try:
            if len(self._connections) > MAX_CONNECTIONS:
                return
            if (first := await reader.read(1)) == b"{":
                answer = await self._hook(bytearray(first), reader)
                agent.write(json_format.MessageToJson(answer, indent=None).encode() + b"\n")
                await agent.drain()
            elif first:
                answers, broker = await self._connect()
                broker.write(first)
                await asyncio.gather(_copy(reader, broker), _copy(answers, agent))
        except FlowsealError as error:
            self._warn(str(error))
        except (OSError, asyncio.CancelledError):
            pass  # Before Python 3.13, asyncio prints a traceback for a cancelled handler.
        finally:
            self._connections.discard(agent)
            agent.close()

    async def _hook(self, line: bytearray, reader: asyncio.StreamReader) -> HookAnswer:
        """Any failure denies."""
        try:
            async with self._reading:
                while not line.endswith(b"\n") and (data := await reader.read(_CHUNK)):
                    line += data
                    if len(line) > MAX_MESSAGE_BYTES:
                        return HookAnswer(reason=f"This event is {TOO_LARGE}.")
                event = json_format.Parse(line.decode(), HookEvent())
                return await asyncio.to_thread(self._link.hook, event)
        except (ValueError, json_format.ParseError):
            return HookAnswer(reason="flowseal could not read this event.")
        except FlowsealError as error:
            if event.phase == event.PHASE_AFTER:
                raise  # A hook keeps a result only if it gets no answer.
            return HookAnswer(reason=str(error))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with self._restarting:
            if not listens(self._socket):
                await asyncio.to_thread(self._access.reach)
        path = socket_target(self._socket).removeprefix("unix:")
        return await asyncio.open_unix_connection(path, limit=_CHUNK)


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while data := await source.read(_CHUNK):
                sink.write(data)
                await sink.drain()
    finally:
        sink.close()
