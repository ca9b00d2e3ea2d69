"""What PID 1 checks while the tool runs, because the kernel will not hold it for us."""

import os
import time
from collections.abc import Iterable

from flowseal.places.paths import inode_at
from flowseal.sandbox.forkserver.memory import Meter

_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.1
# With very many protected paths, checks are spaced out to take at most this share of a core.
_PATH_CHECK_SHARE = 0.02
_NEVER = float("inf")


class Watch:
    def __init__(self, paths: Iterable[str], memory: int | None) -> None:
        self.mount_table = os.open("/proc/self/mountinfo", os.O_RDONLY)
        """Signals POLLPRI when replacing a file on the host removes the mount that guarded it."""
        self._files = {path: inode_at(path) for path in paths}
        self._meter = None if memory is None else Meter(memory)
        self._files_due = time.monotonic() + _IDLE_SECONDS if self._files else _NEVER
        self._meter_due = time.monotonic() + _BUSY_SECONDS if self._meter else _NEVER

    def milliseconds_to_wait(self) -> float | None:
        due = min(self._files_due, self._meter_due)
        return None if due == _NEVER else max(0.0, due - time.monotonic()) * 1000

    def reason_to_end(self, mounts_changed: bool) -> str | None:
        if mounts_changed:
            return "was stopped because a protected path was replaced on the host"
        if self._meter and time.monotonic() >= self._meter_due:
            if self._meter.exceeded():
                return "memory"
            pause = _BUSY_SECONDS if self._meter.busy else _IDLE_SECONDS
            self._meter_due = time.monotonic() + pause
        if time.monotonic() >= self._files_due:
            began = time.process_time()
            for path, identity in self._files.items():
                if inode_at(path) != identity:
                    return f"was stopped because the protected path {path} was created or replaced"
            pause = max(_IDLE_SECONDS, (time.process_time() - began) / _PATH_CHECK_SHARE)
            self._files_due = time.monotonic() + pause
        return None
