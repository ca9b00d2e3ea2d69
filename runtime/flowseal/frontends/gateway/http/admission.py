"""Reads what a request says of itself, and its body within bounds."""

import asyncio
from collections.abc import Callable, Mapping

from starlette.requests import Request

from flowseal.frontends.gateway.requests import Refusal, parse
from flowseal.wire import rpc
from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE, Json

EVENT_STREAM = "text/event-stream"
BODY_SECONDS = 60

FOREIGN_PAGE = "A web page of another origin may not use the gateway."


class Rejected(Refusal):
    """A refusal with an HTTP status of its own. Any other gets 400."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(rpc.INVALID_REQUEST, message)
        self.status = status
        self.headers = headers or ({"retry-after": "1"} if status in (429, 503) else {})


def bearer_of(request: Request) -> str:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def accepts(request: Request, media_type: str) -> bool:
    listed = ",".join(request.headers.getlist("accept")) or "*/*"
    ranges = {part.partition(";")[0].strip().lower() for part in listed.split(",")}
    return not ranges.isdisjoint({media_type, "*/*", media_type.partition("/")[0] + "/*"})


def check_accepts(request: Request, media_type: str) -> None:
    if not accepts(request, media_type):
        raise Rejected(406, f"Send `Accept: application/json, {EVENT_STREAM}`.")


async def read_message(request: Request, one_more_mebibyte: Callable[[], None]) -> Json:
    """A small message takes no room, since a cancellation must get through a busy gateway."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise Rejected(415, "Send `Content-Type: application/json`.")
    if int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        raise Rejected(413, f"The message is {TOO_LARGE}.")
    body, room = bytearray(), 64 << 10
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_MESSAGE_BYTES:
                    raise Rejected(413, f"The message is {TOO_LARGE}.")
                while len(body) > room:
                    one_more_mebibyte()
                    room += 1 << 20
    except TimeoutError:
        raise Rejected(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
    return parse(bytes(body))
