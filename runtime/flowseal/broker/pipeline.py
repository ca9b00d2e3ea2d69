"""The one path to a tool: look up, decide, record, dispatch, label the result, record, reply."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from flowseal.broker import remarks
from flowseal.broker.attachments import attached
from flowseal.broker.blocks import Refusal, error_result, names
from flowseal.broker.channels import Call, Method
from flowseal.broker.dispatch import Answer, dispatch, error_code
from flowseal.broker.gate import Gate, Pass
from flowseal.broker.holdings import Holdings, writable_stores
from flowseal.broker.journal import Journal
from flowseal.broker.labelling import Labelling
from flowseal.broker.leaves import strings
from flowseal.broker.lookups import Lookups
from flowseal.broker.narrowing import narrowed
from flowseal.broker.pins import Pins
from flowseal.broker.progress import ProgressRelay
from flowseal.broker.provenance import contents_of, notes_as_content
from flowseal.broker.running import Running
from flowseal.broker.shapes import lookup_value
from flowseal.broker.supervisor import Supervisor
from flowseal.broker.turns import Claim, Turns
from flowseal.egress.custody import Permit
from flowseal.flow import Content, RecordId
from flowseal.policy.model import Lookup
from flowseal.state.log import Entry
from flowseal.state.tables import State
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject
from flowseal.wire.upstream import OnProgress


@dataclass(frozen=True, slots=True)
class Reply:
    """A result, or else an error's code and message."""

    result: JsonObject | None = None
    error: tuple[int, str] | None = None
    refusal: Refusal | None = None
    records: list[RecordId] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        if self.refusal is not None:
            return self.refusal.rule
        return "error" if self.result is None or self.result.get("isError") else "ok"


def failure(
    method: Method,
    text: str,
    code: int = rpc.INTERNAL_ERROR,
    refusal: Refusal | None = None,
    records: list[RecordId] | None = None,
) -> Reply:
    """A tool's failure is an ordinary result, so that the model reads it."""
    if method is Method.CALL_TOOL:
        return Reply(error_result(text), None, refusal, records or [])
    return Reply(None, (code, text), refusal, records or [])


@dataclass
class Pipeline:
    state: State
    supervisor: Supervisor
    gate: Gate
    holdings: Holdings
    labelling: Labelling
    journal: Journal
    pins: Pins
    turns: Turns

    async def run(self, call: Call, on_progress: OnProgress | None = None) -> Reply:
        """Raises a FlowsealError if the sandbox cannot start or the state cannot be written."""
        call = narrowed(call, self.state.consents)
        async with self.turns.take(call) as claim:
            made = await self._make(call, claim, Lookups(), on_progress)
            if isinstance(made, Refusal):
                return failure(call.method, made.text(), refusal=made)
            records = await self.labelling.taint(call, made.running, made.contents)
            return _reply(call, made.answer, records)

    async def _make(
        self, call: Call, claim: Claim, outer: Lookups, on_progress: OnProgress | None
    ) -> "_Made | Refusal":
        """`outer` holds what a lookup's own arguments may have been taken from."""
        lookups = Lookups(earlier=outer.in_play(call))
        for name, lookup in call.rule.lookups.items() if call.rule else ():
            if (refusal := await self._look_up(call, claim, name, lookup, lookups)) is not None:
                return refusal
        if files := attached(call, lookups):
            lookups.attach(*await self.labelling.keep_files(call, files))
        with ExitStack() as afterwards:
            while True:
                decision = await self.gate.check(call, lookups, self.supervisor.holds(call))
                if isinstance(decision, Refusal):
                    return decision
                await claim()
                running = await self.supervisor.sandbox_for(call)
                if call.only:
                    afterwards.callback(running.retire)
                if self.gate.still_holds(decision):
                    break
            self.pins.refuse_if_withheld(call)
            self._record_dispatch(call, running, decision, lookups)
            permit = self.gate.permit(call, decision)
            answer = await self._dispatch(call, running, permit, on_progress)
        return _Made(call, running, answer, lookups)

    async def _look_up(
        self, call: Call, claim: Claim, name: str, lookup: Lookup, lookups: Lookups
    ) -> Refusal | None:
        """A lookup is a call like any other, since its server's hosts hear it too."""
        read = lookups.call_for(call, lookup)
        made = None if read is None else await self._make(read, claim, lookups, None)
        if isinstance(made, Refusal):
            return made
        if made is None or made.answer.result is None or made.answer.failed:
            lookups.failed.add(name)
        else:
            records, inherited = await self.labelling.keep(made.call, made.running, made.contents)
            format = made.call.rule.format if made.call.rule else None
            lookups.add(name, lookup_value(made.answer.result, format), records, inherited)
        return None

    def _record_dispatch(
        self, call: Call, running: Running, decision: Pass, lookups: Lookups
    ) -> None:
        outlasts_the_sandbox = bool(decision.audience or writable_stores(call.server))
        with self.state.transaction(flush=outlasts_the_sandbox):
            rule = "lookup" if call.lookup else decision.rule
            audience = names(decision.audience)
            self.journal.record(Entry("allow", *call.place, rule, audience, owners=decision.owners))
            self.holdings.deposit(
                *(call.session, call.server, running.holds, strings(call.told)),
                cleared=decision.cleared,
                carried=self._copied(call, decision, lookups),
            )

    def _copied(self, call: Call, decision: Pass, lookups: Lookups) -> list[RecordId]:
        """The carried records that stay in a store under a new label, as in a draft.

        A copy sent to its own readers is labelled for them, so it need not be held. Nor is an
        image, which would block all the store's readers, and is labelled anew when read back.
        """
        if decision.rule == "readers" and not self.gate.is_among_ourselves(decision.audience):
            return []
        contents = self.state.records.contents(lookups.carried(call))
        return [record for record, content in contents if content.readable]

    async def _dispatch(
        self, call: Call, running: Running, permit: Permit, on_progress: OnProgress | None
    ) -> Answer:
        if on_progress is None:
            answer = await dispatch(call, running, permit, None)
        else:
            relay = ProgressRelay(call, running, self.labelling, on_progress)
            try:
                answer = await dispatch(call, running, permit, relay.report)
                await relay.drain()
            finally:
                relay.stop()
        if answer.fault:
            self.journal.note(Entry("fault", *call.place, note=answer.fault))
        return answer


@dataclass(frozen=True, slots=True)
class _Made:
    """A call that was dispatched, and whose answer is not labelled yet."""

    call: Call
    running: Running
    answer: Answer
    lookups: Lookups

    def contents(self) -> list[Content]:
        """All that the reply will hold of the tool's choosing, down to the hosts that it tried."""
        call, answer = self.call, self.answer
        notes = remarks.denials(call, answer)
        if answer.error is not None:
            notes.append(answer.error.message)
        said = contents_of(call, answer.result, self.lookups.values) if answer.result else []
        return said + notes_as_content(call, notes)


def _reply(call: Call, answer: Answer, records: list[RecordId]) -> Reply:
    denials = [
        f"flowseal: {text}"
        for text in (*remarks.denials(call, answer), *remarks.hints(call, answer))
    ]
    if answer.result is None:
        text = "\n".join([answer.error.message if answer.error else answer.fault, *denials])
        return failure(call.method, text, error_code(answer), records=records)
    if denials:
        answer.result["content"].append({"type": "text", "text": "\n".join(denials)})
    return Reply(answer.result, records=records)
