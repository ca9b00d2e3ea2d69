"""Turns Ctrl-C into an exit at the next safe point, so that clearing up is never cut short.

An exception raised by a signal handler can land inside the clearing up, or be swallowed by a fork
hook or a finaliser. So the handler only takes note. A second signal ends the process at once.
"""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_noted: list[int] = []


@contextmanager
def deferred() -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {n: handler for n in numbers if (handler := signal.getsignal(n)) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, _note)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        # This also replaces the error of a child that the same Ctrl-C ended.
        exit_if_interrupted()


def exit_if_interrupted() -> None:
    if _noted:
        sys.exit(128 + _noted.pop())


def _note(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    _noted.append(number)
