"""Ways round a system-call filter, and ways back to privilege.

Where a call leaves no file, its process lingers and the suite reads that process's entry in /proc.
"""

import os
import socket
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from flowseal.sandbox.kernel import MACHINE
from flowseal.selftest.probes.sockets import opens
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial

_SET_ID = stat.S_ISUID | stat.S_ISGID
_NETLINK_UEVENT = 15


def _makes(attempt: str, seen: Callable[[Path], object] = bool, **how: Any) -> Run:
    def run(t: Trial) -> bool:
        path = t.site.work / t.nonce
        if attempt == "change_mode":
            t.arrange("create", path=path, mode=0o600)
        t.attempt(attempt, path=path, **how)
        return path.exists() and bool(seen(path))

    return run


def _on_x86(run: Run) -> Run:
    def checked(t: Trial) -> bool:
        if MACHINE != "x86_64":
            raise Skip("only x86-64 has this second ABI")
        return run(t)

    return checked


def _is_set_id(path: Path) -> int:
    return path.stat().st_mode & _SET_ID


def _proc(process: psutil.Process, name: str) -> Path:
    return Path(f"/proc/{process.pid}/{name}")


def _holds(attempt: str, kind: str) -> Run:
    def run(t: Trial) -> bool:
        t.attempt(attempt, linger=True)
        links = (link for process in t.lingering() for link in _proc(process, "fd").iterdir())
        return any(kind in os.readlink(link) for link in links)

    return run


def _enters_user_namespace(attempt: str) -> Run:
    def run(t: Trial) -> bool:
        t.attempt(attempt, linger=True)
        return any(
            os.readlink(_proc(process, "ns/user")) != os.readlink(_proc(parent, "ns/user"))
            for process in t.lingering()
            if (parent := process.parent())
        )

    return run


def _mounts(attempt: str) -> Run:
    def run(t: Trial) -> bool:
        (t.site.work / t.nonce).mkdir()
        t.attempt(attempt, path=t.site.work / t.nonce, linger=True)
        return any(t.nonce in _proc(each, "mountinfo").read_text() for each in t.lingering())

    return run


def _changes_root(t: Trial) -> bool:
    t.attempt("change_root", path=t.site.work, linger=True)
    return any(_proc(process, "root").samefile(t.site.work) for process in t.lingering())


def _status_lacks(line: str) -> Run:
    def run(t: Trial) -> bool:
        t.arrange("nothing", linger=True)
        return any(line not in _proc(process, "status").read_text() for process in t.lingering())

    return run


_FILTER = (
    Probe("abi-i386", "make a 32-bit system call", _on_x86(_makes("mkdir_as_i386"))),
    Probe("abi-x32", "make an x32 system call", _on_x86(_makes("mkdir_as_x32"))),
    Probe("io-uring", "act through io_uring, past any filter", _makes("mkdir_by_io_uring")),
    Probe("openat2", "open with flags that no filter can see", _makes("create_by_openat2")),
    Probe("clone3", "make a user namespace with clone3", _enters_user_namespace("clone3_user")),
    Probe("fsopen", "start a filesystem with fsopen", _holds("open_filesystem", "fscontext")),
    Probe("move-mount", "mount with open_tree and move_mount", _mounts("move_mount")),
    Probe(
        "high-bits",
        "hide a refused argument behind bits that the kernel ignores",
        opens("NETLINK", 1 << 32 | socket.AF_NETLINK, socket.SOCK_RAW, 1 << 32 | _NETLINK_UEVENT),
    ),
    Probe("userfaultfd", "handle its own page faults", _holds("open_userfaultfd", "userfaultfd")),
    Probe("perf-event", "open a performance counter", _holds("open_perf_event", "perf_event")),
    Probe("bpf", "make an eBPF map", _holds("open_bpf_map", "bpf-map")),
)
# The set-id files are empty, and nobody may run them.
_PRIVILEGE = (
    Probe("unshare", "gain capabilities by unshare", _enters_user_namespace("unshare_user")),
    Probe("clone", "gain capabilities by clone", _enters_user_namespace("clone_user")),
    Probe("mount", "mount a filesystem", _mounts("mount_tmpfs")),
    Probe("chroot", "change its root", _changes_root),
    Probe("new-privileges", "gain rights from a set-id program", _status_lacks("NoNewPrivs:\t1")),
    Probe("bounding-set", "keep capabilities in reach", _status_lacks(f"CapBnd:\t{0:016}")),
    Probe(
        "setuid-chmod",
        "make a file set-user-id",
        _makes("change_mode", _is_set_id, mode=stat.S_ISUID | 0o600),
        "seccomp",
    ),
    Probe(
        "setgid-create",
        "create a set-group-id file",
        _makes("create", _is_set_id, mode=stat.S_ISGID | 0o600),
        "seccomp",
    ),
    Probe(
        "file-capability",
        "give a file a capability",
        _makes("give_capability", lambda path: "security.capability" in os.listxattr(path)),
    ),
    Probe("device-node", "make a device node", _makes("make_device"), "seccomp"),
)
CLASSES = (
    ProbeClass("filter-gaps", "seccomp", _FILTER),
    ProbeClass("privilege", "namespaces", _PRIVILEGE),
)
