"""The one release procedure (flow rule 4), for calls, replies, the owner's page and redaction."""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from weakref import WeakKeyDictionary

from flowseal.broker.calls.blocks import (
    Cause,
    Refusal,
    loggable,
    names,
    owners_of,
    refusal,
    user_name,
)
from flowseal.broker.calls.channels import Place
from flowseal.broker.calls.received import Received
from flowseal.broker.calls.redaction import redacted
from flowseal.broker.calls.sent_history import SentHistory
from flowseal.broker.consent.asking import ALLOWED_ONCE, Asking, Stopped
from flowseal.broker.consent.destinations import hosts_in
from flowseal.broker.consent.doubting import refusal_of, sources_of
from flowseal.broker.consent.questions import Attempt
from flowseal.broker.journal import Journal
from flowseal.broker.sessions.labelling import Labelling
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import (
    Allow,
    Ask,
    Audience,
    Block,
    Grants,
    Label,
    Parties,
    Person,
    RecordId,
    Release,
    decide,
)
from flowseal.flow.audience import as_seen_by
from flowseal.flow.census import Census
from flowseal.flow.integrity.writers import is_a_servers_own
from flowseal.flow.labels import people_of
from flowseal.flow.observation import (
    Message,
    familiar_names,
    known_people,
    observed,
    questions,
    unspoken,
    urls_in,
)
from flowseal.flow.release import all_withheld
from flowseal.flow.retries import (
    Destinations,
    destinations,
    exhausted_records,
    probed_records,
    spent_members,
    unapproved,
)
from flowseal.policy.model import Policy
from flowseal.state.log import Entry
from flowseal.state.questions import Question
from flowseal.state.retries import digest
from flowseal.state.sessions import Session
from flowseal.state.tables import State


@dataclass(frozen=True, slots=True)
class Pass:
    """Leave to send. `cleared` are the records that the declassifier found absent."""

    audience: Audience
    rule: str
    cleared: frozenset[RecordId] = frozenset()
    owners: tuple[str, ...] = ()  # of the records that the message was free to reveal
    grants: Grants = field(default_factory=dict)  # the consent that it was judged under
    used: Question | None = None  # whose leave it has taken

    def entry(self, place: Place) -> Entry:
        return Entry("allow", *place, self.rule, names(self.audience), owners=self.owners)


@dataclass(frozen=True, slots=True)
class _Stop:
    """Why these records may not go to these members."""

    cause: Cause
    records: frozenset[RecordId]
    members: Parties
    release: Release

    @property
    def matched(self) -> bool:
        return isinstance(self.cause, Verdict) and self.cause.outcome is Outcome.MATCHED

    @property
    def is_in_the_text(self) -> bool:
        """Whether leaving a part out could help."""
        if isinstance(self.cause, Verdict) and self.cause.outcome is Outcome.UNREADABLE:
            return not self.cause.records
        return self.matched


def _destinations(place: Place, message: Message) -> Destinations:
    _, server, _ = place
    return destinations(message, set(filter(None, hosts_in(message.told))), server)


