"""Tells whether a sandbox's processes have run, and which files they keep.

The kernel says that a file was opened, but not by whom. A sandbox that used no processor time
meanwhile cannot have done it.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from flowseal.sandbox.kernel import read_file

_CPUCLOCK_SCHED = 2


def can_be_told() -> bool:
    """Whether the kernel lists a process's children (CONFIG_PROC_CHILDREN)."""
    return os.path.exists("/proc/thread-self/children")


class Activity:
    """For the processes below a sandbox's PID 1, which keeps a timer and so is left out."""

    def __init__(self, init: int) -> None:
        self._init = init
        self._clocks: dict[int, int | None] = {}

    def has_run(self, *, surely: bool) -> bool:
        """Since this last said so. A thread's time is added when it stops or at the next tick, so
        `surely` also looks for one that is running now."""
        known = self._clocks
        if surely and (any(map(_is_running, known)) or not known.keys() >= _children(self._init)):
            return self._start_afresh()
        if known and all(_clock(pid) == then for pid, then in known.items()):
            return False
        return self._start_afresh()

    def kept_files(self) -> dict[str, bool]:
        """Those open or mapped, each with whether it can be written so. Raises PermissionError."""
        found: dict[str, bool] = {}
        for pid in self._clocks:
            with suppress(FileNotFoundError, ProcessLookupError):
                for path, can_write in (*_mapped(pid), *_open(pid)):
                    found[path] = found.get(path, False) or can_write
        return found

    def _start_afresh(self) -> bool:
        # A clock is read before the children are, so one born in between shows as time used.
        self._clocks, waiting = {}, _children(self._init)
        while waiting:
            pid = waiting.pop()
            self._clocks[pid] = _clock(pid)
            waiting |= _children(pid) - self._clocks.keys()
        return True


def _mapped(pid: int) -> Iterator[tuple[str, bool]]:
    for line in read_file(f"/proc/{pid}/maps").split(b"\n"):
        if (start := line.find(b" /")) > 0:
            path = os.fsdecode(line[start + 1 :].replace(b"\\012", b"\n"))
            yield path, line.split(b" ", 2)[1][1::2] == b"ws"


def _open(pid: int) -> Iterator[tuple[str, bool]]:
    for name in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            link = f"/proc/{pid}/fd/{name}"
            yield os.readlink(link), bool(os.lstat(link).st_mode & stat.S_IWUSR)


def _clock(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns(~pid << 3 | _CPUCLOCK_SCHED)
    except OSError:
        return None


def _of_threads(pid: int, name: str) -> list[bytes]:
    found = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                found.append(read_file(f"/proc/{pid}/task/{thread}/{name}"))
    return found


def _children(pid: int) -> set[int]:
    return {int(child) for listed in _of_threads(pid, "children") for child in listed.split()}


def _is_running(pid: int) -> bool:
    return any(line.rpartition(b") ")[2][:1] in b"RD" for line in _of_threads(pid, "stat"))
