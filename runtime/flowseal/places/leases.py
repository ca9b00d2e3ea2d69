"""Shows the broker that a client still lives, with no heartbeat and no clock.

A lease is a lock on one byte of the state folder. The kernel drops it when its process ends, in
whatever way, and keeps it through sleep and the broker's restarts.
"""

import fcntl
import os
import secrets
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid
_open: set["Lease"] = set()


class Lease:
    def __init__(self, folder: Path) -> None:
        self.number = 1 + secrets.randbits(62)
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        _open.add(self)
        try:
            _lock(self._descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, self.number)
        except OSError:
            self.end()
            raise

    def end(self) -> None:
        if self in _open:
            _open.remove(self)
            os.close(self._descriptor)


def is_held(folder: Path, number: int) -> bool:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return _lock(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, number) != fcntl.F_UNLCK
    finally:
        os.close(descriptor)


def _lock(descriptor: int, command: int, kind: int, number: int) -> int:
    answer = fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, number, 1, 0))
    return int(_FLOCK.unpack(answer)[0])


def _leave_to_parent() -> None:
    """A forked child shares the locks, and would keep a dead parent's token alive."""
    for lease in list(_open):
        lease.end()


os.register_at_fork(after_in_child=_leave_to_parent)
