"""Who the tool is: the user who started the broker or, for root, a uid that nobody else has."""

import os
import signal

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver.plan import TOOL_ID, Owner

# Above the ranges that useradd, subuid and systemd hand out, and below 2**31.
_FIRST_SPARE_ID = 0x70000000
_ID_COUNT = 0xFFFFFFFF
_SECBIT_NO_SETUID_FIXUP = 0x4


def is_host_root() -> bool:
    """Root of a rootless container is an ordinary user, to whom /proc's files look foreign."""
    return os.geteuid() == 0 and os.stat("/proc/version").st_uid == 0


def spare_id(fork_server: int) -> int:
    return _FIRST_SPARE_ID + fork_server


def map_self(proc: int, uid: int, gid: int) -> None:
    """Fills the maps of the user namespace that this process has just entered."""
    kernel.write_file("self/setgroups", "deny", proc)
    kernel.write_file("self/uid_map", f"{TOOL_ID} {uid} 1", proc)
    kernel.write_file("self/gid_map", f"{TOOL_ID} {gid} 1", proc)


def leave_root(proc: int, spare: int) -> None:
    """Becomes the spare id, in a new user namespace."""
    # With its capabilities kept until then, limits on unprivileged namespaces do not apply.
    kernel.prctl(kernel.PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setresgid(spare, spare, spare)
    os.setresuid(spare, spare, spare)
    kernel.call("unshare", kernel.CLONE_NEWUSER)
    # The change of uid gave /proc/self to root, maps included.
    kernel.prctl(kernel.PR_SET_DUMPABLE, 1)
    map_self(proc, spare, spare)


def open_idmap(owner: Owner, spare: int) -> int:
    """A user namespace for idmapped mounts, in which the owner's files are the spare id's."""
    reader, writer = os.pipe()

    def hold() -> None:
        kernel.close_all_but(reader)
        os.read(reader, 1)

    try:
        holder = kernel.spawn(hold, kernel.CLONE_NEWUSER)
        try:
            kernel.write_file(f"/proc/{holder}/uid_map", _exchange(owner[0], spare))
            kernel.write_file(f"/proc/{holder}/gid_map", _exchange(owner[1], spare))
            return os.open(f"/proc/{holder}/ns/user", os.O_RDONLY)
        finally:
            os.kill(holder, signal.SIGKILL)
            os.waitpid(holder, 0)
    finally:
        os.close(reader)
        os.close(writer)


def _exchange(owner: int, spare: int) -> str:
    """Every other id maps to itself: a file with an unmapped id could not even be deleted."""
    low, high = sorted((owner, spare))
    unchanged = [(0, low), (low + 1, high - low - 1), (high + 1, _ID_COUNT - high - 1)]
    lines = {f"{owner} {spare} 1", f"{spare} {owner} 1"}
    lines.update(f"{first} {first} {count}" for first, count in unchanged if count > 0)
    return "\n".join(lines)
