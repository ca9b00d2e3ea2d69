"""Adds up a whole sandbox's memory from its own /proc, for hosts that give us no cgroup."""

import os
from contextlib import suppress

from flowseal.sandbox.kernel import read_file


class Meter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last: dict[str, bytes] = {}
        self.busy = True
        """Whether any process changed between the last two readings."""

    def exceeded(self) -> bool:
        statuses = _statuses()
        self.busy, self._last = statuses != self._last, statuses
        room = self._limit - _scratch() - _system_v()
        if not self.busy:
            return room < 0
        room -= _shared_mappings(list(statuses))
        room -= sum(_field(status, b"VmPTE") for status in statuses.values())
        if sum(_field(s, b"RssAnon") + _field(s, b"VmSwap") for s in statuses.values()) <= room:
            return False
        # That sum counts a page once for each process that shares it since a fork. The exact
        # figure is slow to read, so it only confirms.
        return sum(_proportional(folder) for folder in statuses) > room


def _statuses() -> dict[str, bytes]:
    found = {}
    for pid in os.listdir("/proc"):
        if pid.isdigit() and pid != "1":
            with suppress(FileNotFoundError, ProcessLookupError):
                folder = f"/proc/{pid}"
                status = read_file(f"{folder}/status")
                if b"\nRssAnon:" not in status:
                    # The first thread has exited, and any other still holds the memory.
                    others = [task for task in os.listdir(f"{folder}/task") if task != pid]
                    folder = f"{folder}/task/{others[0]}" if others else folder
                    status = read_file(f"{folder}/status")
                found[folder] = status
    return found


def _field(text: bytes, name: bytes) -> int:
    _, found, rest = text.partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0]) * 1024 if found else 0


def _proportional(folder: str) -> int:
    try:
        rollup = read_file(f"{folder}/smaps_rollup")
    except (FileNotFoundError, ProcessLookupError):
        return 0
    return _field(rollup, b"Pss_Anon") + _field(rollup, b"SwapPss")


def _shared_mappings(folders: list[str]) -> int:
    """Counted at full size: their pages stay allocated even when resident in no process."""
    sizes: dict[bytes, int] = {}
    for folder in folders:
        with suppress(FileNotFoundError, ProcessLookupError):
            for line in read_file(f"{folder}/maps").split(b"\n"):
                if line.endswith(b" (deleted)") and (b" /dev/zero" in line or b" /memfd:" in line):
                    span, _, offset, _, inode = line.split()[:5]
                    start, end = (int(address, 16) for address in span.split(b"-"))
                    sizes[inode] = max(sizes.get(inode, 0), int(offset, 16) + end - start)
    return sum(sizes.values())


def _scratch() -> int:
    disk = os.statvfs("/")
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize


def _system_v() -> int:
    try:
        segments = read_file("/proc/sysvipc/shm").splitlines()[1:]
    except FileNotFoundError:
        return 0
    return sum(int(size) for segment in segments for size in segment.split()[-2:])
