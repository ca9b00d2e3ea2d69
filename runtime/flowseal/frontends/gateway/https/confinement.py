"""What the front end gives up before it reads a byte from anybody who has not signed in."""

import os
import socket
import sys
from pathlib import Path

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import landlock, seccomp
from flowseal.sandbox.forkserver.seccomp import Condition, Refusal

_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")
_UNSEEN_BY_LANDLOCK = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
    "truncate",
)
_REFUSALS = (
    *seccomp.ALWAYS,
    *(Refusal(call, (), "it starts no program") for call in ("execve", "execveat")),
    *(Refusal(call, (), "it changes no file") for call in _UNSEEN_BY_LANDLOCK),
    Refusal("socket", (Condition(0, (socket.AF_UNIX,), among=False),), "it is given its port"),
    *(
        Refusal(
            call,
            (Condition(flags, (0,), among=False, mask=socket.MSG_FASTOPEN),),
            "it could aim an accepted connection elsewhere",
        )
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    ),
)


def confine(people_socket: Path) -> str:
    """For this thread and its heirs, so no other may exist. Gives what the kernel lacks for it."""
    kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    gaps, version = [], landlock.abi()
    if version >= landlock.OLDEST_ABI:
        code = filter(os.path.exists, (*sys.path, f"{sys.base_prefix}/lib", *_SYSTEM))
        rules = [(path, landlock.READ_FILE | landlock.READ_DIR) for path in code]
        rules += [(str(people_socket), landlock.RESOLVE_UNIX)] * (
            version >= landlock.UNIX_SOCKET_ABI
        )
        landlock.allow_only(rules, version, tcp=False)
    if version < landlock.UNIX_SOCKET_ABI:
        gaps.append(f"Landlock ABI {version} cannot keep it from the broker's other sockets")
    try:
        seccomp.install(seccomp.allow_list(kernel.MACHINE, _REFUSALS))
    except OSError:
        gaps.append("the kernel has no seccomp")
    return ", and ".join(gaps)
