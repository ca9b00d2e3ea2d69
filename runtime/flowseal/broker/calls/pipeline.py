"""The one path to a tool: look up, decide, record, dispatch, label the result, record, reply."""

from collections.abc import Set
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from flowseal.broker.calls import remarks
from flowseal.broker.calls.attachments import attached
from flowseal.broker.calls.blocks import Refusal, error_result
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer, dispatch, error_code
from flowseal.broker.calls.lookups import Lookups
from flowseal.broker.calls.narrowing import host_of, narrowed
from flowseal.broker.calls.progress import ProgressRelay
from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.calls.write_order import Claim, Turns
from flowseal.broker.journal import Journal
from flowseal.broker.servers.pins import Pins
from flowseal.broker.servers.running import Running
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.broker.sessions.file_holdings import Tracing
from flowseal.broker.sessions.holdings import Holder, Holdings
from flowseal.broker.sessions.taint import Labelling
from flowseal.flow import Content, RecordId, Trust
from flowseal.flow.audience import place_ids
from flowseal.flow.observation import Message, names_of
from flowseal.flow.people import suspects
from flowseal.flow.provenance import records_of, records_of_parts, uncovered_label
from flowseal.flow.results import lookup_value
from flowseal.flow.rules import Invocation
from flowseal.flow.stores import custodians_of, folders_of, news_to
from flowseal.policy.model import Lookup
from flowseal.sandbox.network.terms import Permit
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject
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
    trust: Trust
    state: State
    supervisor: Supervisor
    gate: Gate
    holdings: Holdings
    tracing: Tracing
    labelling: Labelling
    secrets: Secrets
    journal: Journal
    pins: Pins
    turns: Turns

    async def run(self, call: Call, on_progress: OnProgress | None = None) -> Reply:
        """Raises a FlowsealError if the sandbox cannot start or the state cannot be written."""
        call = narrowed(call, self.state.consents)
        self.secrets.overhear(call.told)
        async with self.turns.take(call) as claim:
            made = await self._make(call, claim, Lookups(), on_progress)
            if isinstance(made, Refusal):
                return failure(call.method, made.text(), refusal=made)
            records = await self.labelling.taint(call, made.holder, made.contents)
            return _reply(call, made.answer, records)

    async def reply(self, session: Session, message: Message) -> Refusal | None:
        """For text that the agent's own program gives an audience."""
        place = session.name, "", "reply"
        while isinstance(passed := await self.gate.release(session, place, message), Pass):
            if self.gate.still_holds(passed):
                with self.state.transaction():
                    self.journal.record(passed.entry(place))
                return None
        return passed

    async def _make(
        self, call: Call, claim: Claim, outer: Lookups, on_progress: OnProgress | None
    ) -> "_Made | Refusal":
        """`outer` holds what a lookup's own arguments may have been taken from."""
        self.tracing.before_call(call.server)
        lookups = Lookups(earlier=outer.in_play(call))
        for name, lookup in call.rule.lookups.items() if call.rule else ():
            if (refusal := await self._look_up(call, claim, name, lookup, lookups)) is not None:
                return refusal
        await self._attach(call, lookups)
        with ExitStack() as afterwards:
            while True:
                message = lookups.message(call, self.trust, self.supervisor.holds(call))
                decision = await self.gate.release(call.session, call.place, message, host_of(call))
                if isinstance(decision, Refusal):
                    return decision
                await claim()
                running = await self.supervisor.sandbox_for(call)
                if call.only:
                    afterwards.callback(running.retire)
                if self.gate.still_holds(decision):
                    break
            self.pins.refuse_if_withheld(call)
            holder, invocation = running.holder, lookups.invocation(call)
            holder.sources |= (custodians := custodians_of(invocation))
            if call.writes_to_custodian:
                holder.writing = custodians
                afterwards.callback(setattr, holder, "writing", ())
                afterwards.callback(self.tracing.after_call, holder)
            self._record_dispatch(call, holder, decision, message)
            changes = holder.changes
            answer = await self._dispatch(
                call, running, self._permit(call, invocation, decision), on_progress
            )
        return _Made(call, invocation, holder, changes, answer)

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
            records, inherited = await self.labelling.keep(made.call, made.holder, made.contents)
            format = made.call.rule.format if made.call.rule else None
            lookups.add(name, lookup_value(made.answer.result, format), records, inherited)
        return None

    async def _attach(self, call: Call, lookups: Lookups) -> None:
        """The files that a call sends are taken as read, with whatever they hold."""
        if files := attached(call, lookups):
            stores = folders_of(call.server.reach).union(*(stores for _, stores in files))
            contents = [content for content, _ in files]
            lookups.attach(*await self.labelling.keep(call, Holder(sources=stores), contents.copy))

    def _record_dispatch(
        self, call: Call, holder: Holder, decision: Pass, message: Message
    ) -> None:
        outlasts_the_sandbox = bool(decision.audience or holder.can_change_files or holder.writing)
        holder.records.update(self._copied(decision, message.carried))
        with self.state.transaction(flush=outlasts_the_sandbox):
            logged = replace(decision, rule="lookup") if call.lookup_for else decision
            self.journal.record(logged.entry(call.place))
            self.holdings.deposit(
                *(call.session, call.server.name, holder, news_to(call.server.reach, call.told)),
                cleared=decision.cleared,
                addressed=frozenset(names_of(self.trust.user | message.audience)),
            )

    def _copied(self, decision: Pass, carried: Set[RecordId]) -> list[RecordId]:
        """The carried records that stay in a store under a new label, as in a draft.

        A copy sent to its own readers is labelled for them, so it need not be held. Nor is an
        image, which would block all the store's readers, and is labelled anew when read back.
        """
        if decision.rule == "readers" and not all(
            map(self.trust.reads_everything, decision.audience)
        ):
            return []
        return [record for record, one in self.state.records.contents(carried) if one.readable]

    def _permit(self, call: Call, invocation: Invocation, passed: Pass) -> Permit:
        """What the tool may ask of its custodians while this call runs."""
        rule, audience = call.rule, passed.audience | place_ids(invocation)
        if rule is None:
            # Such a tool may well be a read, so it may write only to those whom the agent named.
            audience = suspects(call.told) if call.writes_to_custodian else frozenset()
        if call.writes_to_custodian:
            audience |= self.trust.user  # who is the sender, and may be sent a copy
        requests = list(rule.requests) if rule else []
        return Permit(requests, audience, call.writes_to_custodian, self.trust, call.server.realm)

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
    invocation: Invocation
    holder: Holder
    changes_before: int
    answer: Answer

    def contents(self) -> list[Content]:
        """All that the reply will hold of the tool's choosing, down to the hosts that it tried."""
        call, answer, said = self.call, self.answer, []
        parts: list[Json] = [*remarks.denials(call, answer)]
        if answer.error is not None:
            parts.append(answer.error.message or f"error {error_code(answer)}")
        if answer.result is not None and call.method is Method.CALL_TOOL:
            changed = self.holder.changes > self.changes_before
            said = records_of(self.invocation, answer.result, changed_files=changed)
        elif answer.result is not None:
            parts += call.parts_of(answer.result)
        return said + records_of_parts(uncovered_label(call.server), parts)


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
