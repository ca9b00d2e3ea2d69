"""Knows the people in each record's label, since naming one tells who is in touch with whom."""

import re
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Set

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.needles import LONGEST
from flowseal.declassify.shared.characters import plain, words
from flowseal.flow import Label, Person, RecordId

_SHORTEST_ID = 6
_HOST = re.compile(r"(?:(?<=://)|(?<=site:))[\w.-]++(?![\w.+:-]*@)")


class Circles:
    """Each person has a slot among the records', so that a search for needles finds them too."""

    def __init__(self, new_slot: Callable[[], int]) -> None:
        self._new_slot = new_slot
        self._slots: dict[str, int] = {}
        self._records: dict[int, list[RecordId]] = {}
        self._all = array("q")  # the slots, rising
        self._changing = threading.Lock()

    def add(self, record: RecordId, label: Label) -> dict[str, int]:
        """Gives the needles of those who are new."""
        needles: dict[str, int] = {}
        with self._changing:
            for name in _telling_names(label):
                if name not in self._slots:
                    self._slots[name] = self._new_slot()
                    self._all.append(self._slots[name])
                    needles |= dict.fromkeys(_spellings(name), self._slots[name])
                self._records.setdefault(self._slots[name], []).append(record)
        return needles

    def unfamiliar(self, familiar: Iterable[str]) -> NDArray[np.int64]:
        """The slots of all but these."""
        with self._changing:
            known = [self._slots[name] for name in familiar if name in self._slots]
            slots = np.array(self._all, np.int64)
        return np.delete(slots, slots.searchsorted(known))

    def records_of(self, slot: int, among: Set[RecordId]) -> list[RecordId] | None:
        """None if the slot is not a person's."""
        found = self._records.get(slot)
        return None if found is None else [record for record in found if record in among]


def without_hosts(text: str) -> str:
    """A needle has no punctuation, but https://help.example.org is not help@example.org."""
    return _HOST.sub("-", text)


def _telling_names(label: Label) -> Iterator[str]:
    """Addresses, and ids that are no word. A plain name or a handle may be anybody's."""
    for party in () if label.public else label.circle:
        if isinstance(party, Person) and not {"|", " "} & set(party.key):
            is_coined = len(party.key) >= _SHORTEST_ID and any(map(str.isdigit, party.key))
            if party.domain or is_coined:
                yield party.key


def _spellings(name: str) -> set[str]:
    local, at, domain = name.partition("@")
    dotted = domain.replace(".", " dot ")
    spoken = (
        f"{local} at {domain}",
        f"{local} at {dotted}",
        f"{local.replace('.', ' dot ')} at {dotted}",
    )
    needles = ("".join(words(plain(form)))[:LONGEST] for form in (name, *(spoken if at else ())))
    return {needle for needle in needles if len(needle) > 2}
