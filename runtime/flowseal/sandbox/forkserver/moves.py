"""Renames a file from one writable path into another, which the kernel does not: each is a mount.

It is done as `mv` does it, by a copy, in a process that has the tool's rights and no more. Nothing
here is a check: whatever a path is changed to meanwhile, the tool could have copied that itself.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver.plan import View
from flowseal.sandbox.forkserver.seccomp import PLAIN_RENAMES

_LONGEST_PATH = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Name(NamedTuple):
    folder: int
    name: bytes


class Move(NamedTuple):
    old: Name
    new: Name
    may_replace: bool


def are_needed(view: View) -> bool:
    return sum(mount.access == "write" for mount in view.mounts) > 1


def rename_of(number: int, arguments: Sequence[int]) -> str | None:
    """Which call it is, if it is a rename that the filter does not refuse."""
    found = (one for one in PLAIN_RENAMES if one.number(kernel.MACHINE) == number)
    return next((one.call for one in found if one.holds(arguments)), None)


def across_mounts(call: str, thread: int, given: Sequence[int], opened: ExitStack) -> Move | None:
    """None if the kernel can answer for itself."""
    at = kernel.AT_FDCWD
    places = [(at, given[0]), (at, given[1])] if call == "rename" else [given[:2], given[2:4]]
    with suppress(OSError), open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        names = []
        for start, address in places:
            path = os.pread(memory.fileno(), _LONGEST_PATH, address % (1 << 63)).partition(b"\0")[0]
            base = b"cwd" if (start - at) % (1 << 32) == 0 else b"fd/%d" % (start % (1 << 32))
            whole = os.path.join(b"/proc/%d/%s" % (thread, base), path.rstrip(b"/"))
            above, name = os.path.split(whole)
            opened.callback(os.close, folder := os.open(above, os.O_PATH | os.O_DIRECTORY))
            if name in (b"", b".", b"..") or os.fstatvfs(folder).f_flag & os.ST_RDONLY:
                return None
            names.append(Name(folder, name))
        if _mount_of(names[0].folder) != _mount_of(names[1].folder):
            return Move(names[0], names[1], call != "renameat2" or not given[4] % (1 << 32))
    return None


def carry_out(move: Move, confine: Callable[[], None]) -> int:
    """Gives the errno, or 0. At each moment the whole file is under one of the two folders."""
    old, new = move.old, move.new
    passing = b".flowseal-move-%s" % os.urandom(8).hex().encode()
    copy, aside = Name(new.folder, passing), Name(old.folder, passing)
    try:
        confine()
        with ExitStack() as undo:
            if not move.may_replace and _exists(new):
                return errno.EEXIST
            undo.callback(_remove, copy)
            _copy(old, copy)
            _rename(old, aside)  # which fails if it is protected
            undo.callback(_rename, aside, old)
            _rename(copy, new)
            undo.pop_all()
        _remove(aside)
    except (OSError, RecursionError, kernel.StepFailed) as error:
        return getattr(error, "errno", None) or errno.EXDEV
    return 0


def _mount_of(descriptor: int) -> bytes:
    return kernel.read_file(f"/proc/self/fdinfo/{descriptor}").partition(b"mnt_id:")[2].split()[0]


def _exists(one: Name) -> bool:
    with suppress(FileNotFoundError):
        return bool(os.lstat(one.name, dir_fd=one.folder))
    return False


def _rename(old: Name, new: Name) -> None:
    os.rename(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder)


def _copy(old: Name, new: Name) -> None:
    status = os.lstat(old.name, dir_fd=old.folder)
    with ExitStack() as opened:

        def open_one(one: Name, flags: int) -> int:
            opened.callback(os.close, file := os.open(one.name, flags, 0o600, dir_fd=one.folder))
            return file

        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(old.name, dir_fd=old.folder), new.name, dir_fd=new.folder)
            return
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(new.name, 0o700, dir_fd=new.folder)
            source, target = open_one(old, _FOLDER), open_one(new, _FOLDER)
            for name in map(os.fsencode, os.listdir(source)):
                _copy(Name(source, name), Name(target, name))
        elif stat.S_ISREG(status.st_mode):
            source = open_one(old, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            target = open_one(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            while os.sendfile(target, source, None, 1 << 30):
                pass
        else:
            raise OSError(errno.EXDEV, "a socket or a pipe cannot be copied")
        with suppress(OSError):  # not every file system has these
            for key in (one for one in os.listxattr(source) if one.startswith("user.")):
                os.setxattr(target, key, os.getxattr(source, key))
        with suppress(OSError):
            os.fchmod(target, status.st_mode & 0o777)  # never a set-id bit
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fsync(target)


def _remove(one: Name) -> None:
    with suppress(FileNotFoundError):
        try:
            os.unlink(one.name, dir_fd=one.folder)
        except IsADirectoryError:
            folder = os.open(one.name, _FOLDER, dir_fd=one.folder)
            with suppress(OSError):
                os.fchmod(folder, 0o700)
            for name in map(os.fsencode, os.listdir(folder)):
                _remove(Name(folder, name))
            os.close(folder)
            os.rmdir(one.name, dir_fd=one.folder)
