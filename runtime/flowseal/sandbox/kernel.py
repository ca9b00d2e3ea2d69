"""The system calls that the standard library lacks, under the kernel's own names.

Some are missing only from a Python built against an old C library, as conda's and uv's are.
"""

import ctypes
import os
import signal
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

MACHINE = os.uname().machine

CLONE_NEWNS = 0x20000
CLONE_NEWCGROUP = 0x2000000
CLONE_NEWUTS = 0x4000000
CLONE_NEWIPC = 0x8000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
CLONE_INTO_CGROUP = 0x200000000

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_CAPBSET_DROP = 24
PR_SET_SECUREBITS = 28
PR_SET_NO_NEW_PRIVS = 38

AT_FDCWD = -100
_MFD_CLOEXEC = 0x1
_RESOLVE_NO_SYMLINKS = 0x4
_LINUX_CAPABILITY_VERSION_3 = 0x20080522

# x86-64, then aarch64. Calls from 424 on have one number everywhere.
NUMBERS = {
    "bpf": (321, 280),
    "capset": (126, 91),
    "clone": (56, 220),
    "memfd_create": (319, 279),
    "pivot_root": (155, 41),
    "prctl": (157, 167),
    "seccomp": (317, 277),
    "timer_create": (222, 107),
    "timer_settime": (223, 110),
    "umount2": (166, 39),
    "unshare": (272, 97),
    "pidfd_send_signal": (424, 424),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "pidfd_open": (434, 434),
    "clone3": (435, 435),
    "close_range": (436, 436),
    "openat2": (437, 437),
    "mount_setattr": (442, 442),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}
MACHINES = ("x86_64", "aarch64")

# PyDLL keeps the interpreter's lock during a call, so a cloned child wakes up holding it.
_syscall = ctypes.PyDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


class StepFailed(Exception):
    """One step of setting up a sandbox failed. The text names the step and the cause."""


@contextmanager
def step(what: str) -> Iterator[None]:
    """Words a failure as "cannot `what`: cause"."""
    try:
        yield
    except OSError as error:
        raise StepFailed(f"cannot {what}: {error.strerror or error}") from error


def reason(error: BaseException) -> str:
    """A failure in words, short enough for one report."""
    return (str(error) if isinstance(error, StepFailed) else repr(error))[:4096]


def call(name: str, *arguments: int | bytes) -> int:
    number = NUMBERS[name][MACHINES.index(MACHINE)]
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    result: int = _syscall(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def prctl(option: int, value: int | bytes) -> None:
    call("prctl", option, value, 0, 0, 0)


def spawn(body: Callable[[], object], namespaces: int = 0, cgroup: int | None = None) -> int:
    """Forks into new namespaces, and returns the child. Sound only in a process with one thread.

    The child never returns into its parent's code. It exits with 0 after `body`, or 1 if it raises.
    """
    if cgroup is None:
        child = call("clone", namespaces | signal.SIGCHLD, 0, 0, 0, 0)
    else:
        # Moving into a version 2 cgroup afterwards would wait milliseconds for a lock.
        arguments = struct.pack("Q24xQ40xQ", namespaces | CLONE_INTO_CGROUP, signal.SIGCHLD, cgroup)
        child = call("clone3", arguments, len(arguments))
    if child == 0:
        try:
            body()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def memfd_create(name: str) -> int:
    return call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return call("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    call("pidfd_send_signal", pidfd, number, 0, 0)


def keep_capabilities(mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _LINUX_CAPABILITY_VERSION_3, 0))
    call("capset", ctypes.addressof(header), struct.pack("6I", mask, mask, 0, 0, 0, 0))


def open_exact(path: str, folder: int = AT_FDCWD) -> int:
    """An O_PATH descriptor of what is at `path`, with no symbolic link followed on the way."""
    how = struct.pack("QQQ", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call("openat2", folder, os.fsencode(path), how, len(how))


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write_file(path: str, text: str, folder: int | None = None) -> None:
    """Writes a kernel setting, which must arrive in one piece."""
    descriptor = os.open(path, os.O_WRONLY, dir_fd=folder)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def close_all_but(*kept: int) -> None:
    """Closes every descriptor above standard error, except these."""
    # os.closerange tries each number in turn where Python was built against an older C library.
    first = 3
    for descriptor in sorted(kept):
        if first < descriptor:
            call("close_range", first, descriptor - 1, 0)
        first = max(first, descriptor + 1)
    call("close_range", first, 0x7FFFFFFF, 0)
