"""What outsiders have of each record, however long ago they got it, and what a call would add.

A trace names a place in a record, such as a row or some tokens, and holds none of its text. The
broker keeps the traces, so a call that touches no record leaves nothing, and pushes nothing out.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

Place = tuple[int, ...]  # counted from the record's start, so the same in every worker


@lru_cache(maxsize=1024)
def _read(spelled: str) -> dict[str, frozenset[Place]]:
    places = defaultdict(set)
    for trace in spelled.split():
        kind, *numbers = trace.split(":")
        places[kind].add(tuple(map(int, numbers)))
    return {kind: frozenset(found) for kind, found in places.items()}


class Traces:
    """For one check. Records are known by their slots."""

    def __init__(self, earlier: Mapping[int, str]) -> None:
        self._earlier = earlier
        self.new: defaultdict[int, set[str]] = defaultdict(set)

    @property
    def slots(self) -> Iterable[int]:
        return self._earlier.keys()

    def earlier(self, slot: int, kind: str) -> frozenset[Place]:
        return _read(self._earlier.get(slot, "")).get(kind, frozenset())

    def leave(self, slot: int, kind: str, places: Iterable[Place]) -> None:
        self.new[slot].update(":".join([kind, *map(str, place)]) for place in places)
