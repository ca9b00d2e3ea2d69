"""Carries a host's response to the tool, without any secret that it repeats."""

import asyncio
from collections.abc import Sequence

import h11

from flowseal.egress.guesses import Guesses
from flowseal.egress.web.credentials import Credentials
from flowseal.egress.web.echoes import Scrubber
from flowseal.egress.web.heads import HOP_BY_HOP, Header, Refused
from flowseal.egress.web.peers import Tool, Upstream
from flowseal.policy.requests import header_name
from flowseal.sandbox.network.terms import Secret

_GATHERED = 1024 * 1024
_QUIET_SECONDS = 0.05
# Alt-Svc would send the tool to HTTP/3, which is never relayed.
_DROPPED = HOP_BY_HOP | {"upgrade", "alt-svc"}


class Responder:
    """With `credentials`, `secrets` are scrubbed from every response."""

    def __init__(
        self,
        tool: Tool,
        upstream: Upstream,
        credentials: Credentials | None,
        secrets: Sequence[Secret],
    ) -> None:
        self._tool, self._upstream, self._credentials = tool, upstream, credentials
        self._secrets = secrets if credentials else ()
        tool.guesses = Guesses(secret for secret in self._secrets if not secret.is_login)
        self.progress = 0
        """Grows whenever something has been passed to the tool."""

    async def carry(self, response: h11.Response, method: str) -> None:
        given = dict(response.headers)
        scrubber = Scrubber(self._secrets)
        bodiless = method == "HEAD" or response.status_code in (204, 304)
        length = None if b"transfer-encoding" in given else given.get(b"content-length")
        data = b""
        if self._secrets and not bodiless and length != b"0":
            _check_plain(response)
            if length is not None:
                # A placeholder changes the length, which is known only for a body seen whole.
                data = await self._gather()
                data = scrubber.feed(data, last=self._upstream.finished_sending)
                length = b"%d" % len(data) if self._upstream.finished_sending else None
        await self._tool.send(self._head(response, length), h11.Data(data))
        while not self._upstream.finished_sending:
            self.progress += 1
            more = await self._unless_quiet() if scrubber.held else await self._upstream.body()
            if more is None:
                await self._tool.send(h11.Data(scrubber.pause()))
                more = await self._upstream.body()
            data = scrubber.feed(more, last=self._upstream.finished_sending)
            await self._tool.send(h11.Data(data))
        await self._tool.send(h11.EndOfMessage())

    def _head(self, response: h11.Response, length: bytes | None) -> h11.Response:
        scrubber = Scrubber(self._secrets)
        headers: list[Header] = [
            (name, scrubber.whole(value, name + b": "))
            for name, value in response.headers.raw_items()
            if header_name(name) not in _DROPPED
            and name.lower() != b"content-length"
            and scrubber.whole(name) == name
        ]
        if self._credentials:
            self._credentials.note(headers)
        if length is not None:
            headers.append((b"Content-Length", length))
        reason = scrubber.whole(response.reason)
        return h11.Response(status_code=response.status_code, reason=reason, headers=headers)

    async def _gather(self) -> bytes:
        data = bytearray()
        while len(data) < _GATHERED and (more := await self._unless_quiet()):
            data += more
        return bytes(data)

    async def _unless_quiet(self) -> bytes | None:
        try:
            async with asyncio.timeout(_QUIET_SECONDS):
                return await self._upstream.body()
        except TimeoutError:
            return None


def _check_plain(response: h11.Response) -> None:
    for name, value in response.headers:
        packed = name == b"content-encoding" and value.lower() not in (b"", b"identity")
        wide = name == b"content-type" and any(c in value.lower() for c in (b"utf-16", b"utf-32"))
        if packed or wide:
            raise Refused(
                "the host answered, but compressed or recoded, so that a secret could be hidden",
                "have the host honour `Accept-Encoding: identity`, or set `expose = true`",
                502,
            )
