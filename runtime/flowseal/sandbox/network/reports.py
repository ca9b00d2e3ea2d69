"""Keeps a flood of denials from one sandbox from taking over the log."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from flowseal.policy.routes import Denial

MAX_REPORTS = 50
MAX_REPEATS = 10
REPORT_SECONDS = 10

_OVERFLOW = Denial(
    "each further destination",
    f"over {MAX_REPORTS} were denied in {REPORT_SECONDS} seconds, and the rest are not reported",
    "see the earlier denials",
)


class PacedReports:
    """Passes denials on, within caps. Repeats of one denial cannot crowd out the others."""

    def __init__(
        self, on_denial: Callable[[Denial], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_denial = on_denial
        self._clock = clock
        self._period_ends = 0.0
        self._sent: Counter[Denial] = Counter()

    def __call__(self, denial: Denial) -> None:
        if (now := self._clock()) >= self._period_ends:
            self._period_ends = now + REPORT_SECONDS
            self._sent.clear()
        if self._sent[denial] == MAX_REPEATS or _OVERFLOW in self._sent:
            return
        if self._sent.total() == MAX_REPORTS:
            denial = _OVERFLOW
        self._sent[denial] += 1
        try:
            self._on_denial(denial)
        except Exception as error:
            # The tool is still owed its refusal when the log cannot be written.
            asyncio.get_running_loop().call_exception_handler(
                {"message": "a network denial could not be reported", "exception": error}
            )
