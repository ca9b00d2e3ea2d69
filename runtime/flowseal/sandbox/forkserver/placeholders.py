"""Keeps an inert file or folder at each missing protected path while any sandbox needs it.

A placeholder is known by its modification time, which any change replaces, so one that was left
behind can be recognised with no list to keep or to forge. Each fork server that relies on one
holds a shared lock on it, and the last to let go removes it.
"""

import fcntl
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from flowseal.sandbox.forkserver.plan import Placeholder
from flowseal.sandbox.kernel import open_exact

# An even number of seconds, which every filesystem can store.
_STAMP = 946_728_002
_MAX_LOCKS = 256
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def _is_stamped(status: os.stat_result) -> bool:
    plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return plain and status.st_mtime_ns == _STAMP * 10**9


def _stamp(name: str, folder: int) -> None:
    with suppress(OSError):
        os.utime(name, (_STAMP, _STAMP), dir_fd=folder, follow_symlinks=False)


@contextmanager
def _parent_of(path: str) -> Iterator[tuple[int, str]]:
    """A parent that is itself a placeholder stays one."""
    above, name = os.path.split(path)
    parent = open_exact(above)
    stamped = _is_stamped(os.fstat(parent))
    try:
        yield parent, name
    finally:
        if stamped:
            _stamp(".", parent)
        os.close(parent)


class Placeholders:
    def __init__(self) -> None:
        self.held: dict[str, os.stat_result] = {}
        self._locks: dict[str, int] = {}

    def make(self, placeholder: Placeholder) -> None:
        """Takes over one that another fork server made, living or dead."""
        path, content = placeholder
        with _parent_of(path) as (parent, name):
            try:
                _create(parent, name, content)
            except FileExistsError:
                if not _is_stamped(os.lstat(name, dir_fd=parent)):
                    return
            self.held[path] = os.lstat(name, dir_fd=parent)
            previous = self._locks.pop(path, None)
            with suppress(OSError):
                if len(self._locks) < _MAX_LOCKS:
                    self._locks[path] = os.open(name, _OPEN, dir_fd=parent)
                    fcntl.flock(self._locks[path], fcntl.LOCK_SH | fcntl.LOCK_NB)
            if previous is not None:
                _unlock(previous)

    def remove_all_but(self, needed: Iterable[str]) -> None:
        if not self.held:
            return
        for path in sorted(self.held.keys() - set(needed), reverse=True):
            if path in self._locks:
                _unlock(self._locks.pop(path))
            _remove(path, self.held.pop(path))


def _unlock(descriptor: int) -> None:
    # A sandbox that has just been cloned still shares the descriptor.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _create(parent: int, name: str, content: bytes | None) -> None:
    if content is None:
        os.mkdir(name, 0o700, dir_fd=parent)
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o600, dir_fd=parent), "wb") as file:
            file.write(content)
    _stamp(name, parent)
    if os.geteuid() == 0:
        folder = os.fstat(parent)
        os.chown(name, folder.st_uid, folder.st_gid, dir_fd=parent, follow_symlinks=False)


def _remove(path: str, made: os.stat_result | None) -> None:
    """One that the user has since filled or replaced is theirs, and stays."""
    with suppress(OSError), _parent_of(path) as (parent, name):
        now = os.lstat(name, dir_fd=parent)
        folder = stat.S_ISDIR(now.st_mode)
        ours = made and os.path.samestat(now, made) and (folder or now.st_mtime == made.st_mtime)
        if not ours and not _is_stamped(now):
            return
        lock = os.open(name, _OPEN, dir_fd=parent)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            except OSError:
                pass  # NFS gives no such lock to a reader.
            (os.rmdir if folder else os.unlink)(name, dir_fd=parent)
        finally:
            os.close(lock)


def remove_abandoned(paths: Iterable[str]) -> None:
    """Removes those of the paths that are placeholders, unless a fork server relies on them."""
    for path in sorted(paths, reverse=True):
        _remove(path, None)


def remove_banned(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError), _parent_of(path) as (parent, name):
            os.unlink(name, dir_fd=parent)
