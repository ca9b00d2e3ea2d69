"""Turns a block into a question, and an answer into leave for that one call (flow rule 9)."""

from dataclasses import dataclass, replace

from flowseal.broker.calls.blocks import Cause, Refusal, names, owners_of, user_name
from flowseal.broker.calls.sent_history import KEPT_CHARACTERS, SentHistory
from flowseal.broker.consent.doubting import lines_about
from flowseal.broker.consent.questions import (
    Attempt,
    Questions,
    ids_of,
    key_of,
    looked_up,
    members_of,
)
from flowseal.broker.consent.wording import NAMED, about_the_call, worded
from flowseal.broker.journal import Journal
from flowseal.declassify.shared.abridging import abridged
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import Ask, Ground, Host, Parties, Person, RecordId
from flowseal.flow.aliases import may_be_among, plainest
from flowseal.flow.labels import people_of
from flowseal.flow.observation import Message, possible_writers
from flowseal.messages.errors import FlowsealError
from flowseal.policy.model import Policy
from flowseal.state.log import Entry
from flowseal.state.questions import Progress, Question, Status
from flowseal.state.records import show_id
from flowseal.state.tables import State

ALLOWED_ONCE = "allowed-once"  # the rule in the log
_OF_RECORDS = (Outcome.MATCHED, Outcome.UNREADABLE)


@dataclass(frozen=True, slots=True)
class Stopped:
    """A block that is in the log, with all that was withheld from the call's audience."""

    refusal: Refusal
    cause: Cause
    records: frozenset[RecordId]
    withheld: Ask
    observation: Observation
    tries: list[float]

    @property
    def singles_out(self) -> bool:
        """Whether it names only the records at fault, and not all that are withheld."""
        if isinstance(self.cause, Verdict):
            return bool(self.cause.records & self.records) and self.cause.outcome in _OF_RECORDS
        return self.cause is Ground.CARRIED


