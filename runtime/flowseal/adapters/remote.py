"""The HTTP client under the `mcp` library's transports: its limits, and what failures mean."""

import asyncio
import re
import shlex
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

import httpx2

from .channel import MAX_MESSAGE_BYTES, Refusal

NOT_SENT_AGAIN = "A call may have taken effect, and it was not sent again."

_CONNECT_SECONDS = 20
_MAX_PAUSE_SECONDS = 60
_MAX_QUOTED = 300
_ADVICE = {
    401: "Check `headers` and the secret's value.",
    403: "Check that the credential in `headers` has this right.",
    404: "Check the path in `url`.",
    405: "Check the path in `url`.",
    429: "Try again later.",
}
# The group is half of a character, which JavaScript leaves where it cuts a text short.
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)
# The server chooses these, and a person may paste them into a shell.
_SCOPES = re.compile(r'\bscope="?((?<=")[\w.:/ -]{1,500}(?=")|[\w.:/-]{1,500})', re.ASCII)


class RemoteFault(httpx2.RequestError):
    """`refusal` is the server's own JSON-RPC error, if it sent one."""

    def __init__(self, message: str, status: int = 0, refusal: Refusal | None = None) -> None:
        super().__init__(message)
        self.status, self.refusal = status, refusal

    @property
    def lasting(self) -> bool:
        return 300 <= self.status < 500 and self.status not in (409, 429)


class SessionLost(RemoteFault):
    """The server refused a message unread, as it no longer knows the session."""


class Remote(httpx2.AsyncClient):
    """Gives a successful response or a redirect that may be followed, or raises RemoteFault.

    `login` is the server's name in the policy, if it can log in.
    """

    def __init__(self, url: str, headers: Mapping[str, str], login: str | None) -> None:
        super().__init__(
            # The size of what is compressed is not known until it is too late.
            headers={"user-agent": "flowseal", "accept-encoding": "identity"},
            # The broker bounds each call's time.
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            max_redirects=3,
        )
        self.headers.update(headers)
        self.url, self._login = url, login
        self.unauthorised: RemoteFault | None = None  # why a stream did not open
        self.name = httpx2.URL(url).netloc.decode()  # The rest may hold a secret.
        self.on_failed_post: Callable[[RemoteFault], None] = lambda _: None

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """A GET is tried until it opens a stream, since the library would give up after two."""
        pause = 1
        while True:
            try:
                return await self._checked(await self._authorised(request, options))
            except (httpx2.HTTPError, OSError) as error:
                fault = self.fault_of(error)
            if request.method == "POST":
                self.on_failed_post(fault)
                raise fault
            if fault.lasting:
                self.unauthorised = fault if fault.status == 401 else None
                # As a RemoteFault it would pass for a refusal of the call that was being resumed.
                raise ConnectionError(str(fault))
            await asyncio.sleep(pause)
            pause = min(pause * 2, _MAX_PAUSE_SECONDS)

    async def _authorised(self, request: httpx2.Request, options: Any) -> httpx2.Response:
        """By a 401 the server says that it did nothing, and egress then takes a new token."""
        response = await super().send(request, **options)
        if response.status_code == 401 and self._login and "authorization" in request.headers:
            await response.aclose()
            response = await super().send(request, **options)
        return response

    def fault_of(self, error: BaseException) -> RemoteFault:
        if isinstance(error, RemoteFault):
            return error
        # That one's text may quote a header.
        unquoted = isinstance(error, httpx2.LocalProtocolError) or not str(error)
        cause = type(error).__name__ if unquoted else str(error)[:_MAX_QUOTED].rstrip(".")
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return RemoteFault(
                f"{self.name} could not be reached ({cause}). Check `url`, and that the "
                "server is up."
            )
        return RemoteFault(
            f"The connection to {self.name} broke ({cause}). Check that the server is up. "
            + NOT_SENT_AGAIN
        )

    async def _checked(self, response: httpx2.Response) -> httpx2.Response:
        status, kind = response.status_code, response.headers.get("content-type", "").lower()
        response.stream = _Body(response, self.name, kind.startswith("text/event-stream"))
        if response.is_success:
            return response
        await response.aread()
        if response.next_request is None:
            raise self._refused(response)
        here, there = response.url, response.next_request.url
        if status in (307, 308) and (there.scheme, there.netloc) == (here.scheme, here.netloc):
            return response
        shown = str(there.copy_with(query=None, fragment=None))[:_MAX_QUOTED]
        raise RemoteFault(
            f"{self.name} redirects ({status}) to {shown}, which is not followed. If that is the "
            "server you mean, put it in `url`.",
            status,
        )

    def _refused(self, response: httpx2.Response) -> RemoteFault:
        status, refusal = response.status_code, None
        if status not in (401, 403):
            with suppress(ValueError, RecursionError, TypeError, KeyError):
                error = response.json()["error"]
                refusal = Refusal(error["code"], error.get("message"))
        said = " ".join(response.text[:_MAX_QUOTED].split())
        said = f" It said: {said}" if said and not said.startswith("<") else ""
        advice = self._advice(response)
        reason = httpx2.codes.get_reason_phrase(status)
        # The specification says 404, but many servers answer 400.
        lost = status == 404 or (status == 400 and "session" in said.lower())
        kind = SessionLost if lost and "mcp-session-id" in response.request.headers else RemoteFault
        return kind(f"{self.name} answered {status} {reason}.{advice}{said}", status, refusal)

    def _advice(self, response: httpx2.Response) -> str:
        status, challenge = response.status_code, response.headers.get("www-authenticate", "")
        lacks_scope = status == 403 and "insufficient_scope" in challenge
        if not (self._login and (status == 401 or lacks_scope)):
            return f" {_ADVICE[status]}" if status in _ADVICE else ""
        command = ["flowseal", "login", self._login]
        if lacks_scope and (scopes := _SCOPES.search(challenge)):
            command += ["--scope", scopes[1]]
        return f" The user must run `{shlex.join(command)}`."


class _Body(httpx2.AsyncByteStream):
    """A response's body, within the limit, and without what the library would give up on."""

    def __init__(self, response: httpx2.Response, name: str, events: bool) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream, self._name, self._events = response.stream, name, events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        try:
            async for chunk in self._stream:
                held += chunk
                if len(held) > MAX_MESSAGE_BYTES:
                    raise RemoteFault(f"{self._name} sent a message larger than 32 MiB.")
                if self._events and b"\n" in chunk:
                    lines, end, held = held.rpartition(b"\n")
                    yield _mended(lines + end)
        except httpx2.TransportError:
            # The library reopens a stream that ended as often as it must, but a broken one once.
            if not self._events:
                raise
        yield _mended(held)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _mended(text: bytearray) -> bytes:
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], bytes(text))
