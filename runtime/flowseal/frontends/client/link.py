"""Calls side by side on one Exchange stream, for the gateway and both Python clients.

Starting and cancelling a call never block. Answers arrive on the stream's own thread. A stream
that ends fails its calls and is not resumed; the next call opens another. Only a call that a
stopping broker says it has not begun is sent again, once, on a new stream.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import grpc

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.channel import Metadata
from flowseal.frontends.client.stream import (
    CLOSED,
    LOST,
    Cancel,
    News,
    Outcome,
    Stream,
    Waiter,
    was_turned_away,
)
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, UsageError
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from flowseal.v1.sign_in_pb2 import AnswerQuestionRequest, ShowQuestionRequest, ShowQuestionResponse
from flowseal.v1.sign_in_pb2_grpc import SignInStub
from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE, JsonObject, dumps


class Link:
    def __init__(self, access: Access) -> None:
        self.on_news: Callable[[News], None] = lambda news: None
        self._access = access
        self._lock = threading.Lock()
        self._stream: Stream | None = None
        self._left: list[Stream] = []  # to stopping brokers, which may still answer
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
            if not was_turned_away(outcome):
                on_outcome(outcome)
                return
            try:
                other = self._current(leaving=stream)
                # If no other broker is reached, the refusal says best what happened.
                waiter = Waiter(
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

        first = stream.start(request, Waiter(answered, on_progress))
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
            raise stream.failure or BrokerUnavailable(LOST) from None

    def _current(self, leaving: Stream | None = None) -> Stream:
        if os.getpid() != self._pid:
            raise UsageError("A client does not survive a fork. Make one in each process.")
        with self._lock:
            if self._closed:
                raise UsageError(CLOSED)
            if self._stream is None or self._stream.failure or self._stream is leaving:
                self._left = [one for one in (*self._left, leaving) if one and not one.failure]
                again = self._stream is not None
                self._stream = Stream(self._access, lambda news: self.on_news(news), again)
            return self._stream