class Asking:
    def __init__(
        self,
        policy: Policy,
        state: State,
        declassifier: Declassifier,
        history: SentHistory,
        journal: Journal,
    ) -> None:
        self._trust, self._state, self._journal = policy.trust, state, journal
        self._declassifier, self._history = declassifier, history
        self.questions = Questions(state, policy.digest)

    async def open(self, attempt: Attempt, message: Message, block: Stopped) -> Refusal:
        """The block, with the question that the user can answer, if there is one."""
        session, earlier = attempt.call.session, self.questions.about(attempt.call)
        was_checked = isinstance(block.cause, Verdict) and block.cause.outcome is Outcome.MATCHED
        at_stake = block.records if was_checked else block.withheld.records
        if at_stake & await self.denied_by_owners(attempt.hearers, message.to_hosts):
            return block.refusal
        records = self._state.records
        told = await records.find(people_of((await records.labels(block.records)).values()))
        covers = block.withheld.records | told
        waits = earlier and earlier.status == "pending" and attempt.fits(earlier, message)
        if earlier and waits and covers <= earlier.covers:
            if block.tries:
                await self.questions.add_tries(earlier, block.tries)
            return block.refusal.asked_as(earlier.name)
        # A site takes the place of all the hosts that the server could reach.
        outsiders = attempt.hearers & block.withheld.members | attempt.hearers - message.audience
        only = next(iter(outsiders)) if len(outsiders) == 1 else None
        is_enough = block.singles_out and only is not None and not self._trust.distrusts(only)
        question = replace(
            self._question(attempt, message, block.refusal),
            text=await self._worded(attempt, block, outsiders or attempt.hearers),
            outsiders=outsiders,
            covers=covers,
            matched=block.records if block.singles_out else frozenset(),
            always=only if is_enough and isinstance(only, Person | Host) else None,
            observed=tuple(abridged(block.observation.texts, KEPT_CHARACTERS)),
            progress=Progress(tuple(block.tries)),
        )
        is_open = await self.questions.add(question, session)
        return block.refusal.asked_as(question.name) if is_open else block.refusal

    async def open_for_doubts(self, attempt: Attempt, message: Message, block: Refusal) -> Refusal:
        """For a call that reveals nothing, but that a stranger may have steered."""
        earlier = self.questions.about(attempt.call)
        if earlier and earlier.status == "pending" and attempt.fits(earlier, message):
            return block.asked_as(earlier.name)
        lines = await lines_about(attempt.doubts, self._state, self._trust)
        heading = "flowseal stopped a call that somebody other than you may have asked for."
        question = replace(
            self._question(attempt, message, block),
            text=about_the_call(attempt, [heading, *lines]),
            is_of_doubts_alone=True,
        )
        if earlier and earlier.status == "approved":  # or its lookups would be stopped again
            question.covers, question.observed = earlier.covers, earlier.observed
            question.outsiders = earlier.outsiders
        is_open = await self.questions.add(question, attempt.call.session)
        return block.asked_as(question.name) if is_open else block

    def is_in_doubt(self, attempt: Attempt | None, message: Message) -> bool:
        """Whether a value that steers the call still needs the user's leave."""
        if attempt is None or not attempt.doubts:
            return False
        question = attempt.used or self.questions.allowing(attempt.call)
        return not (question and attempt.fits(question, message))

    async def denied_by_owners(self, hearers: Parties, to_hosts: bool) -> set[RecordId]:
        """The records that their owners have refused to somebody who may be among these."""
        people = possible_writers(Message(hearers, None, to_hosts=to_hosts), hearers)
        hosts = frozenset(map(plainest, hearers))
        return {
            record
            for one in await self._state.consents.standing()
            if (one.status, one.answered_by) == ("denied", "owner")
            and may_be_among(
                one.destination, hosts if isinstance(one.destination, Host) else people
            )
            for record in one.records
        }

    async def leave(self, attempt: Attempt, message: Message) -> frozenset[RecordId]:
        """The records that the user has let this very call reveal."""
        question = attempt.used or self.questions.allowing(attempt.call)
        if not (
            question and attempt.fits(question, message) and message.audience <= question.hearers
        ):
            return frozenset()
        return question.covers - await self.denied_by_owners(question.hearers, question.to_hosts)

    async def answered(self, question: Question, is_allowed: bool, by: str) -> None:
        status: Status = "approved" if is_allowed else "denied"
        records = sorted(question.matched)
        owners = owners_of((await self._state.records.labels(records)).values(), self._trust)
        shown, note = tuple(map(show_id, records[:100])), f"{question.name}, one call, by the {by}"
        # An allowed call's audience is logged with it. A denied one's may be a record's words.
        audience = names(question.outsiders) if is_allowed else ()
        async with self._state.transaction():
            await self.questions.settle(question, status)
            await self._journal.record(
                Entry("consent", *question.place, status, audience, shown, note, owners)
            )

    async def passed(self, attempt: Attempt | None) -> None:
        """A call that goes ahead with no need of leave ends its question."""
        if attempt and not attempt.call.lookup_for and (one := self.questions.about(attempt.call)):
            await self.questions.take(one)

    async def use_leave(self, attempt: Attempt, *, reveals: bool) -> Question | None:
        """Gives the question that is used up. Raises a FlowsealError if the leave has ended."""
        if attempt.used or attempt.call.lookup_for:
            return attempt.used
        async with self._state.transaction():
            question = self.questions.allowing(attempt.call)
            if not (question and await self.questions.take(question)):
                raise FlowsealError("The user's leave for this call ended, so it was not made.")
        if reveals:
            await self._count_as_sent(question)
        return question

    async def made_elsewhere(self, question: Question) -> None:
        """The client has asked its user, and has made the call itself."""
        async with self._state.transaction():
            if not await self.questions.take(question):
                return
            await self.answered(question, True, "user")
            await self._journal.record(
                Entry("allow", *question.place, ALLOWED_ONCE, names(question.hearers))
            )
        await self._count_as_sent(question)

    async def _count_as_sent(self, question: Question) -> None:
        if question.covers:
            others = question.covers - question.matched
            await self._history.add_allowed(question.outsiders, question.observed, others)

    async def _worded(self, attempt: Attempt, block: Stopped, outsiders: Parties) -> str:
        """Where the declassifier had no say it is asked now, and only the user is told."""
        withheld, verdict = block.withheld.records, block.cause
        at_stake = block.records if block.singles_out else frozenset()
        if not isinstance(verdict, Verdict):
            verdict = await self._declassifier.clear(withheld, block.observation)
        # A record that cannot be read must not hide a match in the others.
        if verdict.outcome is Outcome.UNREADABLE and verdict.records:
            at_stake |= verdict.records & withheld
            verdict = await self._declassifier.clear(withheld - verdict.records, block.observation)
        places = list(verdict.excerpts)
        if block.cause is Ground.CARRIED:  # of course these match themselves
            places = [one for one in places if one.record not in block.records]
        if verdict.outcome is Outcome.MATCHED:
            heading, at_stake = "What matched", at_stake | (verdict.records & withheld or withheld)
        elif verdict.safe:
            heading = "At stake, though no text matched" if at_stake else "Nothing matched in"
        else:
            heading = "Its text could not be checked. At stake"
        at_stake = at_stake or withheld
        places = [one for one in places if one.record in at_stake]
        shared = {one.record for one in places if one.shared}
        first = sorted(at_stake, key=lambda record: (record not in shared, -record))[:NAMED]
        matches = [await self._state.matches.at(record, places) for record in first]
        user = user_name(self._trust) if self._trust.user else "you"
        labels = await self._state.records.labels(at_stake)
        owners = {record: str(label.owner or user) for record, label in labels.items()}
        doubts = await lines_about(attempt.doubts, self._state, self._trust)
        return worded(
            attempt, block.refusal, outsiders, heading, [*filter(None, matches)], owners, doubts
        )

    def _question(self, attempt: Attempt, message: Message, block: Refusal) -> Question:
        session = attempt.call.session
        return Question(
            decision=int(block.decision_id[1:]),
            policy=self.questions.policy,
            key=key_of(attempt.call),
            sessions=ids_of(session),
            members=members_of(session),
            place=(attempt.call.serves or attempt.call).place,
            text="",
            hearers=attempt.hearers,
            looked_up=looked_up(message),
            to_hosts=message.to_hosts,
            doubts=attempt.doubts,
        )
