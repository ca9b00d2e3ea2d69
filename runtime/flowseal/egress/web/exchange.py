"""One request's way to the host: check the head, hold the body, decide, send, answer."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

import h11

from flowseal.egress.web import fields
from flowseal.egress.web.credentials import Credentials
from flowseal.egress.web.heads import Header, Refused, Request, authority
from flowseal.egress.web.peers import Tool, ToolGone, Upstream
from flowseal.egress.web.responses import Responder
from flowseal.egress.web.rules import Opening, Rules, check_field, digest_of
from flowseal.egress.web.tokens import Tokens
from flowseal.egress.web.watch import Check, Watch
from flowseal.flow.parties import Host
from flowseal.sandbox.network.unreached import Unreached
from flowseal.wire.json import MAX_MESSAGE_BYTES, JsonObject

MAX_HELD = 1024 * 1024
MAX_PARSED = MAX_MESSAGE_BYTES
MAX_HELD_IN_ALL = 2 * MAX_PARSED

_SAFE = ("GET", "HEAD", "OPTIONS")
_LIKE_A_REQUEST = re.compile(rb"HTTP/", re.IGNORECASE)
# How long a host may be silent once the tool has hung up, before and after the response begins.
_ABANDONED_SECONDS = {False: 60, True: 1}


class Allowance:
    """The memory that one sandbox's request bodies may take up."""

    def __init__(self) -> None:
        self._taken = 0

    @contextmanager
    def lend(self) -> Iterator[bytearray]:
        body = bytearray()
        try:
            yield body
        finally:
            self._taken -= len(body)

    def add(self, body: bytearray, data: bytes) -> None:
        if self._taken + len(data) > MAX_HELD_IN_ALL:
            reason = f"the tool's unfinished requests hold over {MAX_HELD_IN_ALL >> 20} MiB"
            raise Refused(reason, "have it send fewer at a time", 413)
        self._taken += len(data)
        body += data


@dataclass(frozen=True, slots=True)
class Exchanger:
    """For one connection. It has `rules` at a custodian, and `credentials` at a secret's host."""

    host: Host
    secure: bool
    tool: Tool
    upstream: Upstream
    responder: Responder
    allowance: Allowance
    rules: Rules | None
    credentials: Credentials | None
    tokens: Tokens

    async def exchange(self, request: Request) -> None:
        """Raises Refused, Unreached or ToolGone."""
        checks: list[Check] = []
        headers: Sequence[Header] = request.headers
        guarded = once = False
        if self.rules:
            candidates = self.rules.candidates(request, self.host)
            once = candidates[0].permit is not None
            guarded = any(one.rule.where for one in candidates)
            guarded |= bool(self.rules.guards(request, self.host))
            checks.append(check_field)
        if self.credentials:
            await self.credentials.fill(self.tokens)
            headers = self.credentials.headers(request)
            checks.append(self.credentials.check_field)
        watch = Watch(request, checks)
        with self.allowance.lend() as held:
            # The more is held, the less of a request that is refused late has reached the host.
            wanted = MAX_PARSED + 1 if guarded else MAX_HELD if once or watch.declared else 1
            await self._hold(held, wanted, watch)
            body = bytes(held)
            readings = await _read(request, body) if guarded else []
            head = self._head(request, headers, body)
            whole = once and self.tool.finished_sending
            digest = digest_of(request, self.host, body) if whole else None
            repeatable = request.method in _SAFE and request.length == 0 and not (once or guarded)
            while True:
                # The first answer saves a connection. The one after the wait is what counts.
                self._choose(request, readings, digest)
                await self.upstream.prepare(repeatable=repeatable)
                opening = self._choose(request, readings, digest)
                if self.rules and opening:
                    self.rules.spend(opening)
                try:
                    return await self._converse(request, head, body, watch, opening, digest)
                except Unreached:
                    # A kept connection can close just as a request sets out on it.
                    if not (repeatable and self.upstream.served) or self.tool.answered:
                        raise
                    self.upstream.close()

    async def _hold(self, held: bytearray, wanted: int, watch: Watch) -> None:
        while len(held) < wanted and not self.tool.finished_sending:
            data = await self.tool.body()
            watch.feed(data, last=self.tool.finished_sending)
            self.allowance.add(held, data)

    def _choose(
        self, request: Request, readings: Sequence[JsonObject], digest: bytes | None
    ) -> Opening | None:
        return self.rules.choose(request, self.host, readings, digest) if self.rules else None

    def _head(self, request: Request, headers: Sequence[Header], body: bytes) -> h11.Request:
        whole = self.tool.finished_sending
        sent = [(b"Host", authority(self.host, secure=self.secure)), *headers]
        length = len(body) if whole else request.length
        if length is None:
            sent.append((b"Transfer-Encoding", b"chunked"))
        elif length or request.method not in _SAFE:
            sent.append((b"Content-Length", b"%d" % length))
        if not whole or _LIKE_A_REQUEST.search(body):
            # A host that answers without reading the body would take it for the next request.
            sent.append((b"Connection", b"close"))
        return h11.Request(method=request.method, target=request.target, headers=sent)

    async def _converse(
        self,
        request: Request,
        head: h11.Request,
        body: bytes,
        watch: Watch,
        opening: Opening | None,
        digest: bytes | None,
    ) -> None:
        """Sends and receives side by side, since a host may answer before it has heard all."""
        sending = asyncio.create_task(self._send(head, body, watch, opening))
        answering = asyncio.create_task(self._answer(request.method, opening, digest))
        try:
            await asyncio.wait((sending, answering), return_when=asyncio.FIRST_COMPLETED)
            await (answering if answering.done() else sending)
        finally:
            sending.cancel()
            answering.cancel()
            await asyncio.gather(sending, answering, return_exceptions=True)
        self.upstream.rest()

    async def _answer(self, method: str, opening: Opening | None, digest: bytes | None) -> None:
        response = await self.upstream.response()
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            if self.rules and opening and digest:
                self.rules.reopen(opening, digest)
            if self.credentials:
                self.credentials.reject(self.tokens)
        await self.responder.carry(response, method)

    async def _send(
        self, head: h11.Request, body: bytes, watch: Watch, opening: Opening | None
    ) -> None:
        """Ends only by raising, or by being cancelled when the response is complete."""
        events: list[h11.Event] = [head, h11.Data(body)]
        while not self.tool.finished_sending:
            if not await self.upstream.send(*events):
                await asyncio.Event().wait()
            data = await self.tool.body()
            watch.feed(data, last=self.tool.finished_sending)
            if self.rules and opening and not self.rules.is_open(opening):
                raise Refused("its call ended first", "have the tool finish before it replies", 403)
            events = [h11.Data(data)]
        await self.upstream.send(*events, h11.EndOfMessage())
        await self.tool.hung_up()
        # A tool that only stopped sending looks like one that left, until something is sent to it.
        patience, progress = _ABANDONED_SECONDS[self.tool.answered], -1
        while progress != self.responder.progress:
            progress = self.responder.progress
            await asyncio.sleep(patience)
        raise ToolGone


async def _read(request: Request, body: bytes) -> list[JsonObject]:
    if len(body) > MAX_PARSED:
        reason = f"its body names recipients and is over {MAX_PARSED >> 20} MiB"
        raise Refused(reason, "send a smaller one", 413)
    return await asyncio.to_thread(fields.readings, request, body)