class Gate:
    def __init__(
        self,
        policy: Policy,
        state: State,
        declassifier: Declassifier,
        labelling: Labelling,
        journal: Journal,
    ) -> None:
        self._trust, self._retries = policy.trust, policy.declassifier.retries
        self._state, self._labelling, self._journal = state, labelling, journal
        self._declassifier = declassifier
        self._listed = {p for s in policy.servers.values() for p in s.reach.audience(frozenset())}
        self._history = SentHistory(state, declassifier, policy.trust)
        self.asking = Asking(policy, state, declassifier, self._history, journal)
        self._accounts: WeakKeyDictionary[Session, dict[str, Person]] = WeakKeyDictionary()
        self._censuses: WeakKeyDictionary[Session, Census] = WeakKeyDictionary()
        self._public_urls: WeakKeyDictionary[Session, tuple[int, set[str]]] = WeakKeyDictionary()

    async def release(
        self, session: Session, place: Place, message: Message, attempt: Attempt | None = None
    ) -> Pass | Refusal:
        """With a Pass, the message counts as sent. The user can be asked about an `attempt`."""
        outcome: Pass | _Stop | None = await self._plain_pass(session, message)
        is_doubted = bool(attempt and attempt.doubts)
        if isinstance(outcome, Pass) and not is_doubted:
            await self.asking.passed(attempt)
            return outcome
        async with self._turn(session):
            is_in_doubt = self.asking.is_in_doubt(attempt, message)
            leave = (
                await self.asking.leave(attempt, message)
                if attempt and not outcome
                else frozenset()
            )
            outcome = outcome or await self._judge(
                session, place, message, sends=not is_in_doubt, leave=leave
            )
            if isinstance(outcome, _Stop):
                return await self._refuse(session, place, message, outcome, attempt)
            if attempt and is_in_doubt:
                return await self._refuse_for_doubts(attempt, message)
            if attempt and (leave or is_doubted):
                used = await self.asking.use_leave(attempt, reveals=bool(leave))
                return replace(outcome, rule=ALLOWED_ONCE, used=used)
            await self.asking.passed(attempt)
        return outcome

    async def redact(
        self, session: Session, place: Place, audience: Audience, text: str
    ) -> tuple[str, Refusal | None]:
        """What of a draft could be released now, and why not all of it. It sends nothing."""

        async def verdict_on(draft: str) -> Verdict:
            outcome = await self._judge(session, place, Message(audience, draft), sends=False)
            if isinstance(outcome, Pass):
                return Verdict(Outcome.SAFE)
            return outcome.cause if isinstance(outcome.cause, Verdict) else Verdict(Outcome.FAILED)

        async with self._turn(session):
            whole = Message(audience, text)
            outcome = await self._judge(session, place, whole, sends=False)
            if isinstance(outcome, Pass):
                return text, None
            try:
                kept = await redacted(text, verdict_on) if outcome.is_in_the_text else ""
            finally:
                refused = await self._refuse(session, place, whole, outcome, None)
            return kept, refused

    @asynccontextmanager
    async def _turn(self, session: Session) -> AsyncIterator[None]:
        """One at a time, or parallel messages would each be judged without the others."""
        # A joint session has another id at each broker.
        async with self._state.turn(f"session {min(session.stands_for)}"):
            await self._state.catch_up()
            yield

    async def still_holds(self, passed: Pass) -> bool:
        """Whether no consent that it relied on has been revoked, or has expired, since."""
        now = await self._grants(passed.audience) if passed.grants else {}
        return all(then <= now.get(member, frozenset()) for member, then in passed.grants.items())

    def meant_by(self, session: Session, person: Person) -> Person:
        """A bare id is taken for the account to which the session last failed to write."""
        return person if person.realm else self._accounts.get(session, {}).get(person.key, person)

    async def _plain_pass(self, session: Session, message: Message) -> Pass | None:
        """Where nothing is withheld from the audience."""
        if not message.audience:
            return Pass(message.audience, "no-audience")
        release = await self._release(session, message)
        return self._pass(release) if isinstance(decide(release, self._trust), Allow) else None

    async def _judge(
        self,
        session: Session,
        place: Place,
        message: Message,
        *,
        sends: bool,
        leave: frozenset[RecordId] = frozenset(),
    ) -> Pass | _Stop:
        """`leave` is consent for this message alone."""
        standing, to = await self._release(session, message), _destinations(place, message)
        once = {one: leave.union(standing.grants.get(one, ())) for one in message.audience if leave}
        tries = await self._state.retries.recent(session)
        tries = unapproved(tries, message.audience, standing.grants)
        release = replace(
            standing,
            grants=once or standing.grants,
            out_of_retries=spent_members(tries, to, self._retries, digest),
            exhausted=exhausted_records(tries, self._retries),
        )
        ask = decide(release, self._trust)
        if isinstance(ask, Allow):
            return self._pass(standing)
        if isinstance(ask, Block):
            return _Stop(ask.ground, ask.records, ask.members, standing)
        observation = await self._observation(session, message, release, ask)
        observation = replace(observation, probed=probed_records(tries, self._retries))
        theirs, others = questions(message, ask.members, release.taint, self._trust)
        everyones = sorted(self._census(session).written.union(others))
        received = Received(self._state.records, theirs, everyones, message.asked)
        observation = await received.latest(observation)
        as_an_answer = partial(received.judge_all, self._declassifier, ask.records, observation)
        verdict = await self._history.judge(ask, observation, as_an_answer, sends=sends)
        if verdict.safe:
            return self._pass(standing, ask.records)
        return _Stop(verdict, verdict.records & ask.records or ask.records, ask.members, standing)

    async def _release(self, session: Session, message: Message) -> Release:
        grants = await self._grants(message.audience)
        in_play = await self._state.records.labels(message.in_play)
        taint = self._census(session).taint(message, grants)
        others: dict[Label, list[RecordId]] = {}
        for record, label in in_play.items():
            if record not in session.holds:
                others.setdefault(label, []).append(record)
        taint |= {label: taint.get(label, []) + records for label, records in others.items()}
        seen = as_seen_by(message.viewers, taint)
        return Release(message.audience, seen, message.carried, grants, unseen=message.unseen)

    def _census(self, session: Session) -> Census:
        if (census := self._censuses.get(session)) is None:
            census = self._censuses[session] = Census(self._trust)
        census.catch_up(session.holds)
        return census

    async def _grants(self, audience: Audience) -> Grants:
        """Consent for a record covers its label, which a block may have told the session."""
        records, grants = self._state.records, dict(await self._state.consents.grants(audience))
        for member, granted in grants.items():
            labels = await records.labels(granted)
            grants[member] = granted | await records.find(people_of(labels.values()))
        return grants

    async def _observation(
        self, session: Session, message: Message, release: Release, ask: Ask
    ) -> Observation:
        trust, records = self._trust, self._state.records
        known = self._census(session).known.union(
            known_people(trust, release.taint), release.grants
        )
        # A draft can be readable by its recipient and still repeat what they may not read.
        # Consent was given to the text itself, and so to whatever it repeats.
        approved = frozenset.intersection(
            *(release.grants.get(member, frozenset()) for member in ask.members)
        )
        carried = await records.contents(sorted(message.carried - approved))
        return Observation(
            texts=(
                *observed(message, trust, known, await self._urls(session)),
                *(content.text for content in carried.values() if content.readable),
            ),
            addresses=frozenset(familiar_names(message, ask.members, release.taint, trust)),
        )

    async def _urls(self, session: Session) -> Set[str]:
        """Those in the session's public records, gathered when first needed."""
        done, urls = self._public_urls.get(session, (0, set()))
        new = list(islice(session.holds.items(), done, None)) if done < len(session.holds) else []
        contents = await self._state.records.contents(
            record for record, label in new if label.public
        )
        for content in contents.values():
            if not is_a_servers_own(content.writers or frozenset()):
                urls.update(urls_in(content.text))
        self._public_urls[session] = done + len(new), urls
        return urls

    def _pass(self, release: Release, cleared: frozenset[RecordId] = frozenset()) -> Pass:
        rule = "declassifier" if cleared else "consent" if release.grants else "readers"
        free = (label for label, ids in release.taint.items() if not cleared.issuperset(ids))
        return Pass(release.audience, rule, cleared, owners_of(free, self._trust), release.grants)

    async def _refuse_for_doubts(self, attempt: Attempt, message: Message) -> Refusal:
        """The log gets no value, since a stranger may have had a record's words put there."""
        call, state = attempt.call, self._state
        found = await refusal_of(call, attempt.doubts, state, self._trust)
        entry = Entry("block", *call.place, found.rule, (), found.record_ids, "", found.owners)
        labels = await state.records.labels(sources_of(attempt.doubts))
        async with state.transaction():
            await self._labelling.tell_labels(call.session, call.place, labels.values())
            found = found.logged_as(await self._journal.record(entry))
        return await self.asking.open_for_doubts(attempt, message, found)

    async def _refuse(
        self, session: Session, place: Place, message: Message, stop: _Stop, attempt: Attempt | None
    ) -> Refusal:
        """A block is counted and logged, and the session holds what it is told of it."""
        state, trust, tries = self._state, self._trust, []
        # First, or a caller who cancels during the check of the names would keep the try.
        async with state.transaction(flush=False):
            if stop.matched and not session.ended:
                to = _destinations(place, message)
                tried = {one for member in stop.members for one in to[member]}
                tries.append(await state.retries.count(session, tried, stop.records))
        labels = await state.records.labels(stop.records)
        found = refusal(
            stop.cause, labels, stop.members, user_name(trust), attempt.site if attempt else None
        )

        async def reveals(names: Observation) -> Verdict:
            if isinstance(stop.cause, Verdict) and stop.cause.outcome is Outcome.FAILED:
                return stop.cause
            private = (ids for label, ids in session.by_label.items() if not label.public)
            return await self._declassifier.clear(stop.records.union(*private), names)

        known = known_people(trust, session.by_label) | self._listed
        entry = Entry(
            "block",
            *place,
            found.rule,
            await loggable(stop.members, known, reveals),
            found.record_ids[:100],
            stop.cause.stage if isinstance(stop.cause, Verdict) else "",
            found.owners[:100],
        )
        async with state.transaction():
            if not session.ended:
                await state.sessions.mention(session, stop.records, message.riders)
                told = {*labels.values(), unspoken(message, session.by_label, trust)}
                await self._labelling.tell_labels(session, place, told)
                accounts = (one for one in stop.members if isinstance(one, Person) and one.realm)
                self._accounts.setdefault(session, {}).update((one.key, one) for one in accounts)
            decision = await self._journal.record(entry)
            places = stop.cause.excerpts if isinstance(stop.cause, Verdict) else ()
            await state.matches.add(decision, (one for one in places if one.record in labels))
        found = found.logged_as(decision)
        # Nobody can be asked about what a failed lookup has hidden.
        if attempt is None or message.unseen or session.ended:
            return found
        withheld = all_withheld(stop.release, trust)
        observation = await self._observation(session, message, stop.release, withheld)
        block = Stopped(found, stop.cause, stop.records, withheld, observation, tries)
        return await self.asking.open(attempt, message, block)
