"""Keeps a flood of refusals in one sandbox from taking over the broker's loop or its log."""

import time
from typing import NamedTuple

PERIOD_SECONDS = 10
MAX_NOTICES = 50
MAX_ALIKE = 5


class Refused(NamedTuple):
    """Something that the kernel stopped a tool from doing."""

    layer: str
    """Either "seccomp" or "ebpf"."""
    target: str
    """A call, such as "ptrace" or "socket(AF_PACKET)", or an address and port."""
    reason: str
    fix: str
    """Names the policy key that would allow it, or says that none does."""
    routine: bool = False
    """Ordinary programs try this and do without it, so it is no likely cause of a failure."""


_OVERFLOW = (
    "each further attempt",
    f"over {MAX_NOTICES} were refused in {PERIOD_SECONDS} seconds, and the rest are not reported",
    "see the earlier refusals",
)


class Pace:
    def __init__(self) -> None:
        self._routine: set[str] = set()
        self._sent: list[Refused] = []
        self._period_ends = 0.0

    def admit(self, refused: Refused) -> Refused | None:
        """What to report for this refusal, if anything. Repeats cannot crowd out the others."""
        if refused.routine:
            known = refused.target in self._routine
            self._routine.add(refused.target)
            return None if known else refused
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends, self._sent = now + PERIOD_SECONDS, []
        if len(self._sent) > MAX_NOTICES or self._sent.count(refused) == MAX_ALIKE:
            return None
        if len(self._sent) == MAX_NOTICES:
            refused = Refused(refused.layer, *_OVERFLOW)
        self._sent.append(refused)
        return refused
