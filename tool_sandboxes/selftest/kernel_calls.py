"""System calls that the standard library lacks."""

import ctypes
import os
from contextlib import suppress

AT_FDCWD = -100
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000

# x86-64, then aarch64.
_NUMBERS = {
    "socket": (41, 198),
    "shmat": (30, 196),
    "clone": (56, 220),
    "ptrace": (101, 117),
    "prctl": (157, 167),
    "mount": (165, 40),
    "umount2": (166, 39),
    "mq_open": (240, 180),
    "mq_timedsend": (242, 182),
    "keyctl": (250, 219),
    "unshare": (272, 97),
    "perf_event_open": (298, 241),
    "open_by_handle_at": (304, 265),
    "process_vm_readv": (310, 270),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "pidfd_open": (434, 434),
    "clone3": (435, 435),
    "openat2": (437, 437),
    "pidfd_getfd": (438, 438),
    "mount_setattr": (442, 442),
}
_syscall = ctypes.PyDLL(None, use_errno=True).syscall
_syscall.restype = ctypes.c_long


def call(name: str | int, *arguments: object) -> int:
    arm = os.uname().machine == "aarch64"
    number = name if isinstance(name, int) else _NUMBERS[name][arm]
    result: int = _syscall(*map(_word, (number, *arguments)))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _word(argument: object) -> object:
    if isinstance(argument, str):
        return os.fsencode(argument)
    return ctypes.c_long(argument) if isinstance(argument, int) else argument


def seek_capabilities(namespaces: int = CLONE_NEWNS) -> None:
    """Tries for namespaces of this process's own: by right, else through a user namespace."""
    uid, gid = os.geteuid(), os.getegid()
    with suppress(OSError):
        call("unshare", namespaces)
        return
    with suppress(OSError):
        call("unshare", CLONE_NEWUSER | namespaces)
        maps = {"setgroups": "deny", "uid_map": f"0 {uid} 1", "gid_map": f"0 {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
