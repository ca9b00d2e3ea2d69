"""The one release procedure (flow rule 4), for calls, replies, the owner's page and redaction."""

import asyncio
from collections.abc import Set
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from flowseal.broker.calls.blocks import Refusal, names, owners_of
from flowseal.broker.calls.channels import Place
from flowseal.broker.calls.redaction import redacted
from flowseal.broker.calls.refusing import Refusing, Stop
from flowseal.broker.calls.sent_history import History
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import (
    Allow,
    Ask,
    Audience,
    Block,
    Grants,
    Host,
    Label,
    RecordId,
    Release,
    decide,
)
from flowseal.flow.audience import as_seen_by
from flowseal.flow.labels import people_of
from flowseal.flow.observation import (
    MAX_QUESTIONS,
    Message,
    familiar_names,
    known_people,
    observed,
    questions,
    urls_in,
)
from flowseal.flow.retries import spent_members, spent_records
from flowseal.policy.model import Policy
from flowseal.state.log import Entry
from flowseal.state.retries import digest
from flowseal.state.sessions import Session
from flowseal.state.tables import State

MAX_QUESTION_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class Pass:
    """Leave to send. `cleared` are the records that the declassifier found absent."""

    audience: Audience
    rule: str
    cleared: frozenset[RecordId] = frozenset()
    owners: tuple[str, ...] = ()  # of the records that the message was free to reveal
    grants: Grants = field(default_factory=dict)  # the consent that it was judged under

    def entry(self, place: Place) -> Entry:
        return Entry("allow", *place, self.rule, names(self.audience), owners=self.owners)


