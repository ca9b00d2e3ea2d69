"""A session's labels by whom they name, so that a call tests only those that concern its audience.

A record whose label neither names the audience nor may be theirs is withheld as the user's own is.
"""

from collections.abc import Mapping
from itertools import filterfalse, islice

from flowseal.flow.aliases import plain_readings
from flowseal.flow.labels import USER_ALONE, Label, RecordId, Trust
from flowseal.flow.observation import Message, known_people, possible_writers
from flowseal.flow.parties import Party, enclosing
from flowseal.flow.release import Grants


class Census:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self.known = known_people(trust, ())
        self.written: set[RecordId] = set()  # by outsiders
        self._labels: dict[RecordId, Label] = {}
        self._records: dict[Label, list[RecordId]] = {}
        self._naming: dict[Party, list[Label]] = {}
        self._owned_by: dict[Party, list[Label]] = {}

    def catch_up(self, holds: Mapping[RecordId, Label]) -> None:
        """`holds` must only have grown at its end."""
        if len(holds) == len(self._labels):
            return
        new: list[Label] = []
        for record, label in islice(holds.items(), len(self._labels), None):
            self._labels[record] = label
            if label.owner and not self._trust.reads_everything(label.owner):
                self.written.add(record)
            if label not in self._records:
                new.append(label)
            self._records.setdefault(label, []).append(record)
        self.known |= known_people(self._trust, new)
        for label in new:
            for party in label.circle:
                self._naming.setdefault(party, []).append(label)
            for party in plain_readings(label.owner) if label.owner else ():
                self._owned_by.setdefault(party, []).append(label)

    def taint(self, message: Message, grants: Grants) -> dict[Label, list[RecordId]]:
        """With each record that all outsiders in the audience are strangers to under USER_ALONE."""
        if all(map(self._trust.reads_everything, message.audience)):
            return dict(self._records)
        names = {name for member in message.audience for name in enclosing(member)}
        near = {label for name in names | message.viewers for label in self._naming.get(name, ())}
        for writer in possible_writers(message, message.audience):
            near.update(self._owned_by.get(writer, ()))
        for granted in grants.values():
            near.update(self._labels[record] for record in granted if record in self._labels)
        taint = {label: self._records[label] for label in near - {USER_ALONE}}
        apart = set[RecordId]().union(*taint.values())
        rest = list(filterfalse(apart.__contains__, self._labels) if apart else self._labels)
        return taint | {USER_ALONE: rest} if rest else taint
