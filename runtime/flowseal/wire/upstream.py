"""The broker's MCP client of one tool, which it does not trust."""

import asyncio
import itertools
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass

from flowseal.wire import rpc, strays
from flowseal.wire.json import (
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Json,
    JsonObject,
    OverLimit,
    dumps,
    loads,
)
from flowseal.wire.lines import EDGE_BYTES, LongLine
from flowseal.wire.pipes import Pipes, UpstreamClosed

__all__ = ["OnProgress", "RemoteError", "Upstream", "UpstreamClosed"]

OnProgress = Callable[[float, float | None, str | None], None]

MAX_PAGES = 1000
MAX_LISTED = 100_000
MAX_SUBSCRIBED = 1000
MAX_NOTE_CHARACTERS = 4000
# Replies to a tool's own requests are dropped while this many lines wait for it to read.
_MAX_BACKLOG = 1000
_MAX_ID_CHARACTERS = 256
_CHANGE_SECONDS = 0.2
# A damaged reply may be only a copy in the tool's log, with the real one to follow.
_DAMAGED_SECONDS = 1.0

_VERSION, _ID = rb'"jsonrpc"\s*:\s*"2.0"', rb'"id"\s*:\s*([0-9]{1,18})'
_LEADING_ID = re.compile(rb"\s*\{\s*(?:%s\s*,\s*)?%s" % (_VERSION, _ID))
_TRAILING_ID = re.compile(rb"%s\s*(?:,\s*%s\s*)?\}\s*$" % (_ID, _VERSION))

_SPELT_ID = re.compile(r"([0-9]{1,18})(?:\.0)?")

_OFFER = {"capabilities": {}, "clientInfo": rpc.IMPLEMENTATION}
_STATELESS_META = {
    rpc.REVISION_KEY: rpc.STATELESS_REVISION,
    rpc.CLIENT_INFO_KEY: rpc.IMPLEMENTATION,
    rpc.CLIENT_CAPABILITIES_KEY: {},
}
_ENVELOPE_FIELDS = ("resultType", "ttlMs", "cacheScope")


