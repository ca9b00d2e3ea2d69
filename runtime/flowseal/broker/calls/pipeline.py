"""The one path to a tool, from top to bottom: look up, decide, dispatch, label, reply.

`run` takes a call all the way. Its two halves, `decide` and `record`, also serve a call that
somebody else makes, such as a client with tools of its own. Neither needs the other to have run.
"""

from collections.abc import Awaitable, Callable, Set
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial

from flowseal.broker.calls import replies
from flowseal.broker.calls.attachments import attached
from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.dispatch import Answer, dispatch, said_in_error
from flowseal.broker.calls.integrity import Integrity
from flowseal.broker.calls.lookups import Lookups
from flowseal.broker.calls.private_parts import with_private_parts
from flowseal.broker.calls.progress import ProgressRelay
from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.calls.replies import Reply
from flowseal.broker.calls.write_order import Claim, WriteOrder
from flowseal.broker.consent.destinations import host_of, narrowed
from flowseal.broker.consent.questions import Attempt
from flowseal.broker.journal import Journal
from flowseal.broker.servers.pins import Pins
from flowseal.broker.servers.running import Fault, Running
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import CLOSED, Supervisor
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holder, Holdings, unconfined
from flowseal.broker.sessions.labelling import Labelling, refuse_if_ended
from flowseal.flow import Audience, Content, RecordId, Trust
from flowseal.flow.audience import audience_of, place_ids
from flowseal.flow.integrity.writers import error_writers
from flowseal.flow.observation import Message, names_of
from flowseal.flow.own_records import as_its_own
from flowseal.flow.people import suspects
from flowseal.flow.provenance import (
    as_its_server_says,
    records_of,
    records_of_parts,
    uncovered_label,
)
from flowseal.flow.results import lookup_value
from flowseal.flow.rules import Invocation
from flowseal.flow.stores import custodians_of, folders_of, news_to
from flowseal.policy.model import Lookup
from flowseal.policy.requests import opened_by
from flowseal.sandbox.network.terms import Permit
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire.json import Json
from flowseal.wire.upstream import OnProgress


@dataclass(frozen=True, slots=True)
class Allowed:
    """A call that is in the log, and may now be made by `holder`."""

    invocation: Invocation
    passed: Pass
    holder: Holder
    changes_before: int  # the holder's

    @classmethod
    def unjudged(cls, call: Call, holder: Holder) -> "Allowed":
        """For a call that has been made already."""
        return cls(Lookups.not_made(call).invocation(call), Pass(frozenset(), ""), holder, 0)


