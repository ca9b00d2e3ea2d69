"""Sees which files of the writable folders are opened, changed and moved, by inotify."""

import asyncio
import errno
import logging
import os
import select
import stat
import time
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import inotify_simple
from inotify_simple import flags

from flowseal.flow.stores import Store, file_at, lies_in, names_in
from flowseal.places.paths import inode_at
from flowseal.sandbox import activity

MAX_FOLDERS = 20_000  # the user's other programs draw on the same allowance of watches

ALWAYS = 1 << 63
_CLOCK_REALTIME_COARSE = 5  # which file times come from
_NAMED = flags.CREATE | flags.MOVED_TO
_CHANGED = _NAMED | flags.MODIFY | flags.ATTRIB
_ROOT_GONE = flags.DELETE_SELF | flags.MOVE_SELF | flags.UNMOUNT
_SEEN = _CHANGED | _ROOT_GONE | flags.OPEN | flags.ACCESS | flags.CLOSE_WRITE | flags.MOVED_FROM

log = logging.getLogger("flowseal")


@dataclass(frozen=True, slots=True)
class Touch:
    """Somebody has read a store. If they began before `changed`, they may have changed it too."""

    path: str
    store: Store
    changed: int = 0
    reads: bool = True
    # A link's target, or an extended attribute, can be read with no event. So can a file with
    # several names, under another of them.
    hidden: bool = False
    inode: tuple[int, int] | None = None  # of a file with several names


@dataclass(frozen=True, slots=True)
class Move:
    """`new` is None if the file or folder went to a place that was not watched, or not yet."""

    old: str
    new: str | None
    is_folder: bool


def now() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


class Watcher:
    """`roots` are the folders in which nothing can happen unseen. The others are `blind`."""

    def __init__(self) -> None:
        self.roots: set[str] = set()
        self.blind: set[str] = set()
        self._gone: set[str] = set()  # those of them that were missing, or were moved
        self._inodes: dict[str, tuple[int, int] | None] = {}  # of the roots
        self.overflowed = False  # events were lost, so anything may have happened
        self._inotify: inotify_simple.INotify | None = None
        self._paths: dict[int, str] = {}
        self._events: deque[inotify_simple.Event] = deque()
        self._moves: dict[int, Move] = {}  # by the kernel's cookie

    def forget_events(self) -> None:
        self._events.clear()

    def add(self, folder: str) -> None:
        if not (self.root_of(folder) or folder in self.blind):
            self.roots = {folder, *(root for root in self.roots if not lies_in(root, folder))}
            self._inodes[folder] = inode_at(folder)
            deque(self._watch(folder), maxlen=0)

    def check_roots(self) -> None:
        """No event tells of a removal while the folder is in use, or of a move of one above it."""
        for root in [one for one in self.roots if inode_at(one) != self._inodes[one]]:
            self._gone.add(root)
            self._give_up(root, "it was replaced")

    def returned(self) -> set[str]:
        """The folders that are there again. They are neither watched nor blind until added."""
        found = set(filter(os.path.isdir, self._gone))
        self._gone -= found
        self.blind -= found
        return found

    async def wait(self) -> None:
        """Until there is something to take."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        with ExitStack() as afterwards:
            if self._inotify is not None:
                loop.add_reader(self._inotify, ready.set)
                afterwards.callback(loop.remove_reader, self._inotify)
            if not self._events:
                await ready.wait()

    @property
    def is_quiet(self) -> bool:
        return not (self._events or self._waiting())

    def root_of(self, path: str) -> str | None:
        return next((root for root in self.roots if lies_in(path, root)), None)

    def take(self) -> tuple[list[Touch], list[Move]]:
        self._read()
        self._moves = {}
        touches: list[Touch] = []
        for _ in range(len(self._events)):
            touches += self._touches(self._events.popleft())
        return touches, list(self._moves.values())

    def close(self) -> None:
        if self._inotify is not None:
            self._inotify.close()
            self._inotify = None

    def _waiting(self) -> bool:
        waiting = select.poll()
        if self._inotify is not None:
            waiting.register(self._inotify, select.POLLIN)
        return bool(waiting.poll(0))

    def _read(self) -> None:
        if self._inotify is not None:
            self._events += self._inotify.read(timeout=0)

    def _touches(self, event: inotify_simple.Event) -> Iterator[Touch]:
        watch, mask, cookie, name = event
        if mask & flags.Q_OVERFLOW:
            self.overflowed = True
            for root in list(self.roots):
                deque(self._watch(root), maxlen=0)
        if (folder := self._paths.get(watch)) is None:
            return
        path = os.path.join(folder, name) if name else folder
        if mask & flags.IGNORED:
            del self._paths[watch]
        elif mask & _ROOT_GONE:
            if path in self.roots or mask & flags.UNMOUNT:
                self._gone.update(self.roots & {path})
                self._give_up(path, "it was moved, removed or unmounted")
        elif mask & flags.MOVED_FROM:
            self._moves[cookie] = Move(path, None, bool(mask & flags.ISDIR))
        elif mask & _NAMED:
            if mask & flags.MOVED_TO and cookie in self._moves:
                self._moves[cookie] = replace(self._moves[cookie], new=path)
            yield Touch(folder, names_in(folder), ALWAYS, reads=False)
            yield from map(changed, self._watch(path) if mask & flags.ISDIR else (path,))
        elif mask & _CHANGED:
            yield changed(path)
        elif mask & flags.CLOSE_WRITE:
            yield perhaps_changed(path)
        elif not mask & flags.ISDIR:
            yield Touch(path, file_at(path))
        elif mask & flags.ACCESS:
            yield Touch(path, names_in(path))

    def _watch(self, top: str) -> Iterator[str]:
        """Gives every path from here down. Each folder is watched before it is listed."""
        waiting = [top]
        while waiting and self.root_of(top):
            yield (folder := waiting.pop())
            try:
                self._add(folder)
                with os.scandir(folder) as entries:
                    found = {e.path: e.is_dir(follow_symlinks=False) for e in entries}
            except OSError as error:
                self._gone.update(self.roots & {folder} if error.errno == errno.ENOENT else ())
                if folder in self.roots or not _is_out_of_reach(folder, error):
                    self._give_up(top, error.strerror or "")
                continue
            waiting += (path for path, is_folder in found.items() if is_folder)
            yield from (path for path, is_folder in found.items() if not is_folder)
            self._read()  # or our own listings would fill the kernel's queue

    def _add(self, folder: str) -> None:
        if not activity.can_be_told():
            raise OSError(0, "the kernel does not list a process's children")
        if len(self._paths) >= MAX_FOLDERS:
            raise OSError(0, f"there are over {MAX_FOLDERS:,} folders to watch")
        self._inotify = self._inotify or inotify_simple.INotify()
        watch = self._inotify.add_watch(folder, _SEEN | flags.ONLYDIR | flags.DONT_FOLLOW)
        self._paths[watch] = folder

    def _give_up(self, path: str, cause: str) -> None:
        if (root := self.root_of(path)) is None:
            return
        if os.path.isdir(root) and root not in self._gone:
            log.warning("%s holds records as a whole, and not file by file: %s", root, cause)
        self.roots.remove(root)
        self.blind.add(root)
        for watch in [watch for watch, folder in self._paths.items() if lies_in(folder, root)]:
            del self._paths[watch]
            with suppress(OSError):
                assert self._inotify is not None
                self._inotify.rm_watch(watch)


def _is_out_of_reach(folder: str, error: OSError) -> bool:
    """Whether it is gone, or is another user's that no tool can enter either."""
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return True
    with suppress(OSError):
        return os.lstat(folder).st_uid != os.geteuid() and not os.access(folder, os.X_OK)
    return False