class Gate:
    def __init__(
        self, policy: Policy, state: State, declassifier: Declassifier, refusing: Refusing
    ) -> None:
        self._trust, self._retries = policy.trust, policy.declassifier.retries
        self._state, self._refusing = state, refusing
        self._history = History(state, declassifier, policy.trust)
        # One at a time, or parallel messages would each be judged as if the others were not sent.
        self._turns: WeakKeyDictionary[Session, asyncio.Lock] = WeakKeyDictionary()
        self._public_urls: WeakKeyDictionary[Session, tuple[int, set[str]]] = WeakKeyDictionary()

    async def release(
        self, session: Session, place: Place, message: Message, site: Host | None = None
    ) -> Pass | Refusal:
        """With a Pass, the message counts as sent. `site` is the host that a block suggests."""
        if not message.audience:
            return Pass(message.audience, "no-audience")
        if isinstance(decide(release := self._release(session, message), self._trust), Allow):
            return self._pass(release)
        async with self._turns.setdefault(session, asyncio.Lock()):
            outcome = await self._judge(session, message, sends=True)
            if isinstance(outcome, Pass):
                return outcome
            return self._refusing.refuse(session, place, message, outcome, site)

    async def redact(
        self, session: Session, place: Place, audience: Audience, text: str
    ) -> tuple[str, Refusal | None]:
        """What of a draft could be released now, and why not all of it. It sends nothing."""

        async def verdict_on(draft: str) -> Verdict:
            outcome = await self._judge(session, Message(audience, draft), sends=False)
            if isinstance(outcome, Pass):
                return Verdict(Outcome.SAFE)
            return outcome.cause if isinstance(outcome.cause, Verdict) else Verdict(Outcome.FAILED)

        async with self._turns.setdefault(session, asyncio.Lock()):
            outcome = await self._judge(session, whole := Message(audience, text), sends=False)
            if isinstance(outcome, Pass):
                return text, None
            try:
                kept = await redacted(text, verdict_on) if outcome.is_in_the_text else ""
            finally:
                refusal = self._refusing.refuse(session, place, whole, outcome, None)
            return kept, refusal

    def still_holds(self, passed: Pass) -> bool:
        """Whether no consent that it relied on has been revoked, or has expired, since."""
        now = self._grants(passed.audience) if passed.grants else {}
        return all(then <= now.get(member, frozenset()) for member, then in passed.grants.items())

    async def _judge(self, session: Session, message: Message, *, sends: bool) -> Pass | Stop:
        tries = self._state.retries.recent(session)
        release = replace(
            self._release(session, message),
            out_of_retries=spent_members(tries, message.audience, self._retries, digest),
            probed=spent_records(tries, self._retries),
        )
        ask = decide(release, self._trust)
        if isinstance(ask, Allow):
            return self._pass(release)
        if isinstance(ask, Block):
            return Stop(ask.ground, ask.records, ask.members)
        observation = self._observation(session, message, release, ask)
        verdict = await self._history.judge(ask, observation, sends=sends)
        if verdict.safe:
            return self._pass(release, ask.records)
        return Stop(verdict, verdict.records & ask.records or ask.records, ask.members)

    def _release(self, session: Session, message: Message) -> Release:
        taint: dict[Label, list[RecordId]] = dict(session.by_label)
        others: dict[Label, list[RecordId]] = {}
        for record in message.in_play - session.holds:
            others.setdefault(self._state.records.label(record), []).append(record)
        taint |= {label: taint.get(label, []) + records for label, records in others.items()}
        seen, grants = as_seen_by(message.viewers, taint), self._grants(message.audience)
        return Release(message.audience, seen, message.carried, grants, unseen=message.unseen)

    def _grants(self, audience: Audience) -> Grants:
        """Consent for a record covers its label, which a block may have told the session."""
        records = self._state.records

        def with_labels(granted: frozenset[RecordId]) -> frozenset[RecordId]:
            told = people_of(map(records.label, granted))
            return granted.union(filter(None, map(records.find, told)))

        return {to: with_labels(ids) for to, ids in self._state.consents.grants(audience).items()}

    def _observation(
        self, session: Session, message: Message, release: Release, ask: Ask
    ) -> Observation:
        trust, records = self._trust, self._state.records
        known = known_people(trust, release.taint).union(release.grants)
        # A draft can be readable by its recipient and still repeat what they may not read.
        # Consent was given to the text itself, and so to whatever it repeats.
        approved = frozenset.intersection(
            *(release.grants.get(member, frozenset()) for member in ask.members)
        )
        carried = records.contents(sorted(message.carried - approved))
        theirs, everyones = questions(message, ask.members, release.taint, trust)
        written = {
            record: replace(one, text=one.text[:MAX_QUESTION_CHARACTERS])
            for record, one in records.contents(sorted({*theirs, *everyones}))
            if one.readable and one.text
        }
        return Observation(
            texts=(
                *observed(message, trust, known, self._urls(session)),
                *(content.text for _, content in carried if content.readable),
            ),
            questions=(
                *((record, written[record].text) for record in theirs if record in written),
                # What was said in the conversation is no record, so it takes ids that none has.
                *enumerate(message.asked[-MAX_QUESTIONS:], -MAX_QUESTIONS),
            ),
            overheard=tuple(written.items()) if theirs != everyones else (),
            addresses=frozenset(familiar_names(message, ask.members, release.taint, trust)),
        )

    def _urls(self, session: Session) -> Set[str]:
        """Those in the session's public records, gathered when first needed."""
        records = self._state.records
        done, urls = self._public_urls.get(session, (0, set()))
        for _, content in records.contents(
            r for r in session.order[done:] if records.label(r).public
        ):
            urls.update(urls_in(content.text))
        self._public_urls[session] = len(session.order), urls
        return urls

    def _pass(self, release: Release, cleared: frozenset[RecordId] = frozenset()) -> Pass:
        rule = "declassifier" if cleared else "consent" if release.grants else "readers"
        free = (label for label, ids in release.taint.items() if not cleared.issuperset(ids))
        return Pass(release.audience, rule, cleared, owners_of(free, self._trust), release.grants)
