"""MCP's two HTTP transports, from the client's side."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeGuard

import httpx2

from .checking import JsonObject
from .remote import Remote, RemoteFault, events_of, is_stream, messages_in

# Takes what the server sends on its own account: notifications and requests.
Relay = Callable[[JsonObject], None]

_MAX_FRUITLESS_RESUMPTIONS = 3
_MAX_PAUSE_SECONDS = 60.0


class SessionLost(RemoteFault):
    """The server refused a message unread, as it no longer knows the session."""


@dataclass
class _Position:
    """Where a stream can be resumed, and how soon."""

    event_id: str = ""
    pause: float = 1.0

    @property
    def headers(self) -> dict[str, str]:
        return {"last-event-id": self.event_id} if self.event_id else {}


class Streamable:
    """One session of streamable HTTP, or none at all under the stateless revision."""

    def __init__(self, remote: Remote, relay: Relay) -> None:
        self._remote, self._relay = remote, relay
        self._headers: dict[str, str] = {}

    async def send(self, message: JsonObject, headers: dict[str, str]) -> JsonObject | None:
        """The response, if the message is a request."""
        opens = message.get("method") == "initialize"
        answer, position = None, _Position()
        try:
            async with self._remote.request(self._headers | headers, message) as response:
                if "id" not in message or "method" not in message:
                    return None
                if opens and _fits_a_header(session := response.headers.get("mcp-session-id")):
                    self._headers["mcp-session-id"] = session
                answer = await self._read(response, message["id"], position)
        except RemoteFault as fault:
            # The specification says 404, but many servers answer 400.
            lost = fault.status == 404 or (fault.status == 400 and "session" in str(fault).lower())
            if lost and "mcp-session-id" in self._headers:
                raise SessionLost(str(fault), fault.status) from None
            if not position.event_id:
                raise
        answer = answer or await self._resume(message["id"], position)
        if opens and isinstance(result := answer.get("result"), dict):
            revision = result.get("protocolVersion")
            if _fits_a_header(revision):
                self._headers["mcp-protocol-version"] = revision
        return answer

    async def listen(self) -> None:
        """Relays what belongs to no request, for as long as the server offers a stream for it."""
        position, pause = _Position(), 1.0
        while True:
            try:
                async with self._remote.request(self._headers | position.headers, None) as response:
                    if not is_stream(response):
                        return
                    await self._read(response, None, position)
                    pause = max(position.pause, 1.0)
            except RemoteFault as fault:
                if 300 <= fault.status < 500 and fault.status not in (409, 429):
                    return
                pause = min(pause * 2, _MAX_PAUSE_SECONDS)
            await asyncio.sleep(pause)

    async def _resume(self, number: object, position: _Position) -> JsonObject:
        fruitless = 0
        while position.event_id and fruitless < _MAX_FRUITLESS_RESUMPTIONS:
            await asyncio.sleep(position.pause)
            fruitless += 1
            with suppress(RemoteFault):
                async with self._remote.request(self._headers | position.headers, None) as response:
                    if answer := await self._read(response, number, position):
                        return answer
                    fruitless = 0
        raise _unanswered(self._remote)

    async def _read(
        self, response: httpx2.Response, number: object, position: _Position
    ) -> JsonObject | None:
        if not is_stream(response):
            messages = messages_in(await self._remote.body(response))
            if answer := self._sort(messages, number):
                return answer
            raise RemoteFault(f"{self._remote.name} did not answer in MCP. Check `url`.")
        async for event in events_of(response):
            if _fits_a_header(event.id):
                position.event_id = event.id
            if event.retry is not None:
                position.pause = max(0.05, min(event.retry, 1000 * _MAX_PAUSE_SECONDS) / 1000)
            if event.event == "message" and (answer := self._sort(messages_in(event.data), number)):
                return answer
        return None

    def _sort(self, messages: list[JsonObject], number: object) -> JsonObject | None:
        """An answer counts only on its own request's stream, where an error may have no id."""
        for message in messages:
            if "method" in message:
                self._relay(message)
            elif number is not None and _is_answer(message) and message.get("id") in (number, None):
                return message | {"id": number}
        return None


class EventsAndPosts:
    """The transport of 2024-11-05: one stream for all answers, which names a URL for messages."""

    def __init__(self, remote: Remote, relay: Relay) -> None:
        self._remote, self._relay = remote, relay
        self._waiting: dict[object, asyncio.Future[JsonObject | None]] = {}
        self._endpoint: httpx2.URL | None = None
        self._settled = asyncio.Event()
        self._stream = asyncio.create_task(self._read())

    async def opened(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._settled.wait(), seconds)
        if self._endpoint is None:
            self._stream.cancel()
        return self._endpoint is not None

    async def send(self, message: JsonObject, headers: dict[str, str]) -> JsonObject | None:
        if self._stream.done():
            raise SessionLost(f"{self._remote.name} closed its stream.")
        number = message.get("id") if "method" in message else None
        answer = asyncio.get_running_loop().create_future()
        if number is not None:
            self._waiting[number] = answer
        try:
            async with self._remote.request(headers, message, self._endpoint):
                pass
            if number is not None and await answer is None:
                raise _unanswered(self._remote)
            return answer.result() if answer.done() else None
        finally:
            self._waiting.pop(number, None)

    async def listen(self) -> None:
        await self._stream

    async def _read(self) -> None:
        with suppress(RemoteFault, httpx2.InvalidURL):
            async with self._remote.request({}, None) as response:
                async for event in events_of(response):
                    if event.event == "endpoint":
                        url = self._remote.url.join(event.data)
                        self._endpoint = url if self._remote.is_own(url) else None
                        self._settled.set()
                    elif event.event == "message":
                        self._take(messages_in(event.data))
        self._settled.set()
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(None)

    def _take(self, messages: list[JsonObject]) -> None:
        for message in messages:
            if "method" in message:
                self._relay(message)
            elif _is_answer(message) and isinstance(message.get("id"), int | str):
                answer = self._waiting.get(message["id"])
                if answer and not answer.done():
                    answer.set_result(message)


def _is_answer(message: JsonObject) -> bool:
    return "result" in message or "error" in message


def _fits_a_header(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and bool(value) and value.isascii() and value.isprintable()


def _unanswered(remote: Remote) -> RemoteFault:
    return RemoteFault(
        f"{remote.name} closed the stream without an answer. A call may have taken effect, and it "
        "was not sent again."
    )
