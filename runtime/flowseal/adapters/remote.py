"""HTTP requests to a remote MCP server, and what their failures mean."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import httpx2

from .checking import JsonObject
from .serving import MAX_MESSAGE_BYTES

EVENT_STREAM = "text/event-stream"

_CONNECT_SECONDS = 20
_MAX_REDIRECTS = 3
_MAX_QUOTED = 300
_ADVICE = {
    401: "Check `headers` and the secret's value. flowseal does no OAuth sign-in.",
    403: "Check that the credential in `headers` has this right.",
    404: "Check the path in `url`.",
    405: "Check the path in `url`.",
    429: "Try again later.",
}


class RemoteFault(Exception):
    """`error` is the server's own JSON-RPC error, if it sent one."""

    def __init__(self, message: str, status: int = 0, error: JsonObject | None = None) -> None:
        super().__init__(message)
        self.status, self.error = status, error


class Remote:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url = httpx2.URL(url)
        self.name = self.url.netloc.decode()  # The rest may hold a secret.
        self._client = httpx2.AsyncClient(
            # The size of what is compressed is not known until it is too late.
            headers=httpx2.Headers({"user-agent": "flowseal", "accept-encoding": "identity"}),
            # The broker bounds each call's time.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        )
        self._client.headers.update(headers)

    @asynccontextmanager
    async def request(
        self, headers: Mapping[str, str], message: JsonObject | None, url: httpx2.URL | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """A POST of the message, or a GET. Gives a successful response, or raises RemoteFault."""
        method, body, own = "GET", None, {"accept": EVENT_STREAM}
        if message is not None:
            method, body = "POST", json.dumps(message, ensure_ascii=False).encode()
            own = {
                "accept": f"application/json, {EVENT_STREAM}",
                "content-type": "application/json",
            }
        target = url or self.url
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                async with self._client.stream(
                    method, target, content=body, headers={**own, **headers}
                ) as response:
                    if response.is_success:
                        self.url = self.url if url else target
                        yield response
                        return
                    if response.next_request is None:
                        raise await self._fault(response)
                    target = self._redirected(response.status_code, response.next_request.url)
        except httpx2.SSEError as error:
            raise RemoteFault(f"{self.name} sent a bad event stream: {error}") from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise RemoteFault(
                f"{self.name} could not be reached ({_cause(error)}). Check `url`, and that the "
                "server is up."
            ) from None
        except (httpx2.HTTPError, OSError) as error:
            raise RemoteFault(
                f"The connection to {self.name} broke ({_cause(error)}). Check that the server is "
                "up. A call may have taken effect, and it was not sent again."
            ) from None
        raise RemoteFault(f"{self.name} redirects in a circle. Check `url`.")

    def is_own(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)

    def _redirected(self, status: int, url: httpx2.URL) -> httpx2.URL:
        if status in (307, 308) and self.is_own(url):
            return url
        shown = str(url.copy_with(query=None, fragment=None))[:_MAX_QUOTED]
        raise RemoteFault(
            f"{self.name} redirects ({status}) to {shown}, which is not followed. If that is the "
            "server you mean, put it in `url`.",
            status,
        )

    async def _fault(self, response: httpx2.Response) -> RemoteFault:
        status, body = response.status_code, await self.body(response)
        answer = messages_in(body)[:1] or [{}]
        error = answer[0].get("error")
        if not (isinstance(error, dict) and "code" in error) or status in (401, 403):
            error = None
        said = " ".join(body[:_MAX_QUOTED].decode(errors="replace").split())
        said = f" It said: {said}" if said and not said.startswith("<") else ""
        advice = f" {_ADVICE[status]}" if status in _ADVICE else ""
        reason = httpx2.codes.get_reason_phrase(status)
        return RemoteFault(f"{self.name} answered {status} {reason}.{advice}{said}", status, error)

    async def body(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_MESSAGE_BYTES:
                raise RemoteFault(f"{self.name} sent a message larger than 32 MiB.")
        return bytes(body)


def is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith(EVENT_STREAM)


def events_of(response: httpx2.Response) -> httpx2.EventSource:
    return httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES)


def messages_in(data: bytes | str) -> list[JsonObject]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return []
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def _cause(error: Exception) -> str:
    # That one's text may quote a header.
    named = isinstance(error, httpx2.LocalProtocolError) or not str(error)
    return type(error).__name__ if named else str(error)[:_MAX_QUOTED].rstrip(".")
