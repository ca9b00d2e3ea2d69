"""Decides whether a call's audience may observe it (flow rules 3 to 5)."""

import asyncio
from collections.abc import Awaitable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from weakref import WeakKeyDictionary

from flowseal.broker.blocks import (
    Cause,
    Refusal,
    Unknown,
    loggable,
    names,
    owners_of,
    refusal,
    user_name,
)
from flowseal.broker.channels import Call, Place
from flowseal.broker.history import History
from flowseal.broker.journal import Journal
from flowseal.broker.lookups import Lookups
from flowseal.broker.narrowing import host_of
from flowseal.broker.observing import (
    MAX_QUESTIONS,
    PublicUrls,
    audience_of,
    before_of,
    known_people,
    observed,
    questions_of,
)
from flowseal.broker.redacting import redacted
from flowseal.broker.viewers import as_seen_from_its_place, shown
from flowseal.declassify.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.egress.custody import Permit
from flowseal.flow import (
    ANYONE,
    Allow,
    Ask,
    Audience,
    Block,
    Grants,
    Host,
    Label,
    Parties,
    Party,
    RecordId,
    Release,
    Taint,
    decide,
)
from flowseal.policy.model import Policy
from flowseal.policy.people import suspects
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State


@dataclass(frozen=True, slots=True)
class Pass:
    """Leave to dispatch. `cleared` are the records that the declassifier found absent."""

    audience: Audience
    rule: str
    cleared: frozenset[RecordId] = frozenset()
    owners: tuple[str, ...] = ()  # of the records that the call was free to reveal
    grants: Grants = field(default_factory=dict)  # the consent that it was judged under


