"""Calls side by side on one Exchange stream, for the gateway and both Python clients.

Starting and cancelling a call never block. Answers arrive on the stream's own thread. A stream
that ends fails its calls and is not resumed; the next call opens another. Only a call that a
stopping broker says it has not begun is sent again, once, on a new stream.
"""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

import grpc

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.channel import Metadata, explain
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, PolicyRefused, UsageError
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from flowseal.v1.sign_in_pb2 import AnswerQuestionRequest, ShowQuestionRequest, ShowQuestionResponse
from flowseal.v1.sign_in_pb2_grpc import SignInStub
from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE, JsonObject, dumps
from flowseal.wire.metadata import ACCEPTED, ALL_ANSWERED

Outcome = pb.CallResult | FlowsealError
Cancel = Callable[[], None]
News = pb.CatalogChanged | pb.ResourceUpdated

ANYTHING_CHANGED = pb.CatalogChanged(kinds=["tools", "prompts", "resources"], lapsed=True)

_LOST = (
    "The broker stopped before it answered. The call may or may not have taken effect, "
    "and it was not sent again. The next call reconnects."
)
_NOT_BEGUN = "The broker is stopping or starting again, so the call was not made. Make it again."
_CLOSED = "This client is closed. Make a new one."


class _NotBegun(BrokerUnavailable):
    """The broker ended the stream with every call that it had read answered."""


@dataclass(frozen=True, slots=True)
class _Waiter:
    on_outcome: Callable[[Outcome], None]
    on_progress: Callable[[pb.Progress], None] | None


