"""Takes sole possession of the state folder."""

import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder


class Claimed(FlowsealError):
    """A broker has the folder."""


@contextmanager
def claim(folder: StateFolder, *, briefly: bool = False) -> Iterator[Callable[[], None]]:
    """Makes the folder private and locks it. The kernel drops the lock if the broker dies.

    Gives a function that writes our process id there, for when the state has been found usable.
    Whoever comes while it is held `briefly` waits, and is not refused.
    """
    make_private(folder.path)
    lock = os.open(folder.lock, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # another kind of lock, for the turn to try
        if not _take(lock):
            holder = os.pread(lock, 32, 0).decode(errors="replace").strip() or "unknown"
            raise Claimed(
                f"A broker (process {holder}) already serves {folder.path}. "
                "End it with `flowseal stop`, or choose another --state folder."
            )
        if not briefly:
            fcntl.lockf(lock, fcntl.LOCK_UN)
        yield lambda: os.ftruncate(lock, os.pwrite(lock, b"%d\n" % os.getpid(), 0))
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    # `is_claimed` holds the lock for an instant, and that must not pass for a broker.
    for _ in range(10):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
        else:
            return True
    return False


def make_private(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"{path} cannot be the state folder: {error.strerror}. Choose another with --state."
        ) from error
    status = path.stat()
    if status.st_uid != os.geteuid():
        raise UsageError(
            f"The state folder {path} belongs to uid {status.st_uid}, who could read it and act as "
            "the operator. Run flowseal as that user, or choose another --state folder."
        )
    if status.st_mode & stat.S_ISVTX or Path.home().resolve().is_relative_to(path):
        raise UsageError(
            f"{path} has other uses, and the state folder is closed to everyone else. "
            f"Give it a folder of its own, such as --state {path / 'flowseal'}."
        )
    path.chmod(0o700)
