"""Sends an allowed call to its sandbox, and turns whatever happens into an answer."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.servers.running import Denied, Running
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.network.terms import Permit
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject
from flowseal.wire.results import clean_result
from flowseal.wire.upstream import OnProgress, RemoteError, Upstream, UpstreamClosed

_watches: set[asyncio.Task[None]] = set()


@dataclass(slots=True)
class Answer:
    """A result, the tool's own error, or the broker's account of a fault: exactly one."""

    result: JsonObject | None = None
    error: RemoteError | None = None
    fault: str = ""
    ifc: Json = None  # the server's own label for the result
    denials: list[Denied] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return self.result is None or bool(self.result.get("isError"))


async def dispatch(
    call: Call, running: Running, permit: Permit, on_progress: OnProgress | None
) -> Answer:
    ticket = running.begin(call.title)
    try:
        async with running.network.permitting(permit):
            answer = await _ask(call, running, on_progress)
        await running.network.settle(in_doubt=answer.failed)
    except EgressFailed as failed:
        answer = _fault(call, running, str(failed))
    except asyncio.CancelledError:
        if call.writes_to_custodian:
            await running.end()  # or the write could go on during the next one's turn
        else:
            watch = asyncio.create_task(_retire_if_stuck(running))
            _watches.add(watch)
            watch.add_done_callback(_watches.discard)
        raise
    finally:
        denials = running.finish(ticket)
    if answer.fault and not running.usable and not running.calls:
        await running.end()
    answer.denials = denials
    return answer


async def _ask(call: Call, running: Running, on_progress: OnProgress | None) -> Answer:
    upstream, method, seconds = running.upstream, call.method.value, call.server.call_seconds
    try:
        async with asyncio.timeout(seconds):
            result = await _request(call, upstream, on_progress)
        meta = result.get("_meta")
        ifc = meta.get("ifc") if isinstance(meta, dict) else None
        return Answer(result=running.masked(clean_result(method, result)), ifc=ifc)
    except RemoteError as error:
        return Answer(error=RemoteError(error.code, running.masked(error.message)))
    except ValueError as error:
        return Answer(fault=f"Server {call.server.name} answered, but {error}.")
    except TimeoutError:
        cause = f"did not answer within its time limit of {seconds:g} s (limits.call_seconds)"
    except UpstreamClosed as closed:
        cause = await running.cause_of(closed)
    return _fault(call, running, cause)


async def _request(call: Call, upstream: Upstream, on_progress: OnProgress | None) -> JsonObject:
    if call.method is Method.SUBSCRIBE:
        if not call.is_alone:  # or it would lapse at once, and be renewed without end
            await upstream.subscribe(call.name)
        return {}
    if call.method is not Method.LIST_RESOURCES:
        return await upstream.request(call.method.value, call.params, on_progress)
    listed: list[JsonObject] = []
    with suppress(RemoteError):  # The pages before it are of use, and a list has no place for it.
        await upstream.list_all(call.method.value, "resources", listed)
    return {"resources": listed}


def _fault(call: Call, running: Running, cause: str) -> Answer:
    running.retire()
    return Answer(
        fault=f"Server {call.server.name} {cause}. The call may have taken effect in part. "
        "The next call gets a new sandbox."
    )


async def _retire_if_stuck(running: Running) -> None:
    """The time limit holds for a cancelled call too, if no other comes to replace the sandbox."""
    if await running.upstream.is_stuck(running.server.call_seconds):
        running.retire()


def error_code(answer: Answer) -> int:
    return answer.error.code if answer.error else rpc.INTERNAL_ERROR


def said_in_error(call: Call, answer: Answer) -> list[str]:
    """A code that is not a standard one could spell something. A tool's is not relayed."""
    if answer.error is None:
        return []
    code = answer.error.code
    is_telling = call.method is not Method.CALL_TOOL and not -32768 <= code <= -32000
    return [answer.error.message or f"error {code}", *[f"error {code}"] * is_telling]
