"""Decides who may speak to the gateway, and reads what they send within bounds."""

import asyncio
import hmac
import re

from starlette.requests import Request

from flowseal.frontends.gateway.requests import Refusal, parse
from flowseal.wire import rpc
from flowseal.wire.json import MAX_MESSAGE_BYTES, TOO_LARGE, Json

EVENT_STREAM = "text/event-stream"
BODY_SECONDS = 60
MAX_BYTES_BEING_READ = 256 * 1024 * 1024

# Any port, since a forwarded one differs. It is the name that DNS rebinding cannot supply.
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


class Rejected(Refusal):
    """A refusal with an HTTP status of its own. Any other gets 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(rpc.INVALID_REQUEST, message)
        self.status = status


def check_origin(request: Request) -> None:
    hosts = request.headers.getlist("host")
    if len(hosts) != 1 or not (host := _LOOPBACK.fullmatch(hosts[0])):
        raise Rejected(403, "The Host is not loopback. Use the URL that the gateway printed.")
    for origin in request.headers.getlist("origin"):
        page = _LOOPBACK.fullmatch(origin.removeprefix("http://"))
        if not (origin.startswith("http://") and page and page[1] == host[1]):
            raise Rejected(403, "A web page of another origin may not use the gateway.")


def check_token(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    if not (matches and scheme.lower() == "bearer"):
        raise Rejected(401, "Send the gateway's token, as `Authorization: Bearer TOKEN`.")


def accepts(request: Request, media_type: str) -> bool:
    listed = ",".join(request.headers.getlist("accept")) or "*/*"
    ranges = {part.partition(";")[0].strip().lower() for part in listed.split(",")}
    return not ranges.isdisjoint({media_type, "*/*", media_type.partition("/")[0] + "/*"})


def check_accepts(request: Request, media_type: str) -> None:
    if not accepts(request, media_type):
        raise Rejected(406, f"Send `Accept: application/json, {EVENT_STREAM}`.")


class Bodies:
    def __init__(self) -> None:
        self._being_read = 0

    async def message(self, request: Request) -> Json:
        media_type = request.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() != "application/json":
            raise Rejected(415, "Send `Content-Type: application/json`.")
        if int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
            raise Rejected(413, f"The message is {TOO_LARGE}.")
        try:
            async with asyncio.timeout(BODY_SECONDS):
                body = await self._read(request)
        except TimeoutError:
            raise Rejected(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
        return parse(body)

    async def _read(self, request: Request) -> bytes:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                self._being_read += len(chunk)
                if len(body) > MAX_MESSAGE_BYTES:
                    raise Rejected(413, f"The message is {TOO_LARGE}.")
                if self._being_read > MAX_BYTES_BEING_READ:
                    raise Rejected(503, "Too many large messages are arriving. Try again.")
            return bytes(body)
        finally:
            self._being_read -= len(body)
