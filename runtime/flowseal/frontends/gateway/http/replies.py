"""One HTTP response: plain JSON if the answer comes first, else a stream of events."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from flowseal.frontends.gateway.http.admission import EVENT_STREAM, accepts
from flowseal.wire.json import Json, JsonObject, dumps

# Clients give up on a response that stays silent, and a tool may take minutes.
_KEEP_ALIVE_SECONDS = 15
_MAX_UNSENT = 1000


class _Event(NamedTuple):
    message: Json
    last: bool


def json_response(body: Json, status: int, headers: Mapping[str, str]) -> Response:
    return Response(
        dumps(body), status, {**headers, "cache-control": "no-store"}, "application/json"
    )


class Reply:
    """`expected`: a response was asked for. Any thread may call `notify` and `finish`."""

    def __init__(self, request: Request, send: Send, *, expected: bool) -> None:
        self._request, self._send, self._expected = request, send, expected
        self._streams = accepts(request, EVENT_STREAM)
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[_Event] = asyncio.Queue()

    def is_heard(self) -> bool:
        """Whether what `notify` is given can still reach the client."""
        return self._streams

    def notify(self, message: JsonObject) -> None:
        if self._streams and self._events.qsize() < _MAX_UNSENT:
            self._put(_Event(message, last=False))

    def finish(self, response: Json = None) -> None:
        self._put(_Event(response, last=True))

    def _put(self, event: _Event) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    async def answer(
        self, headers: Mapping[str, str], statuses: Mapping[int, int], *, as_stream: bool = False
    ) -> None:
        """Returns when all is sent or the client has gone. `statuses` go by an error's code."""
        watch = asyncio.create_task(self._finish_on_disconnect())
        try:
            event = None if as_stream else await self._next()
            # A cancelled request has no response, and only a stream can end without one.
            if event and event.last and (event.message or not (self._expected and self._streams)):
                response = Response(status_code=202, headers=headers)
                if body := event.message:
                    response = json_response(body, _status(body, statuses), headers)
                await response(self._request.scope, self._request.receive, self._send)
            else:
                await self._stream(headers, event)
        finally:
            self._streams = False
            watch.cancel()

    async def _stream(self, headers: Mapping[str, str], event: _Event | None) -> None:
        headers = {**headers, "content-type": EVENT_STREAM, "cache-control": "no-store"}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        while True:
            chunk, last = b":\n\n", event is not None and event.last
            if event and event.message:
                messages = event.message if isinstance(event.message, list) else [event.message]
                chunk = b"".join(b"event: message\ndata: %b\n\n" % dumps(one) for one in messages)
            await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})
            if last:
                return
            event = await self._next()

    async def _next(self) -> _Event | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS if self._streams else None):
                return await self._events.get()
        return None

    async def _finish_on_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self.finish()


def _status(response: Json, by_code: Mapping[int, int]) -> int:
    if not isinstance(response, dict) or "error" not in response:
        return 200
    # An error that names no request can be told only by the status.
    return by_code.get(response["error"]["code"], 400 if response["id"] is None else 200)
