"""Takes a hook's event, from the agent service or as a line of JSON on the hook socket."""

import asyncio
import logging
from contextlib import closing, suppress

from google.protobuf import json_format

from flowseal.broker.consent.prompts import note_if_allowed, prompted
from flowseal.broker.hooks import unrecorded
from flowseal.broker.hooks.actions import ALLOW
from flowseal.broker.hooks.effects import arguments_of
from flowseal.broker.hooks.offered import is_offered
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.rpc.statuses import POLICY_REFUSED, other_policy
from flowseal.broker.sessions.hearing import hear_prompt, note_prompts
from flowseal.messages.errors import FlowsealError, PolicyRefused, UsageError
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent
from flowseal.wire.json import MAX_MESSAGE_BYTES

MAX_CONNECTIONS = 256
MAX_LINE_BYTES = MAX_MESSAGE_BYTES
MAX_BYTES_BEING_READ = 8 * MAX_LINE_BYTES
READ_SECONDS = 10
_LOOK_SECONDS = 0.25

_PASSED_BY = (HookEvent.KIND_NONE, HookEvent.KIND_GATEWAY)

log = logging.getLogger("flowseal")


class HookService:
    def __init__(self, lifetime: Lifetime) -> None:
        self._lifetime = lifetime
        self._catching_up = asyncio.Lock()
        self._connections: dict[asyncio.StreamWriter, int] = {}  # with the bytes read of each

    async def answer(
        self, event: HookEvent, bound: Session | None, *, speaks: bool = True
    ) -> HookAnswer:
        """`bound` is the token's session, and `speaks` the token's right. Any failure denies."""
        try:
            if event.phase == event.PHASE_AFTER:
                await self._record_or_leave(event, bound)
                if not bound:
                    await note_if_allowed(self._lifetime.broker.pipeline.gate.asking, event)
            if not bound and (mismatch := other_policy(self._lifetime, event.policy_path)):
                return HookAnswer(reason=mismatch)
            if event.phase == event.PHASE_AFTER:
                return ALLOW
            return await self._decide(event, bound, speaks)
        except PolicyRefused:
            return HookAnswer(reason=POLICY_REFUSED)
        except FlowsealError as error:
            return HookAnswer(reason=str(error))
        except Exception:
            log.exception("A hook's event failed inside the broker")
            return HookAnswer(reason="flowseal failed on this call. Its log has the cause.")

    async def catch_up(self) -> None:
        """Precedes every decision. Raises a FlowsealError if something is left unrecorded."""
        async with self._catching_up:
            for file in unrecorded.waiting(self._lifetime.folder):
                try:
                    await self._take(_event_in(file.read_bytes()), None, is_capped=False)
                except UsageError:
                    note = "a hook left an event that cannot be read, so it taints nothing"
                    await self._lifetime.broker.journal.record(Entry("fault", note=note))
                    unrecorded.set_aside(file)
                else:
                    file.unlink(missing_ok=True)

    async def keep_up(self) -> None:
        """Other brokers' decisions need what was left here too, and none may come to this one."""
        while self._lifetime.state.sharing.is_shared:
            await asyncio.sleep(_LOOK_SECONDS)
            if not self._lifetime.trouble:
                with suppress(FlowsealError, OSError):
                    await self.catch_up()

    async def _decide(self, event: HookEvent, bound: Session | None, speaks: bool) -> HookAnswer:
        lifetime, origin = self._lifetime, event.origin
        if event.phase == event.PHASE_UNSPECIFIED:
            raise UsageError("flowseal does not know this kind of event.")
        await self.catch_up()
        await self._recognise(event)
        session = bound or await lifetime.conversations.of_event(origin, event.session)
        if not session.is_awake:
            async with lifetime.use(session):  # so that it is indexed before its first check
                pass
        if speaks:
            await self._hear(event, session)
        if event.phase != event.PHASE_BEFORE or event.kind == event.KIND_NONE:
            return ALLOW
        if event.kind == event.KIND_GATEWAY:
            if not bound:
                ties = lifetime.conversations.ties
                ties.announce(origin.conversation, origin.tool_use, event.tool, arguments_of(event))
            return ALLOW
        await asyncio.shield(lifetime.admit_client())
        async with lifetime.use(session) as broker:
            found = await broker.actions.before(session, event)
            return found if bound else await prompted(broker.pipeline.gate.asking, event, found)

    async def _record_or_leave(self, event: HookEvent, bound: Session | None) -> None:
        """The model gets the result whatever the answer is, so no failure may lose it."""
        event.is_hearsay = bound is not None
        try:
            with suppress(PolicyRefused):
                await asyncio.shield(self._lifetime.admit_client())
            await self.catch_up()
            await self._take(event, bound, is_capped=True)
        except BaseException:
            if bound and bound.ended:
                raise
            if bound:
                event.session = bound.name
                event.origin.CopyFrom(type(event.origin)(client=event.origin.client))
            unrecorded.leave(self._lifetime.folder, event)
            raise

    async def _take(self, event: HookEvent, bound: Session | None, *, is_capped: bool) -> None:
        lifetime = self._lifetime
        await self._recognise(event)
        session = bound or await lifetime.conversations.of_event(event.origin, event.session)
        if not bound:
            await self._hear(event, session)
        if event.phase == event.PHASE_AFTER and event.kind not in _PASSED_BY:
            async with lifetime.use(session, is_capped=is_capped) as broker:
                try:
                    await broker.actions.after(session, event)
                except FlowsealError:
                    raise
                except Exception:
                    log.exception("A result could not be traced, so it is the user's alone")
                    plain = HookEvent(origin=event.origin, output_json=event.output_json)
                    await broker.actions.after(session, plain)

    async def _hear(self, event: HookEvent, session: Session) -> None:
        if event.phase == event.PHASE_PROMPT and event.text:
            async with self._lifetime.use() as broker:
                await hear_prompt(broker.pipeline, session, event.text, event.is_hearsay)
        elif event.prompts and event.kind != event.KIND_GATEWAY:
            async with self._lifetime.use() as broker:
                await note_prompts(broker.pipeline, session, event.prompts)

    async def _recognise(self, event: HookEvent) -> None:
        """Some clients name a tool without its server."""
        if event.kind == event.KIND_UNKNOWN and (name := event.offered_as):
            async with self._lifetime.use() as broker:
                if await is_offered(broker.catalog, name):
                    event.kind = event.KIND_GATEWAY

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One event a connection. A hook that gets no answer acts as if there were no broker."""
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            if len(self._connections) >= MAX_CONNECTIONS:
                return
            self._connections[writer] = 0
            try:
                try:
                    found = await self.answer(_event_in(await self._line(reader, writer)), None)
                except UsageError as error:
                    found = HookAnswer(reason=str(error))
                writer.write(json_format.MessageToJson(found, indent=None).encode() + b"\n")
            finally:
                del self._connections[writer]

    def hang_up(self) -> None:
        for writer in self._connections:
            writer.close()

    async def _line(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        line = bytearray()
        async with asyncio.timeout(READ_SECONDS):
            while chunk := await reader.read(1 << 20):
                line += chunk.partition(b"\n")[0]
                self._connections[writer] = len(line)
                if len(line) > MAX_LINE_BYTES:
                    raise UsageError(f"flowseal takes events of up to {MAX_LINE_BYTES >> 20} MiB.")
                if sum(self._connections.values()) > MAX_BYTES_BEING_READ:
                    raise ConnectionAbortedError
                if b"\n" in chunk:
                    break
        return bytes(line)


def _event_in(line: bytes) -> HookEvent:
    with suppress(ValueError, RecursionError, json_format.ParseError):
        if line.lstrip().startswith(b"{"):
            return json_format.Parse(line, HookEvent(), ignore_unknown_fields=True)
    raise UsageError("flowseal cannot read this event. Check the hook: flowseal doctor")