def changed(path: str) -> Touch:
    try:
        status = os.lstat(path)
        marked = any(name.startswith("user.") for name in _attributes(path))
    except (FileNotFoundError, NotADirectoryError):
        return Touch(path, file_at(path), ALWAYS)
    except OSError:
        return Touch(path, file_at(path), ALWAYS, hidden=True)
    if stat.S_ISDIR(status.st_mode):
        return Touch(path, names_in(path), ALWAYS, hidden=marked)
    inode = (status.st_dev, status.st_ino) if status.st_nlink > 1 else None
    hidden = marked or inode is not None or not stat.S_ISREG(status.st_mode)
    return Touch(path, file_at(path), ALWAYS, hidden=hidden, inode=inode)


def perhaps_changed(path: str) -> Touch:
    """For a file that could be written through a mapping, which sends no event but sets its time.

    tmpfs may not set it, and has no device of its own to be told by.
    """
    with suppress(OSError):
        if os.major((status := os.lstat(path)).st_dev):
            return replace(changed(path), changed=changed_at(status))
    return changed(path)


def changed_since(roots: Iterable[str], moment: int, names: Container[str]) -> Iterator[Touch]:
    """For what was not seen. No program can set a file's change time, and a move renews it.

    A folder's move renews only its own, so the files with these names are given too.
    """
    waiting = list(roots)
    while waiting:
        with suppress(OSError):
            status = os.lstat(path := waiting.pop())
            if changed_at(status) >= moment or os.path.basename(path) in names:
                yield changed(path)
            if stat.S_ISDIR(status.st_mode):
                waiting += (os.path.join(path, name) for name in os.listdir(path))


def changed_at(status: os.stat_result) -> int:
    """The latest that it can have been: some file systems round down by up to two seconds."""
    return status.st_ctime_ns + (0 if status.st_ctime_ns % 10**9 else 2 * 10**9)


def _attributes(path: str) -> list[str]:
    try:
        return os.listxattr(path, follow_symlinks=False)
    except OSError:
        return []
