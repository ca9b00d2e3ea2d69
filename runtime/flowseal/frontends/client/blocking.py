"""The synchronous Python client: `AsyncClient`'s methods, run in the calling thread."""

import time
from collections.abc import Callable, Coroutine, Mapping
from functools import wraps
from queue import Empty, SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from flowseal.frontends.client import values
from flowseal.frontends.client.access import PathName
from flowseal.frontends.client.asynchronous import AsyncClient, OnProgress
from flowseal.frontends.client.stream import Outcome
from flowseal.frontends.client.values import CallTimeout
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire.json import Json

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")


def _blocking(
    method: Callable[Concatenate[AsyncClient, _Given], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate["Client", _Given], _Result]:
    """Needs no event loop, since a coroutine that never suspends ends at its first step."""

    @wraps(method)
    def run(self: "Client", /, *args: _Given.args, **kwargs: _Given.kwargs) -> _Result:
        try:
            method(self._inner, *args, **kwargs).send(None)
        except StopIteration as end:
            result: _Result = end.value
            return result
        raise AssertionError(f"{method.__name__} waited by a way that does not block")

    return run


class Client:
    """Calls tools through the broker, in one session. Threads may share it.

    With no `token` (or FLOWSEAL_TOKEN) it gets its own, and revokes it when closed. It starts a
    broker if none runs, unless `autostart` is false.
    """

    def __init__(
        self,
        session: str = "default",
        policy: PathName | None = None,
        state: PathName | None = None,
        token: str | None = None,
        *,
        autostart: bool = True,
    ) -> None:
        self._inner = _NeverSuspending(session, policy, state, token, autostart=autostart)

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    _connect = _blocking(AsyncClient.__aenter__)
    close = _blocking(AsyncClient.close)
    list_tools = _blocking(AsyncClient.list_tools)
    problems = _blocking(AsyncClient.problems)
    user_said = _blocking(AsyncClient.user_said)
    outsider_said = _blocking(AsyncClient.outsider_said)
    confirm = _blocking(AsyncClient.confirm)
    call = _blocking(AsyncClient.call)
    list_prompts = _blocking(AsyncClient.list_prompts)
    get_prompt = _blocking(AsyncClient.get_prompt)
    list_resources = _blocking(AsyncClient.list_resources)
    list_resource_templates = _blocking(AsyncClient.list_resource_templates)
    read_resource = _blocking(AsyncClient.read_resource)
    list_records = _blocking(AsyncClient.list_records)
    check_data_owners = _blocking(AsyncClient.check_data_owners)
    request_access = _blocking(AsyncClient.request_access)
    declassify = _blocking(AsyncClient.declassify)
    release = _blocking(AsyncClient.release)


class _NeverSuspending(AsyncClient):
    """Blocks in the two places where `AsyncClient` waits."""

    async def _wait_for(self, work: Callable[[], _Result]) -> _Result:
        return work()

    async def _ask(
        self,
        method: "pb.Method.ValueType",
        name: str,
        arguments: Mapping[str, Json] | None,
        timeout: float | None,
        on_progress: OnProgress | None = None,
    ) -> pb.CallResult:
        events: SimpleQueue[Outcome | pb.Progress] = SimpleQueue()
        deadline = None if timeout is None else time.monotonic() + timeout
        cancel = self._link.start(
            method, name, dict(arguments or {}), events.put, events.put if on_progress else None
        )
        try:
            while True:
                left = None if deadline is None else max(0, deadline - time.monotonic())
                try:
                    event = events.get(timeout=left)
                except Empty:
                    raise CallTimeout.after(timeout) from None
                if isinstance(event, pb.CallResult):
                    return event
                if isinstance(event, FlowsealError):
                    raise event
                if left == 0:
                    raise CallTimeout.after(timeout)
                if on_progress:
                    on_progress(values.progress_of(event))
        finally:
            cancel()
