"""Landlock: a second statement of what the mounts allow, and a bar on the host's Unix sockets."""

import os
import stat
import struct
from collections.abc import Iterable

from flowseal.sandbox.forkserver.mounts import DEVICES, PTYS, TTY
from flowseal.sandbox.forkserver.plan import SCRATCH, View
from flowseal.sandbox.kernel import call

EXECUTE = 1 << 0
WRITE_FILE = 1 << 1
READ_FILE = 1 << 2
READ_DIR = 1 << 3
MAKE_CHAR = 1 << 6
MAKE_BLOCK = 1 << 11
TRUNCATE = 1 << 14
IOCTL_DEV = 1 << 15
RESOLVE_UNIX = 1 << 16
SCOPE_ABSTRACT_UNIX_SOCKET = 1 << 0
SCOPE_SIGNAL = 1 << 1

OLDEST_ABI = 2
"""The first version forbids moving any file to another folder, which tools need."""
UNIX_SOCKET_ABI = 9
_TCP_ABI, _SCOPE_ABI = 4, 6
_BIND_AND_CONNECT_TCP = 0b11
_RIGHTS_SINCE_ABI = {OLDEST_ABI: 14, 3: 15, 5: 16, UNIX_SOCKET_ABI: 17}

_READ = EXECUTE | READ_FILE | READ_DIR
# A sandbox has RESOLVE_UNIX nowhere. It does not apply to sockets made inside the sandbox.
_WRITE = ~(MAKE_CHAR | MAKE_BLOCK | IOCTL_DEV | RESOLVE_UNIX)
_FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1


def abi() -> int:
    """The kernel's version of Landlock, or 0."""
    try:
        return call("landlock_create_ruleset", 0, 0, _CREATE_RULESET_VERSION)
    except OSError:
        return 0


def restrict(view: View, version: int, terminals: bool = False) -> None:
    writable = [mount.path for mount in view.mounts if mount.access == "write"]
    writable += filter(os.path.isdir, (*SCRATCH, *view.scratch))
    rules = [
        ("/", _READ),
        *((path, _FOR_FILES) for path in DEVICES),
        *((path, _WRITE) for path in writable),
    ]
    if terminals:
        given = (f"/proc/self/fd/{number}" for number in range(3) if os.isatty(number))
        rules += [(path, _FOR_FILES) for path in (TTY, PTYS, *given)]
    allow_only(rules, version)


def allow_only(rules: Iterable[tuple[str, int]], version: int, *, tcp: bool = True) -> None:
    """Each rule is a path, and the rights at and below it."""
    if version < OLDEST_ABI:
        raise OSError("this kernel has no Landlock, or only its first version")
    handled = (1 << max(n for since, n in _RIGHTS_SINCE_ABI.items() if since <= version)) - 1
    barred = 0 if tcp or version < _TCP_ABI else _BIND_AND_CONNECT_TCP
    scoped = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL if version >= _SCOPE_ABI else 0
    attributes = struct.pack("QQQ", handled, barred, scoped)
    ruleset = call("landlock_create_ruleset", attributes, len(attributes), 0)
    for path, rights in rules:
        place = os.open(path, os.O_PATH)
        if not stat.S_ISDIR(os.fstat(place).st_mode):
            rights &= _FOR_FILES | RESOLVE_UNIX
        rule = struct.pack("=Qi", rights & handled, place)
        call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule, 0)
        os.close(place)
    call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)
