"""The broker's MCP client of one tool, which it does not trust."""

import asyncio
import itertools
import re
import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

from flowseal.wire import rpc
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
MAX_NOTE_CHARACTERS = 4000
# Replies to a tool's own requests are dropped while this many lines wait for it to read.
_MAX_BACKLOG = 1000
_MAX_ID_CHARACTERS = 256
_LIST_CHANGE_SECONDS = 0.2

_VERSION, _ID = rb'"jsonrpc"\s*:\s*"2.0"', rb'"id"\s*:\s*([0-9]{1,18})'
_LEADING_ID = re.compile(rb"\s*\{\s*(?:%s\s*,\s*)?%s" % (_VERSION, _ID))
_TRAILING_ID = re.compile(rb"%s\s*(?:,\s*%s\s*)?\}\s*$" % (_ID, _VERSION))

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

    Notes and progress beyond a burst of 1000 and then 100 a second are dropped, and changes to
    the tool's lists are reported at most five times a second.
    """

    def __init__(
        self,
        stdin_fd: int,
        stdout_fd: int,
        on_note: Callable[[str], None],
        on_list_changed: Callable[[], None],
    ) -> None:
        self.capabilities: JsonObject = {}
        self._loop = asyncio.get_running_loop()
        self._on_note, self._on_list_changed = on_note, on_list_changed
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._abandoned: set[int] = set()
        self._meta: JsonObject = {}
        self._notes, self._progress = _Allowance(1000, 100), _Allowance(1000, 100)
        self._list_change: asyncio.TimerHandle | None = None
        self._next_list_change = 0.0
        self._pipes = Pipes(stdin_fd, stdout_fd, self._receive_line, self._too_much, self._end)

    @property
    def abandoned(self) -> int:
        """How many cancelled requests the tool has seen and not answered."""
        return len(self._abandoned)

    @property
    def closed(self) -> bool:
        return self._pipes.ended is not None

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
            self.capabilities = _object(result.get("capabilities"))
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
        self.capabilities = _object(result.get("capabilities"))
        wanted = {
            f"{kind}ListChanged": True
            for kind in ("tools", "prompts", "resources")
            if _object(self.capabilities.get(kind)).get("listChanged")
        }
        if wanted:
            listen = {"notifications": wanted, "_meta": self._meta}
            self._send(rpc.notification("subscriptions/listen", listen) | {"id": next(self._ids)})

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
            raise
        if isinstance(answer, UpstreamClosed):
            raise copy(answer)
        return _result_of(answer)

    async def list_all(self, method: str, key: str) -> list[JsonObject]:
        """Every page of a list. It is empty if the server has no such list."""
        if not self._offers(method.partition("/")[0]):
            return []
        items: list[JsonObject] = []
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
            if page.get("nextCursor") in (None, ""):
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

    def _end(self, closed: UpstreamClosed) -> None:
        if self._list_change:
            self._list_change.cancel()
        for number in list(self._pending):
            self._settle(number, closed)

    def _receive_line(self, line: bytes) -> None:
        if not line or line.isspace():
            return
        try:
            value = loads(line, lenient=True) if b"{" in line[:64] else None
        except OverLimit as error:
            if b'"jsonrpc"' in line:
                # Skipping it would leave its call waiting for an answer that has already come.
                self._too_much(LongLine(line[:EDGE_BYTES], line[-EDGE_BYTES:]), str(error))
                return
            value = None
        except ValueError:
            value = None
        batch = value if isinstance(value, list) and 0 < len(value) <= 100 else [value]
        understood = [isinstance(part, dict) and self._receive(part) for part in batch]
        if not all(understood) and self._notes.take():
            self._tell(self._on_note, line[:MAX_NOTE_CHARACTERS].decode(errors="replace").rstrip())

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
            return ("result" in message or "error" in message) and self._settle(number, message)
        if not isinstance(method, str) or "jsonrpc" not in message:
            return False
        if rpc.is_request_id(number):
            return self._answer(number, method)
        if method == "notifications/progress":
            self._report_progress(_object(message.get("params")))
        elif method in rpc.LIST_CHANGES:
            if not self._list_change:
                when = max(self._loop.time(), self._next_list_change)
                self._list_change = self._loop.call_at(when, self._report_list_change)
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

    def _report_list_change(self) -> None:
        self._list_change = None
        self._next_list_change = self._loop.time() + _LIST_CHANGE_SECONDS
        self._on_list_changed()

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
