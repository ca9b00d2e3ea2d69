"""How much the gateway holds at once, for one person and for all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from flowseal.frontends.gateway.http.admission import Rejected


class Room:
    """For the event loop's thread alone."""

    def __init__(self, what: str, each: int, total: int) -> None:
        self._what, self._each, self._total = what, each, total
        self._held: Counter[str] = Counter()
        self.used = 0

    def refusal(self, person: str, amount: int = 1) -> Rejected | None:
        if self.used + amount > self._total:
            return Rejected(503, f"The gateway has room for {self._total} {self._what}. Try again.")
        if self._held[person] + amount > self._each:
            return Rejected(429, f"You may have {self._each} {self._what}. Wait for some to end.")
        return None

    def take(self, person: str, amount: int = 1, *, anyway: bool = False) -> None:
        if amount and not anyway and (refusal := self.refusal(person, amount)):
            raise refusal
        self._held[person] += amount
        self.used += amount

    def give(self, person: str, amount: int = 1) -> None:
        self._held[person] -= amount
        self.used -= amount
        if not self._held[person]:
            del self._held[person]

    @contextmanager
    def holding(self, person: str, amount: int = 1, *, anyway: bool = False) -> Iterator[None]:
        self.take(person, amount, anyway=anyway)
        try:
            yield
        finally:
            self.give(person, amount)


@dataclass(frozen=True, slots=True)
class Rooms:
    in_flight: Room  # MCP requests, each of which may have a thread
    listeners: Room  # streams of news, which last, and so must not use the room of calls
    mebibytes: Room  # of requests until they are answered, and of responses until they are sent