@dataclass
class Pipeline:
    trust: Trust
    state: State
    supervisor: Supervisor
    gate: Gate
    integrity: Integrity
    holdings: Holdings
    files: FileHoldings
    labelling: Labelling
    secrets: Secrets
    journal: Journal
    pins: Pins
    write_order: WriteOrder
    is_in_force: bool = True  # the sandboxes outlast it, and a late call must not reach them

    async def run(self, call: Call, on_progress: OnProgress | None = None) -> Reply:
        """Raises a FlowsealError if the sandbox cannot start or the state cannot be written."""
        is_allowed = self.gate.asking.questions.allowing(call) is not None
        call = await narrowed(with_private_parts(call), self.state.consents, is_allowed)
        self.secrets.overhear(call.told)
        async with self.write_order.take(call) as claim:
            made = await self._make(call, claim, Lookups(), on_progress)
            if isinstance(made, Refusal):
                return replies.failure(call.method, made.text(), refusal=made)
            answer, allowed = made
            return replies.relayed(call, answer, await self.record(call, answer, allowed))

    async def _make(
        self, call: Call, claim: Claim, outer: Lookups, on_progress: OnProgress | None
    ) -> tuple[Answer, Allowed] | Refusal:
        """Steps 1 to 3. `outer` holds what a lookup's own arguments may have been taken from."""
        lookups = Lookups(earlier=outer.in_play(call))
        for name, lookup in call.rule.lookups.items() if call.rule else ():
            if (refusal := await self._look_up(call, claim, name, lookup, lookups)) is not None:
                return refusal
        running: Running

        async def in_a_sandbox() -> Holder:
            nonlocal running
            await claim()
            self._refuse_if_replaced()
            running = await self.supervisor.sandbox_for(call)
            afterwards.enter_context(self.files.in_call(running.holder))
            if call.is_alone:
                afterwards.push_async_callback(running.end)
            self.pins.refuse_if_withheld(call)
            if call.writes_to_custodian:
                afterwards.push_async_callback(self._end_write, running.holder)
            return running.holder

        async with AsyncExitStack() as afterwards:
            allowed = await self.decide(call, lookups, in_a_sandbox)
            if isinstance(allowed, Refusal):
                return allowed
            return await self._dispatch(call, allowed, running, on_progress), allowed

    def _refuse_if_replaced(self) -> None:
        self.state.sharing.check()
        if not self.is_in_force:
            raise Fault(CLOSED)

    # 1. Look up what the call's rule needs to know, such as who can see the page that it edits.

    async def _look_up(
        self, call: Call, claim: Claim, name: str, lookup: Lookup, lookups: Lookups
    ) -> Refusal | None:
        """A lookup is a call like any other, since its server's hosts hear it too."""
        read = lookups.call_for(call, lookup)
        made = None if read is None else await self._make(read, claim, lookups, None)
        if isinstance(made, Refusal):
            return made
        if read is None or made is None or made[0].result is None or made[0].failed:
            if not lookup.optional:
                lookups.failed.add(name)
            return None
        answer, allowed = made
        contents = partial(_contents, read, answer, allowed.invocation, changed_files=False)
        value = lookup_value(answer.result or {}, read.rule.format if read.rule else None)
        kept = await self.labelling.keep(read, allowed.holder, contents, answer.ifc)
        lookups.add(name, value, *kept)
        return None

    # 2. Decide whether its audience may be told it, and whether a stranger may have steered it.
    #    If it may go, log it and note what it hands over.

    async def decide(
        self,
        call: Call,
        lookups: Lookups | None = None,
        maker: Callable[[], Awaitable[Holder]] | None = None,
    ) -> Allowed | Refusal:
        """`maker` is awaited only once the call is released, so a block starts no sandbox.

        Alone, the call's lookups count as failed, and it is taken to use all that it can reach.
        """
        lookups = lookups or Lookups.not_made(call)
        await self.files.before_call(call.server)
        await self._attach(call, lookups)
        is_first_try, used = True, None
        while True:
            known = call.session.elsewhere
            message = lookups.message(call, self.trust, self.supervisor.holds(call))
            site = host_of(call)
            hearers = audience_of(lookups.invocation(call), self.trust, site) if site else None
            doubts = await self.integrity.doubts(call, lookups)
            attempt = Attempt(call, hearers or message.audience, site, doubts, used)
            passed = await self.gate.release(call.session, call.place, message, attempt)
            if isinstance(passed, Refusal):
                return passed
            used = passed.used or used
            holder = await maker() if maker else unconfined(call.server.reach)
            outlasts_the_sandbox = holder.can_change_files or call.writes_to_custodian
            await self._note_told(call, holder)
            if outlasts_the_sandbox:
                custodians = custodians_of(lookups.invocation(call))
                await self.holdings.wait_for_others(holder, custodians, None)
            async with self.state.transaction(flush=bool(passed.audience) or outlasts_the_sandbox):
                refuse_if_ended(call.session)
                if passed.audience and call.session.elsewhere != known and is_first_try:
                    is_first_try = False  # The session has read more at another broker meanwhile.
                elif await self.gate.still_holds(passed):
                    allowed = Allowed(lookups.invocation(call), passed, holder, holder.changes)
                    await self._hand_over(call, allowed, message)
                    return allowed

    async def _attach(self, call: Call, lookups: Lookups) -> None:
        """The files that a call sends are taken as read, with whatever they hold."""
        if files := attached(call, lookups):
            stores = folders_of(call.server.reach).union(*(stores for _, stores in files))
            contents = [content for content, _ in files]
            lookups.attach(*await self.labelling.keep(call, Holder(sources=stores), contents.copy))

    async def _note_told(self, call: Call, holder: Holder) -> None:
        await self.labelling.note_told(
            call, holder, await self.integrity.holds_untrusted(call.session)
        )

    async def _hand_over(self, call: Call, allowed: Allowed, message: Message) -> None:
        passed, holder = allowed.passed, allowed.holder
        holder.sources |= (custodians := custodians_of(allowed.invocation))
        if call.writes_to_custodian:
            holder.writing = custodians
        holder.records.update(await self._copied(passed, message.carried))
        logged = replace(passed, rule="lookup") if call.lookup_for else passed
        await self.journal.record(logged.entry(call.place))
        await self._deposit(call, holder, passed.cleared, message.audience)

    async def _deposit(
        self, call: Call, holder: Holder, cleared: Set[RecordId], audience: Audience
    ) -> None:
        await self.holdings.deposit(
            *(call.session, call.server.name, holder, news_to(call.server.reach, call.told)),
            cleared=cleared,
            addressed=frozenset(names_of(self.trust.user | audience)),
        )

    async def _copied(self, passed: Pass, carried: Set[RecordId]) -> list[RecordId]:
        """The carried records that stay in a store under a new label, as in a draft.

        A copy sent to its own readers is labelled for them, so it need not be held. Nor is an
        image, which would block all the store's readers, and is labelled anew when read back.
        """
        if passed.rule == "readers" and not all(map(self.trust.reads_everything, passed.audience)):
            return []
        contents = await self.state.records.contents(carried)
        return [record for record, one in contents.items() if one.readable]

    # 3. Dispatch it, with leave to ask of its custodians what this call needs and no more.

    async def _dispatch(
        self, call: Call, allowed: Allowed, running: Running, on_progress: OnProgress | None
    ) -> Answer:
        self._refuse_if_replaced()
        permit = self._permit(call, allowed)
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

    def _permit(self, call: Call, allowed: Allowed) -> Permit:
        rule, audience = call.rule, allowed.passed.audience | place_ids(allowed.invocation)
        if rule is None:
            # Such a tool may well be a read, so it may write only to those whom the agent named.
            audience = suspects(call.told) if call.writes_to_custodian else frozenset()
        if call.writes_to_custodian:
            audience |= self.trust.user  # who is the sender, and may be sent a copy
        requests = opened_by(call.arguments, rule.requests) if rule else []
        return Permit(requests, audience, call.writes_to_custodian, self.trust, call.server.realm)

    async def _end_write(self, holder: Holder) -> None:
        """Whatever the sandbox opened during the write may have gone into it."""
        try:
            await self.files.after_call(holder)
        finally:
            holder.writing = ()

    # 4. Label what came back, and taint the session with it.

    async def record(
        self, call: Call, answer: Answer, allowed: Allowed | None = None
    ) -> list[RecordId]:
        """When it returns, the taint is on disk, and the answer may be shown to the agent.

        Alone, it takes the answer to come from the arguments, or anything in the call's reach.
        """
        if allowed is None:
            await self.files.before_call(call.server)
            invocation = Lookups.not_made(call).invocation(call)
            holder = unconfined(call.server.reach, custodians := custodians_of(invocation))
            if call.writes_to_custodian:
                holder.writing = custodians
            await self.assume(call, holder)
        else:
            invocation, holder = allowed.invocation, allowed.holder

        def contents() -> list[Content]:
            changed = allowed is not None and holder.changes > allowed.changes_before
            return _contents(call, answer, invocation, changed_files=changed)

        return await self.labelling.taint(call, holder, contents, answer.ifc)

    async def overhear(self, session: Session, running: Running, method: Method, text: str) -> None:
        """For what a sandbox lets its session know outside any call."""
        server = running.server
        contents = partial(records_of_parts, uncovered_label(server), server.writers, [text])
        await self.labelling.taint(Call(session, server, method), running.holder, contents)

    async def assume(self, call: Call, holder: Holder) -> None:
        """Notes what a call hands over, where no decision has."""
        await self._note_told(call, holder)
        async with self.state.transaction():
            await self._deposit(call, holder, cleared=frozenset(), audience=frozenset())

    async def release_reply(self, session: Session, message: Message) -> Refusal | None:
        """Step 2 for text that is no call, which the agent's own program gives an audience."""
        place = session.name, "", "reply"
        while isinstance(passed := await self.gate.release(session, place, message), Pass):
            async with self.state.transaction():
                if await self.gate.still_holds(passed):
                    await self.journal.record(passed.entry(place))
                    return None
        return passed


def _contents(
    call: Call, answer: Answer, invocation: Invocation, *, changed_files: bool
) -> list[Content]:
    """All that the reply will hold of the tool's choosing, down to the hosts that it tried."""
    server, label = call.server, uncovered_label(call.server)
    errors: list[Json] = [*replies.denials(call, answer), *said_in_error(call, answer)]
    said: list[Content] = []
    if answer.result is not None and call.method is Method.CALL_TOOL:
        said = records_of(invocation, answer.result, changed_files=changed_files)
    elif answer.result is not None:
        # A prompt is the server's own wording.
        writers = error_writers(server) if call.method is Method.GET_PROMPT else server.writers
        said = records_of_parts(label, writers, call.parts_of(answer.result))
    said += records_of_parts(label, error_writers(server), errors)
    return [as_its_own(as_its_server_says(one, answer.ifc), server) for one in said]