class Link:
    def __init__(self, access: Access) -> None:
        self.on_news: Callable[[News], None] = lambda news: None
        self._access = access
        self._lock = threading.Lock()
        self._stream: _Stream | None = None
        self._left: list[_Stream] = []  # to stopping brokers, which may still answer
        self._closed = False
        self._pid = os.getpid()

    def connect(self) -> None:
        """Waits until the broker is reached, starting it if need be."""
        self._current().connected()

    def wake(self) -> None:
        """Begins to connect, and does not wait."""
        self._current()

    def rest(self) -> None:
        """Ends the stream, and any calls on it. The next use opens another."""
        if self._stream:
            self._stream.close()

    def catalog(self) -> pb.Catalog:
        with self._unary() as (stub, metadata):
            return stub.GetCatalog(pb.GetCatalogRequest(), metadata=metadata)

    def instructions(self, deadline: float) -> str:
        """Servers that are starting are awaited until then, by `time.monotonic`."""
        with self._unary() as (stub, metadata):
            request = pb.GetCatalogRequest(instructions_within_seconds=deadline - time.monotonic())
            return stub.GetCatalog(request, metadata=metadata).instructions

    def release(self, text: str, audience: list[str], questions: list[str]) -> pb.ReleaseResponse:
        try:
            request = pb.ReleaseRequest(audience=audience, text=text, questions=questions)
        except UnicodeError:
            raise UsageError("The text cannot be checked: it holds a lone surrogate.") from None
        if request.ByteSize() > MAX_MESSAGE_BYTES:
            raise UsageError(f"The text cannot be checked: it is {TOO_LARGE}.")
        with self._unary() as (stub, metadata):
            return stub.Release(request, metadata=metadata)

    def hear(self, text: str, outsiders: list[str]) -> None:
        text, *outsiders = (one.encode(errors="replace").decode() for one in (text, *outsiders))
        request = pb.HearRequest(text=text, outsiders=outsiders)
        if request.ByteSize() > MAX_MESSAGE_BYTES:
            raise UsageError(f"The words cannot be sent: they are {TOO_LARGE}.")
        with self._unary() as (stub, metadata):
            stub.Hear(request, metadata=metadata)

    def confirm(self, question: str, answer: str = "") -> str:
        request = pb.ConfirmRequest(question=question, answer=answer)
        with self._unary() as (stub, metadata):
            return stub.Confirm(request, metadata=metadata).text

    def show_question(self, id: str) -> ShowQuestionResponse:
        """Empty, or a FlowsealError, unless this client may put it to its user."""
        if self._access.remote:
            with self._connection() as (channel, metadata):
                request = ShowQuestionRequest(id=id)
                return SignInStub(channel).ShowQuestion(request, metadata=metadata)
        if signed_in := self._access.signed_in():
            return signed_in[0].show_question(signed_in[1], id)
        return ShowQuestionResponse()

    def answer_question(self, id: str, answer: str) -> None:
        if self._access.remote:
            with self._connection() as (channel, metadata):
                request = AnswerQuestionRequest(id=id, answer=answer)
                SignInStub(channel).AnswerQuestion(request, metadata=metadata)
        elif signed_in := self._access.signed_in():
            signed_in[0].answer_question(signed_in[1], id, answer)
        else:
            raise UsageError("A token that was handed over cannot answer a question.")

    def hook(self, event: pb.HookEvent) -> pb.HookAnswer:
        with self._unary() as (stub, metadata):
            return stub.Hook(event, metadata=metadata)

    def start(
        self,
        method: "pb.Method.ValueType",
        name: str,
        arguments: JsonObject | None,
        on_outcome: Callable[[Outcome], None],
        on_progress: Callable[[pb.Progress], None] | None = None,
        origin: pb.Origin | None = None,
        question: str = "",
    ) -> Cancel:
        """Sends a call. Unless it is cancelled, `on_outcome` is called exactly once."""
        try:
            payload = dumps(arguments) if arguments else b""
            # gRPC would end the whole stream over one message that is too large.
            if len(payload) + len(name.encode()) > MAX_MESSAGE_BYTES:
                raise ValueError(TOO_LARGE)
        except ValueError as error:
            raise UsageError(f"The call cannot be sent: {error}.") from None
        request = pb.CallRequest(
            method=method,
            name=name,
            arguments_json=payload,
            want_progress=on_progress is not None,
            origin=origin,
            question=question,
        )
        stream, moved, is_cancelled = self._current(), list[Cancel](), threading.Event()

        def answered(outcome: Outcome) -> None:
            if not _was_turned_away(outcome):
                on_outcome(outcome)
                return
            try:
                other = self._current(leaving=stream)
                # If no other broker is reached, the refusal says best what happened.
                waiter = _Waiter(
                    lambda last: on_outcome(last if other.is_connected else outcome), on_progress
                )
                moved.append(other.start(request, waiter))
            except FlowsealError:
                on_outcome(outcome)
            if is_cancelled.is_set():
                cancel()

        def cancel() -> None:
            is_cancelled.set()
            for one in (first, *moved):
                one()

        first = stream.start(request, _Waiter(answered, on_progress))
        return cancel

    def close(self) -> None:
        if os.getpid() != self._pid:  # The token and the stream are still the parent's.
            return
        with self._lock:
            was_closed, self._closed = self._closed, True
        if was_closed:
            return
        for stream in filter(None, (self._stream, *self._left)):
            stream.close()
        self._access.release()

    @contextmanager
    def _unary(self) -> Iterator[tuple[AgentStub, Metadata]]:
        with self._connection() as (channel, metadata):
            yield AgentStub(channel), metadata

    @contextmanager
    def _connection(self) -> Iterator[tuple[grpc.Channel, Metadata]]:
        """The stream's own, which a load balancer keeps with the same broker."""
        stream = self._current()
        connection = stream.connected(), self._access.metadata()
        try:
            yield connection
        except grpc.RpcError as error:
            raise stream.failure or self._access.explain(error) from None
        except ValueError:  # How gRPC says that the stream's end has just closed the channel.
            raise stream.failure or BrokerUnavailable(_LOST) from None

    def _current(self, leaving: "_Stream | None" = None) -> "_Stream":
        if os.getpid() != self._pid:
            raise UsageError("A client does not survive a fork. Make one in each process.")
        with self._lock:
            if self._closed:
                raise UsageError(_CLOSED)
            if self._stream is None or self._stream.failure or self._stream is leaving:
                self._left = [one for one in (*self._left, leaving) if one and not one.failure]
                again = self._stream is not None
                self._stream = _Stream(self._access, lambda news: self.on_news(news), again)
            return self._stream


class _Stream:
    def __init__(self, access: Access, on_news: Callable[[News], None], again: bool) -> None:
        self.failure: FlowsealError | None = None
        self._access, self._on_news, self._again = access, on_news, again
        self._lock = threading.RLock()
        self._ids = itertools.count(1)
        self._waiters: dict[int, _Waiter] = {}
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
            raise self.failure or BrokerUnavailable(_LOST)
        return self._channel

    def start(self, request: pb.CallRequest, waiter: _Waiter) -> Cancel:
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
        self._end(UsageError(_CLOSED))
        if self.is_connected and threading.current_thread() is not self._thread:
            self._thread.join(1)

    def _cancel(self, number: int) -> None:
        if self._take(number):
            self._outbox.put(pb.ClientMessage(cancel=number))

    def _take(self, number: int) -> _Waiter | None:
        with self._lock:
            return self._waiters.pop(number, None)

    def _outgoing(self) -> Iterator[pb.ClientMessage]:
        self._settled.wait()
        while (message := self._outbox.get()) is not None:
            # A call that was given up while the broker was starting must not run after all.
            if not message.HasField("call") or message.call.id in self._waiters:
                yield message

    def _run(self) -> None:
        failure: FlowsealError = BrokerUnavailable(_LOST)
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


def _was_turned_away(outcome: Outcome) -> bool:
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
