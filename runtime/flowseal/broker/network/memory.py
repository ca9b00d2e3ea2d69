"""Bounds the messages that one person can make the broker hold.

gRPC shows nothing of a message until it is whole, and a read cannot be given up without ending its
request. So whole messages are counted in bytes, and those that may be arriving in reads.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from weakref import WeakValueDictionary

from google.protobuf.message import Message

from flowseal.broker.network.limits import OpenRequests
from flowseal.messages.errors import TooMany, UsageError

MAX_BYTES = 128 << 20  # of one person's requests in flight, and again of their unread replies
MAX_READING = 4  # requests with one message
MAX_STREAMS = 64  # each of which is always reading
_SMALL = 4 << 10  # Not counted, so that a refusal or an approval always passes.

_REQUESTS = f"{MAX_BYTES >> 20} MiB of calls in flight, so this one was not made"
_REPLIES = (
    f"{MAX_BYTES >> 20} MiB of unread replies, so this one was dropped. "
    "The call may have taken effect"
)


class Memory:
    def __init__(self) -> None:
        self._requests = OpenRequests(MAX_BYTES, _REQUESTS)
        self._replies = OpenRequests(MAX_BYTES, _REPLIES)
        self._turns = WeakValueDictionary[Hashable, asyncio.Semaphore]()

    def request(self, who: Hashable, message: Message) -> AbstractContextManager[None]:
        return _counted(self._requests, who, message)

    def reply(self, who: Hashable, message: Message) -> AbstractContextManager[None]:
        return _counted(self._replies, who, message)

    @asynccontextmanager
    async def only_message(
        self, who: Hashable, incoming: AsyncIterator[Message]
    ) -> AsyncIterator[Message]:
        async with self._turns.setdefault(who, asyncio.Semaphore(MAX_READING)):
            message = await anext(incoming, None)
        if message is None:
            raise UsageError("The request has no message.")
        with self.request(who, message):
            yield message


def _counted(budget: OpenRequests, who: Hashable, message: Message) -> AbstractContextManager[None]:
    size = message.ByteSize()
    return budget.one_more(who, size) if size > _SMALL else nullcontext()


class Streams:
    """Beyond MAX_STREAMS, a new one displaces the one that has been idle longest."""

    def __init__(self) -> None:
        self._open = defaultdict[Hashable, dict[asyncio.Future[None], Callable[[], float]]](dict)

    @contextmanager
    def one_more(
        self, who: Hashable, idle_seconds: Callable[[], float]
    ) -> Iterator[asyncio.Future[None]]:
        """The stream must end once the future is done. A busy one has been idle for 0 seconds."""
        theirs = self._open[who]
        if len(theirs) >= MAX_STREAMS:
            oldest = max(theirs, key=lambda one: theirs[one]())
            if not theirs[oldest]():
                raise TooMany(f"You may have {MAX_STREAMS} busy clients here. Wait for one.")
            del theirs[oldest]
            oldest.set_result(None)
        theirs[displaced := asyncio.Future[None]()] = idle_seconds
        try:
            yield displaced
        finally:
            self._open[who].pop(displaced, None)
            if not self._open[who]:
                del self._open[who]
