"""Keeps a flood of refusals in one sandbox from taking over the broker's loop or its log."""

import time
from typing import NamedTuple

PERIOD_SECONDS = 10
MAX_NOTICES = 50
MAX_ALIKE = 5


class Notice(NamedTuple):
    """A `spec.Refused` without its layer, in a form that the fork server can import."""

    target: str
    reason: str
    fix: str
    routine: bool = False


_OVERFLOW = Notice(
    "each further attempt",
    f"over {MAX_NOTICES} were refused in {PERIOD_SECONDS} seconds, and the rest are not reported",
    "see the earlier refusals",
)


class Pace:
    def __init__(self) -> None:
        self._routine: set[str] = set()
        self._sent: list[Notice] = []
        self._period_ends = 0.0

    def admit(self, notice: Notice) -> Notice | None:
        """What to report for this refusal, if anything. Repeats cannot crowd out the others."""
        if notice.routine:
            known = notice.target in self._routine
            self._routine.add(notice.target)
            return None if known else notice
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends, self._sent = now + PERIOD_SECONDS, []
        if len(self._sent) > MAX_NOTICES or self._sent.count(notice) == MAX_ALIKE:
            return None
        self._sent.append(notice if len(self._sent) < MAX_NOTICES else _OVERFLOW)
        return self._sent[-1]
