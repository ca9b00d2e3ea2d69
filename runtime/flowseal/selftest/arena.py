"""The suite's own network, mount, IPC and UTS namespaces, in which every probe runs.

A control has no sandbox round it. Here it still finds no network but loopback, no resolver but a
decoy, and no mount table or IPC object of the host's. There is no PID namespace, because brokers
tell each other's cgroups apart by process id.
"""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import FlowsealError
from flowseal.sandbox import kernel

_NAMESPACES = kernel.CLONE_NEWNET | kernel.CLONE_NEWNS | kernel.CLONE_NEWIPC | kernel.CLONE_NEWUTS
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
# The C library could otherwise reach the host's resolver through a Unix socket.
_RESOLVER = {
    "resolv.conf": "nameserver 127.0.0.1\noptions timeout:2 attempts:1\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}
_NAME_CACHE = Path("/var/run/nscd")

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """A C library call's result, or its error."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def enter(folder: Path) -> Path:
    """Moves this process, which must have one thread. Gives the name to use for the folder."""
    try:
        _unshare()
        _mount("none", Path("/"), _MS_REC | _MS_PRIVATE)
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        _confine_lookups(folder)
        place = _outside_scratch(folder)
    except OSError as error:
        raise FlowsealError(
            f"The suite cannot make its own namespaces ({error.strerror}), so it ran nothing. "
            "`flowseal doctor` tests what this machine allows, and prints the fixes."
        ) from error
    # The new network namespace's own setting: who may ping. A user namespace maps only one group.
    for groups in (f"{os.getegid()} {os.getegid()}", f"0 {2**31 - 1}"):
        with suppress(OSError):
            kernel.write_file("/proc/sys/net/ipv4/ping_group_range", groups)
    return place


def _unshare() -> None:
    """An ordinary user keeps their ids, so the capabilities gained here end at each exec."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        kernel.call("unshare", _NAMESPACES)
    except PermissionError:
        kernel.call("unshare", _NAMESPACES | kernel.CLONE_NEWUSER)
        kernel.write_file("/proc/self/setgroups", "deny")
        kernel.write_file("/proc/self/uid_map", f"{uid} {uid} 1")
        kernel.write_file("/proc/self/gid_map", f"{gid} {gid} 1")


def _confine_lookups(folder: Path) -> None:
    for name, text in _RESOLVER.items():
        (folder / name).write_text(text)
        if Path("/etc", name).exists():
            _mount(folder / name, Path("/etc", name), _MS_BIND)
    if _NAME_CACHE.is_dir():
        (folder / "nscd").mkdir()
        _mount(folder / "nscd", _NAME_CACHE, _MS_BIND)


def _outside_scratch(folder: Path) -> Path:
    """Users' data seldom lies under /tmp, where a sandbox has its own files and rules."""
    for name in ("/mnt", "/srv", "/media", "/opt"):
        with suppress(OSError):
            if not os.listdir(name):
                _mount(folder, Path(name), _MS_BIND)
                return Path(name).resolve()
    return folder


def _mount(source: str | Path, target: Path, flags: int) -> None:
    checked(libc.mount(os.fsencode(source), bytes(target), None, ctypes.c_ulong(flags), None))
