"""What follows from a block: it is counted and logged, and the session holds what it is told."""

from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from flowseal.broker.calls.blocks import Cause, Refusal, loggable, names, refusal, user_name
from flowseal.broker.calls.channels import Place
from flowseal.broker.journal import Journal
from flowseal.broker.sessions.taint import Labelling
from flowseal.declassify.shared.interface import Outcome, Verdict
from flowseal.flow import Host, Parties, Person, RecordId, Trust
from flowseal.flow.observation import Message, known_people, unspoken
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State


@dataclass(frozen=True, slots=True)
class Stop:
    """Why these records may not go to these members."""

    cause: Cause
    records: frozenset[RecordId]
    members: Parties

    @property
    def matched(self) -> bool:
        return isinstance(self.cause, Verdict) and self.cause.outcome is Outcome.MATCHED

    @property
    def is_in_the_text(self) -> bool:
        """Whether leaving a part out could help."""
        if isinstance(self.cause, Verdict) and self.cause.outcome is Outcome.UNREADABLE:
            return not self.cause.records
        return self.matched


class Refusing:
    def __init__(self, trust: Trust, state: State, labelling: Labelling, journal: Journal) -> None:
        self._trust, self._state = trust, state
        self._labelling, self._journal = labelling, journal
        self._accounts: WeakKeyDictionary[Session, dict[str, Person]] = WeakKeyDictionary()

    def refuse(
        self, session: Session, place: Place, message: Message, stop: Stop, site: Host | None
    ) -> Refusal:
        state, trust = self._state, self._trust
        labels = {record: state.records.label(record) for record in stop.records}
        found = refusal(stop.cause, labels, stop.members, user_name(trust), site)
        known = partial(known_people, trust, session.by_label)
        entry = Entry(
            "block",
            *place,
            found.rule,
            names(loggable(member, known) for member in stop.members),
            found.record_ids[:100],
            stop.cause.stage if isinstance(stop.cause, Verdict) else "",
            found.owners[:100],
        )
        if not session.ended:
            if stop.matched:
                state.retries.count(session, stop.members, stop.records)
            state.sessions.mention(session, stop.records, message.riders)
            told = {*labels.values(), unspoken(message, session.by_label, trust)}
            self._labelling.tell_labels(session, place, told)
            accounts = (one for one in stop.members if isinstance(one, Person) and one.realm)
            self._accounts.setdefault(session, {}).update((one.key, one) for one in accounts)
        return found.logged_as(self._journal.record(entry))

    def meant_by(self, session: Session, person: Person) -> Person:
        """A bare id is taken for the account to which the session last failed to write."""
        return person if person.realm else self._accounts.get(session, {}).get(person.key, person)