class RemoteError(Exception):
    """The tool answered with an error. `message` may be the tool's own text."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


@dataclass(slots=True)
class _Pending:
    answer: asyncio.Future[JsonObject | UpstreamClosed]
    on_progress: OnProgress | None


class _Allowance:
    """A token bucket."""

    def __init__(self, burst: int, per_second: int) -> None:
        self._burst, self._per_second = burst, per_second
        self._left, self._counted = float(burst), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted) * self._per_second)
        self._counted = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class Upstream:
    """Speaks MCP on a tool's pipes, which it owns. Make it inside the running event loop.

    Notes and progress beyond a burst of 1000 and then 100 a second are dropped, and `on_change`
    is called at most five times a second, and at the end. It empties `changed` and `updated`.
    """

    def __init__(
        self,
        stdin_fd: int,
        stdout_fd: int,
        on_note: Callable[[str], None],
        on_change: Callable[[], None],
    ) -> None:
        self.capabilities: JsonObject = {}
        self.instructions = ""
        self.changed: set[str] = set()  # of "tools", "prompts" and "resources"
        self.subscribed: set[str] = set()
        self.updated: set[str] = set()  # of those
        self._loop = asyncio.get_running_loop()
        self._on_note, self._on_change = on_note, on_change
        # So that another conversation's reply, or a page's text, in the tool's log answers nothing.
        # Six digits survive a tool that keeps them as a float.
        self._ids = itertools.count(100_000 + secrets.randbelow(400_000))
        self._pending: dict[int, _Pending] = {}
        self._abandoned: set[int] = set()
        self._cancelled, self._cancelled_at = 0, 0.0  # the latest
        self._has_recovered = asyncio.Event()
        self._has_recovered.set()
        self._meta: JsonObject = {}
        self._notes, self._progress = _Allowance(1000, 100), _Allowance(1000, 100)
        self._change: asyncio.TimerHandle | None = None
        self._next_change = 0.0
        self._pipes = Pipes(stdin_fd, stdout_fd, self._receive_line, self._too_much, self._end)

    @property
    def abandoned(self) -> int:
        """How many cancelled requests the tool has seen and not answered."""
        return len(self._abandoned)

    @property
    def closed(self) -> bool:
        return self._pipes.ended is not None

    async def is_stuck(self, seconds: float) -> bool:
        """Whether so long after a cancellation it has answered neither that nor anything later."""
        if not self._has_recovered.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._cancelled_at + seconds):
                    await self._has_recovered.wait()
        is_busy_with_another = any(number < self._cancelled for number in self._pending)
        return not (self._has_recovered.is_set() or is_busy_with_another)

    def close(self) -> None:
        self._pipes.close("was stopped")

    async def handshake(self) -> None:
        """Agrees on a revision. An old server may die of `server/discover`, so that comes last."""
        refusals = []
        for revision in reversed(rpc.HANDSHAKE_REVISIONS):
            try:
                result = await self.request("initialize", {"protocolVersion": revision, **_OFFER})
            except RemoteError as refusal:
                refusals.append(refusal)
                continue
            self._meet(result)
            self._send(rpc.notification("notifications/initialized"))
            return
        try:
            await self._discover()
        except RemoteError as refusal:
            raise (refusals[0] if refusal.code == rpc.METHOD_NOT_FOUND else refusal) from None

    async def _discover(self) -> None:
        self._meta = _STATELESS_META
        result = await self.request("server/discover", {})
        revisions = result.get("supportedVersions")
        if not isinstance(revisions, list) or rpc.STATELESS_REVISION not in revisions:
            raise RemoteError(
                rpc.UNSUPPORTED_REVISION,
                f"The server speaks no MCP revision from {rpc.HANDSHAKE_REVISIONS[0]} "
                f"to {rpc.STATELESS_REVISION}.",
            )
        self._meet(result)
        wanted = {
            f"{kind}ListChanged": True
            for kind in ("tools", "prompts", "resources")
            if _object(self.capabilities.get(kind)).get("listChanged")
        }
        if wanted:
            self._send_unawaited("subscriptions/listen", {"notifications": wanted})

    def _meet(self, result: JsonObject) -> None:
        self.capabilities = _object(result.get("capabilities"))
        if isinstance(instructions := result.get("instructions"), str):
            self.instructions = instructions

    @property
    def features(self) -> list[str]:
        """Those that it declares, of "resources", "subscribe" and "completions"."""
        can_subscribe = bool(_object(self.capabilities.get("resources")).get("subscribe"))
        declared = self.capabilities.keys() & {"resources", "completions"}
        return sorted(declared) + ["subscribe"] * can_subscribe

    async def subscribe(self, uri: str) -> None:
        if uri in self.subscribed:
            return
        if len(self.subscribed) >= MAX_SUBSCRIBED:
            raise RemoteError(rpc.INTERNAL_ERROR, f"{MAX_SUBSCRIBED} resources are subscribed to.")
        self.subscribed.add(uri)  # an update may precede the answer
        try:
            if self._meta:
                wanted = {"resourceSubscriptions": [uri]}
                self._send_unawaited("subscriptions/listen", {"notifications": wanted})
            else:
                await self.request("resources/subscribe", {"uri": uri})
        except BaseException:
            self.subscribed.discard(uri)
            raise

    async def request(
        self, method: str, params: JsonObject | None, on_progress: OnProgress | None = None
    ) -> JsonObject:
        """The tool's result. Raises RemoteError or UpstreamClosed; cancelling tells the tool."""
        if self._pipes.ended:
            raise copy(self._pipes.ended)
        number = next(self._ids)
        meta = self._meta | {"progressToken": number} if on_progress else self._meta
        params = (params or {}) | ({"_meta": meta} if meta else {})
        outgoing = self._pipes.send(
            dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        )
        pending = self._pending[number] = _Pending(self._loop.create_future(), on_progress)
        try:
            answer = await pending.answer
        except asyncio.CancelledError:
            if self._pending.pop(number, None) and not self._pipes.withdraw(outgoing):
                self._abandoned.add(number)
                if method != "initialize":  # MCP forbids cancelling it.
                    self._send(rpc.notification("notifications/cancelled", {"requestId": number}))
                    self._cancelled, self._cancelled_at = number, self._loop.time()
                    self._has_recovered.clear()
                    self._send_unawaited("ping", {})
            raise
        if isinstance(answer, UpstreamClosed):
            raise copy(answer)
        return _result_of(answer)

    async def list_all(
        self, method: str, key: str, into: list[JsonObject] | None = None
    ) -> list[JsonObject]:
        """Every page of a list, if the server has one. `into` keeps the pages before a failure."""
        if not self._offers(method.partition("/")[0]):
            return []
        items = [] if into is None else into
        params: JsonObject = {}
        size = 0
        for _ in range(MAX_PAGES):
            try:
                page = await self.request(method, params)
            except RemoteError as error:
                if error.code == rpc.METHOD_NOT_FOUND and not params:
                    return []
                raise
            listed = page.get(key) or []
            if not isinstance(listed, list):
                raise RemoteError(rpc.INTERNAL_ERROR, f"The server's `{key}` is not a list.")
            size += len(dumps(listed))
            if len(items) + len(listed) > MAX_LISTED or size > MAX_MESSAGE_BYTES:
                break
            items += [item for item in listed if isinstance(item, dict)]
            # A server that ignores the cursor gives the same one again.
            if page.get("nextCursor") in (None, "", params.get("cursor")):
                return items
            params = {"cursor": page["nextCursor"]}
        raise RemoteError(
            rpc.INTERNAL_ERROR,
            f"The server's {method} runs past {MAX_PAGES} pages, {MAX_LISTED:,} entries "
            f"or {MAX_MESSAGE_BYTES >> 20} MiB.",
        )

    def _offers(self, kind: str) -> bool:
        # Hand-written servers may never answer a method that they lack, and some that have
        # tools declare nothing.
        declared = self.capabilities.keys() & {"tools", "prompts", "resources"}
        return kind in (declared or {"tools"})

    def _send(self, message: JsonObject) -> None:
        self._pipes.send(dumps(message))

    def _send_unawaited(self, method: str, params: JsonObject) -> None:
        params = params | ({"_meta": self._meta} if self._meta else {})
        self._send(rpc.notification(method, params) | {"id": next(self._ids)})

    def _end(self, closed: UpstreamClosed) -> None:
        self._has_recovered.set()
        for number in list(self._pending):
            self._settle(number, closed)
        self._tell(self._report_changes)

    def _receive_line(self, line: bytes) -> None:
        if not line or line.isspace():
            return
        try:
            value = loads(line, lenient=True) if b'"' in line else None
        except ValueError as error:
            value = None
            self._receive_among_strays(line, error)
        batch = value if isinstance(value, list) and 0 < len(value) <= 100 else [value]
        understood = [isinstance(part, dict) and self._receive(part) for part in batch]
        if not all(understood) and self._notes.take():
            self._tell(self._on_note, line[:MAX_NOTE_CHARACTERS].decode(errors="replace").rstrip())

    def _receive_among_strays(self, line: bytes, error: ValueError) -> None:
        """Skipping the line would leave its call waiting for an answer that has already come."""
        if b'"jsonrpc"' not in line or sum(map(self._receive, strays.messages_in(line))):
            return
        if isinstance(error, OverLimit):
            self._too_much(LongLine(line[:EDGE_BYTES], line[-EDGE_BYTES:]), str(error))
        elif (number := strays.damaged_reply_in(line)) in self._pending and self._notes.take():
            text = "The server's reply is not JSON: other output may have broken into it."
            failure = rpc.failure(number, rpc.INTERNAL_ERROR, text)
            self._loop.call_later(_DAMAGED_SECONDS, self._settle, number, failure)

    def _too_much(self, line: LongLine | None, cause: str = TOO_LARGE) -> None:
        """A message over a limit fails its own call if that can be told, and otherwise all."""
        cause = f"sent a message {cause}"
        if len(self._pending) + len(self._abandoned) > 1:
            if line is None or not line.head.lstrip().startswith((b"{", b"[")):
                return
            if found := _LEADING_ID.match(line.head) or _TRAILING_ID.search(line.tail):
                self._settle(int(found[1]), UpstreamClosed(cause))
                return
        self._pipes.close(cause)

    def _receive(self, message: JsonObject) -> bool:
        """Acts on a message. False if it belongs in the notes."""
        method, number = message.get("method"), message.get("id")
        if method is None:
            if found := _SPELT_ID.fullmatch(str(number)):  # the SDKs' clients take "7" and 7.0
                number = int(found[1])
            return ("result" in message or "error" in message) and self._settle(number, message)
        if not isinstance(method, str) or "jsonrpc" not in message:
            return False
        if rpc.is_request_id(number):
            return self._answer(number, method)
        if method == "notifications/progress":
            self._report_progress(_object(message.get("params")))
        elif method in rpc.LIST_CHANGES:
            self.changed.add(method.split("/")[1])
            self.report_soon()
        elif method == rpc.RESOURCE_UPDATED:
            self._note_update(_object(message.get("params")).get("uri"))
        else:
            return method == "notifications/subscriptions/acknowledged"
        return True

    def _settle(self, number: Json, answer: JsonObject | UpstreamClosed) -> bool:
        if type(number) is not int:
            return False
        pending = self._pending.pop(number, None)
        if pending and not pending.answer.done():
            pending.answer.set_result(answer)
        self._abandoned.discard(number)
        if number >= self._cancelled:
            self._has_recovered.set()
        return True

    def _answer(self, number: rpc.RequestId, method: str) -> bool:
        if self._pipes.backlog >= _MAX_BACKLOG or len(str(number)) > _MAX_ID_CHARACTERS:
            return False
        if method == "ping":
            self._send(rpc.success(number, {}))
            return True
        refusal = "flowseal does not relay a server's requests to the client."
        self._send(rpc.failure(number, rpc.METHOD_NOT_FOUND, refusal))
        return False

    def _report_progress(self, params: JsonObject) -> None:
        token, progress = params.get("progressToken"), _number(params.get("progress"))
        pending = self._pending.get(token) if type(token) is int else None
        if not pending or not pending.on_progress or pending.answer.done() or progress is None:
            return
        if self._progress.take():
            text = params.get("message")
            text = text[:MAX_NOTE_CHARACTERS] if isinstance(text, str) else None
            self._tell(pending.on_progress, progress, _number(params.get("total")), text)

    def _note_update(self, uri: Json) -> None:
        """Only a URI that the tool was given is kept. A part's update counts as the whole's."""
        if isinstance(uri, str):
            self.updated.update(
                one
                for one in self.subscribed
                if one == uri or uri.startswith(f"{one.rstrip('/')}/")
            )
            self.report_soon()

    def report_soon(self) -> None:
        if not self._change:
            when = max(self._loop.time(), self._next_change)
            self._change = self._loop.call_at(when, self._report_changes)

    def _report_changes(self) -> None:
        if self._change:
            self._change.cancel()
        self._change, self._next_change = None, self._loop.time() + _CHANGE_SECONDS
        self._on_change()

    def _tell(self, callback: Callable[..., None], *arguments: object) -> None:
        """A callback that fails, as on a full disk, must not lose the lines that follow."""
        try:
            callback(*arguments)
        except Exception as error:
            self._loop.call_exception_handler({"message": "Callback failed", "exception": error})


def _object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _number(value: Json) -> float | None:
    return float(value) if type(value) in (int, float) and abs(value) < 1e308 else None


def _result_of(answer: JsonObject) -> JsonObject:
    if (error := answer.get("error")) is not None:
        code = _object(error).get("code")
        text = error if isinstance(error, str) else _object(error).get("message")
        raise RemoteError(
            code if type(code) is int and abs(code) < 2**31 else rpc.INTERNAL_ERROR,
            text if isinstance(text, str) else "The server reported an error with no message.",
        )
    result = answer.get("result")
    if not isinstance(result, dict):
        raise RemoteError(rpc.INTERNAL_ERROR, "The server's result is not a JSON object.")
    if result.get("resultType") == "input_required":
        raise RemoteError(
            rpc.INTERNAL_ERROR,
            "The server asked for input from the client (elicitation, sampling or roots), "
            "which flowseal does not relay.",
        )
    if result.get("resultType") not in (None, "complete"):
        raise RemoteError(rpc.INTERNAL_ERROR, "flowseal does not relay this type of result.")
    for field in _ENVELOPE_FIELDS:
        result.pop(field, None)
    return result
