"""One Exchange stream, with its thread and the calls that wait on it. It is never resumed."""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

import grpc

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.channel import Metadata, explain
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, PolicyRefused, UsageError
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from flowseal.wire.metadata import ACCEPTED, ALL_ANSWERED

Outcome = pb.CallResult | FlowsealError
Cancel = Callable[[], None]
News = pb.CatalogChanged | pb.ResourceUpdated

ANYTHING_CHANGED = pb.CatalogChanged(kinds=["tools", "prompts", "resources"], lapsed=True)

LOST = (
    "The broker stopped before it answered. The call may or may not have taken effect, "
    "and it was not sent again. The next call reconnects."
)
_NOT_BEGUN = "The broker is stopping or starting again, so the call was not made. Make it again."
CLOSED = "This client is closed. Make a new one."


class _NotBegun(BrokerUnavailable):
    """The broker ended the stream with every call that it had read answered."""


@dataclass(frozen=True, slots=True)
class Waiter:
    on_outcome: Callable[[Outcome], None]
    on_progress: Callable[[pb.Progress], None] | None


class Stream:
    def __init__(self, access: Access, on_news: Callable[[News], None], again: bool) -> None:
        self.failure: FlowsealError | None = None
        self._access, self._on_news, self._again = access, on_news, again
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._waiters: dict[int, Waiter] = {}
        self._outbox: SimpleQueue[pb.ClientMessage | None] = SimpleQueue()
        self._settled = threading.Event()
        self._channel: grpc.Channel | None = None
        self.is_connected = False
        self._credential = ""  # the last that was sent on the stream itself
        self._thread = threading.Thread(target=self._run, name="flowseal-link", daemon=True)
        self._thread.start()

    def connected(self) -> grpc.Channel:
        self._settled.wait()
        if not (self.is_connected and self._channel):
            raise self.failure or BrokerUnavailable(LOST)
        return self._channel

    def start(self, request: pb.CallRequest, waiter: Waiter) -> Cancel:
        with self._lock:
            if (remote := self._access.remote) and (now := remote.credential()) != self._credential:
                self._credential = now
                self._outbox.put(pb.ClientMessage(credential=now))
            number = request.id = next(self._ids)
            if not (failure := self.failure):
                self._waiters[number] = waiter
        if failure:
            waiter.on_outcome(failure)
        else:
            self._outbox.put(pb.ClientMessage(call=request))
        return partial(self._cancel, number)

    def close(self) -> None:
        self._end(UsageError(CLOSED))
        if self.is_connected and threading.current_thread() is not self._thread:
            self._thread.join(1)

    def _cancel(self, number: int) -> None:
        if self._take(number):
            self._outbox.put(pb.ClientMessage(cancel=number))

    def _take(self, number: int) -> Waiter | None:
        with self._lock:
            return self._waiters.pop(number, None)

    def _outgoing(self) -> Iterator[pb.ClientMessage]:
        self._settled.wait()
        while (message := self._outbox.get()) is not None:
            # A call that was given up while the broker was starting must not run after all.
            if not message.HasField("call") or message.call.id in self._waiters:
                yield message

    def _run(self) -> None:
        failure: FlowsealError = BrokerUnavailable(LOST)
        try:
            self._exchange()
        except grpc.RpcError as error:
            explained = self._access.explain(error)
            if not isinstance(explained, BrokerUnavailable):
                failure = explained
            elif self._access.remote and not self.is_connected:
                failure = BrokerUnavailable(f"{explained} Nothing was sent.")
            elif any(one.key == ALL_ANSWERED[0] for one in error.trailing_metadata() or ()):
                failure = _NotBegun(_NOT_BEGUN)
        except FlowsealError as error:
            failure = error
        except ValueError:
            if not self.failure:  # Otherwise `close` has closed the channel under us.
                raise
        finally:
            self._end(failure)

    def _exchange(self) -> None:
        self._channel, metadata = self._access.open()
        if self.failure:
            return
        stub = AgentStub(self._channel)
        if self._access.given and not self._access.remote:
            _knock(stub, metadata)
        if wanted := self._access.session_to_confirm:
            bound = stub.GetCatalog(pb.GetCatalogRequest(), metadata=metadata).session
            if bound != wanted:
                raise UsageError(
                    f"The token is bound to session {bound!r}, so it cannot use {wanted!r}. "
                    "Leave out the session."
                )
        messages = stub.Exchange(self._outgoing(), metadata=metadata)
        if self._access.remote and ACCEPTED not in (messages.initial_metadata() or ()):
            list(messages)  # which raises the refusal
            return
        self.is_connected = True
        self._settled.set()
        if self._access.remote:  # It has accepted the stream, and may have nothing more to say.
            self._tell_if_again()
        for message in messages:
            kind = message.WhichOneof("message")
            if kind == "result":
                if waiter := self._take(message.result.id):
                    waiter.on_outcome(message.result)
            elif kind == "progress":
                waiter = self._waiters.get(message.progress.id)
                if waiter and waiter.on_progress:
                    waiter.on_progress(message.progress)
            elif kind in ("catalog_changed", "resource_updated"):
                self._on_news(getattr(message, kind))
            self._tell_if_again()

    def _tell_if_again(self) -> None:
        """A broker that has restarted may offer other tools than before."""
        if self._again:
            self._again = False
            self._on_news(ANYTHING_CHANGED)

    def _end(self, failure: FlowsealError) -> None:
        with self._lock:
            failure = self.failure = self.failure or failure
            waiters, self._waiters = self._waiters, {}
        self._settled.set()
        self._outbox.put(None)
        if self._channel:
            self._channel.close()
        for waiter in waiters.values():
            waiter.on_outcome(failure)


def was_turned_away(outcome: Outcome) -> bool:
    if isinstance(outcome, FlowsealError):
        return isinstance(outcome, _NotBegun)
    return outcome.turned_away


def _knock(stub: AgentStub, metadata: Metadata) -> None:
    """A client that asks for no token must learn otherwise that the broker takes nobody new."""
    try:
        list(stub.Exchange(iter(()), metadata=metadata))
    except grpc.RpcError as error:
        if isinstance(refusal := explain(error), PolicyRefused):
            raise refusal from None