class Gate:
    def __init__(
        self, policy: Policy, state: State, declassifier: Declassifier, journal: Journal
    ) -> None:
        self._policy, self._state = policy, state
        self._declassifier, self._journal = declassifier, journal
        self._public_urls = PublicUrls(state.records)
        self._asking: WeakKeyDictionary[Session, asyncio.Lock] = WeakKeyDictionary()
        self._history = History(state.sent, declassifier)

    async def check(
        self, call: Call, lookups: Lookups, sandbox_holds: Set[RecordId]
    ) -> Pass | Refusal:
        audience = audience_of(call, lookups, self._policy.trust)
        if not audience or not call.tells:
            return Pass(audience, "no-audience")
        if lookups.hides_what_is_carried(call):
            return self._refuse(call.session, call.place, Unknown.CARRIED, set(), audience)
        others = lookups.in_play(call) | sandbox_holds
        release = self._release(call.session, audience, others, lookups.carried(call))
        release = replace(release, taint=as_seen_from_its_place(call, lookups, release.taint))
        if isinstance(decide(release, self._policy.trust), Allow):
            return self._pass(release, "consent" if release.grants else "readers")
        # One at a time, or parallel calls would each be judged as if the others had not been made.
        async with self._asking.setdefault(call.session, asyncio.Lock()):
            return await self._ask(call, lookups, release)

    async def _ask(self, call: Call, lookups: Lookups, release: Release) -> Pass | Refusal:
        trust, state, session = self._policy.trust, self._state, call.session
        release = replace(release, grants=state.consents.grants(release.audience))
        ask = self._decide(session, release)
        if isinstance(ask, Allow):
            return self._pass(release, "consent")
        if isinstance(ask, Block):
            return self._refuse(
                session, call.place, ask.ground, ask.records, ask.members, host_of(call)
            )
        if lookups.failed and call.rule and call.rule.before:
            return self._refuse(session, call.place, Unknown.BEFORE, ask.records, ask.members)
        known = known_people(trust, release.taint).union(release.grants)
        # A draft can be readable by its recipient and still repeat what they may not read.
        # Consent was given to the text itself, and so to whatever it repeats.
        approved = frozenset.intersection(
            *(release.grants.get(m, frozenset()) for m in ask.members)
        )
        carried = state.records.contents(sorted(release.carried - approved))
        # On a server with no custodian, "anyone" is every web host rather than an unknown person.
        writers = ask.members if call.server.custodians else ask.members - {ANYONE}
        observation = Observation(
            texts=(
                *observed(shown(call), known, self._public_urls.of(session)),
                *observed(before_of(call, lookups), known, set()),
                *(content.text for _, content in carried if content.readable),
            ),
            questions=questions_of(writers, release.taint, trust, state.records),
            addresses=frozenset(map(str, trust.user | release.audience)),
        )
        if not (verdict := await self._history.judge(release, ask, observation)).safe:
            return self._refuse_for(session, call.place, verdict, ask, host_of(call))
        return self._pass(release, "declassifier", ask.records)

    async def check_reply(
        self, session: Session, audience: Audience, text: str, said: Sequence[str]
    ) -> Refusal | None:
        """For text that the agent gives an audience itself. `said` is what they told it."""
        place = session.name, "", "reply"
        async with self._asking.setdefault(session, asyncio.Lock()):
            while isinstance(passed := await self._ask_reply(session, audience, text, said), Pass):
                if self.still_holds(passed):
                    entry = Entry(
                        "allow", *place, passed.rule, names(audience), owners=passed.owners
                    )
                    with self._state.transaction():
                        self._journal.record(entry)
                    return None
        return passed

    async def _ask_reply(
        self, session: Session, audience: Audience, text: str, said: Sequence[str]
    ) -> Pass | Refusal:
        place = session.name, "", "reply"
        release = self._release(session, audience, set(), frozenset())
        ask = self._decide(session, release)
        if isinstance(ask, Allow):
            return self._pass(release, "consent" if release.grants else "readers")
        if isinstance(ask, Block):
            return self._refuse(session, place, ask.ground, ask.records, ask.members)
        written = questions_of(ask.members, release.taint, self._policy.trust, self._state.records)
        # What was said in the conversation is no record, so it takes ids that none has.
        questions = *written, *enumerate(said[-MAX_QUESTIONS:], -MAX_QUESTIONS)
        verdict = await self._history.judge(release, ask, Observation((text,), questions))
        if not verdict.safe:
            return self._refuse_for(session, place, verdict, ask)
        return self._pass(release, "declassifier", ask.records)

    async def may_show(self, session: Session, member: Party, texts: tuple[str, ...]) -> bool:
        """For the owner's page. The agent is not told the answer, so it uses up no retry."""
        members = frozenset({member})
        async with self._asking.setdefault(session, asyncio.Lock()):
            release = self._release(session, members, set(), frozenset())
            ask = self._decide(session, release)
            if not isinstance(ask, Ask):
                return isinstance(ask, Allow)
            return (await self._history.judge(release, ask, Observation(texts))).safe

    async def redact(self, session: Session, text: str, to: Party) -> tuple[str, Refusal | None]:
        """What of a draft could be sent now, and why not all of it. It releases nothing."""
        place = session.name, "", "declassify"
        async with self._asking.setdefault(session, asyncio.Lock()):
            release = self._release(session, frozenset({to}), set(), frozenset())
            ask = self._decide(session, release)
            if isinstance(ask, Allow):
                return text, None
            if isinstance(ask, Block):
                return "", self._refuse(session, place, ask.ground, ask.records, ask.members)
            records, trust = self._state.records, self._policy.trust
            questions = questions_of(ask.members, release.taint, trust, records)
            sent = self._state.sent.to(ask.members)

            def judge(draft: str) -> Awaitable[Verdict]:
                return self._declassifier.judge(ask.records, Observation((draft,), questions, sent))

            if (verdict := await judge(text)).safe:
                return text, None
            refused = self._refuse_for(session, place, verdict, ask)
            in_the_text = verdict.outcome is Outcome.MATCHED or (
                verdict.outcome is Outcome.UNREADABLE and not verdict.records
            )
            return await redacted(text, judge) if in_the_text else "", refused

    def _pass(
        self, release: Release, rule: str, cleared: frozenset[RecordId] = frozenset()
    ) -> Pass:
        free = (label for label, ids in release.taint.items() if not cleared.issuperset(ids))
        owners = owners_of(free, self._policy.trust)
        return Pass(release.audience, rule, cleared, owners, release.grants)

    def _release(
        self, session: Session, audience: Audience, others: Set[RecordId], carried: Set[RecordId]
    ) -> Release:
        grants = self._state.consents.grants(audience)
        return Release(audience, self._taint(session, others), frozenset(carried), grants)

    def _decide(self, session: Session, release: Release) -> Allow | Block | Ask:
        retries = self._policy.declassifier.retries
        spent = self._state.retries.used_up(session, release.audience, retries)
        return decide(replace(release, out_of_retries=spent), self._policy.trust)

    def still_holds(self, passed: Pass) -> bool:
        """Whether no consent that it relied on has been revoked, or has expired, since."""
        now = self._state.consents.grants(passed.audience) if passed.grants else {}
        return all(then <= now.get(member, frozenset()) for member, then in passed.grants.items())

    def is_among_ourselves(self, audience: Audience) -> bool:
        return all(map(self._policy.trust.reads_everything, audience))

    def permit(self, call: Call, passed: Pass) -> Permit:
        """What the tool may ask of its custodians while this call runs."""
        rule, audience = call.rule, passed.audience
        if rule is None:
            # Such a tool may well be a read, so it may write only to those whom the agent named.
            audience = suspects(call.told) if call.writes_to_custodian else frozenset()
        if call.writes_to_custodian:
            audience |= self._policy.trust.user  # who is the sender, and may be sent a copy
        requests = list(rule.requests) if rule else []
        return Permit(requests, audience, self._policy.trust.untrusted, call.writes_to_custodian)

    def _taint(self, session: Session, others: Set[RecordId]) -> Taint:
        taint: dict[Label, list[RecordId]] = dict(session.by_label)
        for record in others - session.holds:
            label = self._state.records.label(record)
            taint[label] = [*taint.get(label, ()), record]
        return taint

    def _refuse_for(
        self, session: Session, place: Place, verdict: Verdict, ask: Ask, host: Host | None = None
    ) -> Refusal:
        if verdict.outcome is Outcome.MATCHED and not session.ended:
            self._state.retries.count(session, ask.members)
        records = verdict.records & ask.records or ask.records
        return self._refuse(session, place, verdict, records, ask.members, host)

    def _refuse(
        self,
        session: Session,
        place: Place,
        cause: Cause,
        records: Set[RecordId],
        members: Parties,
        host: Host | None = None,
    ) -> Refusal:
        labels = {record: self._state.records.label(record) for record in records}
        found = refusal(cause, labels, members, user_name(self._policy.trust), host)
        stage = cause.stage if isinstance(cause, Verdict) else ""
        if not session.ended:
            self._state.sessions.mention(session, records)
        known = partial(known_people, self._policy.trust, session.by_label)
        entry = Entry(
            "block",
            *place,
            found.rule,
            names(loggable(member, known) for member in members),
            found.record_ids[:100],
            stage,
            found.owners[:100],
        )
        return found.logged_as(self._journal.record(entry))
