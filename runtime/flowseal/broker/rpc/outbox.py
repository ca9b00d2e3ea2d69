"""The messages that wait for one stream's client to read them."""

import asyncio
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import grpc

from flowseal.v1 import agent_pb2 as pb

MAX_UNREAD_BYTES = 16 << 20
_OVERHEAD_BYTES = 256  # so that empty messages add up too


class Outbox:
    def __init__(self) -> None:
        self._queue: asyncio.Queue[tuple[pb.BrokerMessage, int, ExitStack]] = asyncio.Queue()
        self._unread = 0
        self._has_room = asyncio.Event()
        self._has_room.set()

    @property
    def is_empty(self) -> bool:
        return not self._unread

    def put(
        self, message: pb.BrokerMessage, room: AbstractContextManager[None] | None = None
    ) -> None:
        """`room` is entered now, and left once the message is sent or the outbox is closed."""
        held = ExitStack()
        if room:
            held.enter_context(room)
        parts = message.result.result_json, message.result.error.message, message.progress.message
        size = sum(map(len, (*parts, *message.resource_updated.uris))) + _OVERHEAD_BYTES
        self._queue.put_nowait((message, size, held))
        self._unread += size
        if self._unread > MAX_UNREAD_BYTES:
            self._has_room.clear()

    def offer(self, message: pb.BrokerMessage) -> None:
        """For a message that a client can do without."""
        if self._has_room.is_set():
            self.put(message)

    async def room(self) -> None:
        """A client that does not read its replies has no more calls started."""
        await self._has_room.wait()

    def close(self) -> None:
        while not self._queue.empty():
            self._queue.get_nowait()[2].close()

    async def deliver(self, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        with suppress(grpc.aio.BaseError, asyncio.InvalidStateError):  # the client has gone
            while True:
                message, size, held = await self._queue.get()
                with held:
                    await context.write(message)
                del message  # or it would be held until the next
                self._unread -= size
                if self._unread <= MAX_UNREAD_BYTES:
                    self._has_room.set()
        self._has_room.set()
