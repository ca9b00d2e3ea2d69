"""Has the kernel kill this process when the broker's lease runs out.

That needs neither process to be running, so no pause can fall between a check and a write. Each
connection is then reset, which also drops what it has not yet sent.
"""

import ctypes
import functools
import signal
import struct
import time

from flowseal.sandbox import kernel

_SIGEV_SIGNAL = 0
_TIMER_ABSTIME = 1


def die_at(deadline: float) -> None:
    """By CLOCK_BOOTTIME, in the time namespace that is also the broker's. It replaces the last."""
    # A time of zero would stop the timer.
    when = struct.pack("16xqq", *divmod(max(int(deadline * 1e9), 1), 10**9))
    kernel.call("timer_settime", _timer(), _TIMER_ABSTIME, when, 0)


@functools.cache
def _timer() -> int:
    event, timer = struct.pack("8xii48x", signal.SIGKILL, _SIGEV_SIGNAL), ctypes.c_int()
    kernel.call("timer_create", time.CLOCK_BOOTTIME, event, ctypes.addressof(timer))
    return timer.value
