"""Compiles the allow-list, and the refusals that look at arguments, to a seccomp filter."""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver.syscalls import ALLOWED, OPAQUE

AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
RET_ALLOW = 0x7FFF0000
RET_USER_NOTIF = 0x7FC00000
RET_ERRNO = 0x00050000
RET_KILL_PROCESS = 0x80000000

_X32_SYSCALL_BIT = 0x40000000
_SET_MODE_FILTER, _FLAG_NEW_LISTENER, _FLAG_WAIT_KILLABLE_RECV = 1, 0x8, 0x20
_LOAD, _AND, _JEQ, _JGE, _RET = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _ARGUMENTS = 0, 4, 16

_Instruction = tuple[int, int, int, int]

ONLY_WITHOUT_FILTER = (
    'no policy key allows just this; seccomp = "off" under [sandbox] lifts the whole filter'
)


class Condition(NamedTuple):
    """Whether an argument, masked, is among the values. The kernel reads these as 32 bits."""

    argument: int
    values: tuple[int, ...]
    among: bool
    mask: int = 0xFFFFFFFF


class Refusal(NamedTuple):
    """Fails an allowed call when all the conditions hold."""

    call: str
    conditions: tuple[Condition, ...]
    reason: str
    detail: str = ""
    """Shown after the call's name. {0} to {5} are its arguments, and {family} names the first."""
    error: int = errno.EPERM
    fix: str = ONLY_WITHOUT_FILTER
    routine: bool = False

    def number(self, machine: str) -> int | None:
        return (ALLOWED.get(self.call) or OPAQUE[self.call])[kernel.MACHINES.index(machine)]

    def holds(self, arguments: Sequence[int]) -> bool:
        return all((arguments[c.argument] & c.mask in c.values) == c.among for c in self.conditions)


class Filter(NamedTuple):
    """One set of rules, compiled twice."""

    refusals: Sequence[Refusal]
    silent: bytes
    reporting: bytes
    """Hands each refused call to a listener, which gives it the error that `silent` would."""


def _is(argument: int, *values: int) -> Condition:
    return Condition(argument, values, among=True)


def _is_not(argument: int, *values: int) -> Condition:
    return Condition(argument, values, among=False)


def _has(argument: int, bits: int) -> Condition:
    return Condition(argument, (0,), among=False, mask=bits)


_SET_ID = stat.S_ISUID | stat.S_ISGID
_CREATES = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_RENAME_WHITEOUT = 4
_NETLINK_UEVENT = 15
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_PROTOCOLS = (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP, socket.IPPROTO_ICMP, socket.IPPROTO_ICMPV6)
_NAMESPACES = (
    kernel.CLONE_NEWNS
    | kernel.CLONE_NEWCGROUP
    | kernel.CLONE_NEWUTS
    | kernel.CLONE_NEWIPC
    | kernel.CLONE_NEWUSER
    | kernel.CLONE_NEWPID
    | kernel.CLONE_NEWNET
)

_NOT_AS_ROOT = "no policy key allows it under root, or without lifting the whole filter"
_NEWER_LANDLOCK = 'landlock = "auto" under [sandbox] allows it, on a kernel with Landlock ABI 9'
_NSCD_TYPE = socket.SOCK_STREAM | socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK


def _special(call: str, *conditions: Condition) -> Refusal:
    reason = "on the host, a set-id file or a device would carry the rights of the folder's owner"
    return Refusal(call, conditions, reason, "set-id file or device", fix=_NOT_AS_ROOT)


def _family(call: str, *allowed: int) -> Refusal:
    reason = "a tool has no use for this family of sockets, and some ignore network namespaces"
    return Refusal(call, (_is_not(0, *allowed),), reason, "{family}", errno.EAFNOSUPPORT)


def _protocol(*conditions: Condition) -> Refusal:
    reason = "a tool may use only TCP, UDP, ICMP and routing netlink"
    return Refusal("socket", conditions, reason, "{family}, protocol {2}", errno.EPROTONOSUPPORT)


def _unix(call: str, *conditions: Condition, routine: bool = False) -> Refusal:
    reason = "nothing else here would keep it from the host's Unix sockets"
    return Refusal(call, conditions, reason, "AF_UNIX", errno.EACCES, _NEWER_LANDLOCK, routine)


# Block devices share S_IFCHR's bit.
SPECIAL_FILES = (
    _special("chmod", _has(1, _SET_ID)),
    _special("fchmod", _has(1, _SET_ID)),
    _special("fchmodat", _has(2, _SET_ID)),
    _special("fchmodat2", _has(2, _SET_ID)),
    _special("creat", _has(1, _SET_ID)),
    _special("open", _has(1, _CREATES), _has(2, _SET_ID)),
    _special("openat", _has(2, _CREATES), _has(3, _SET_ID)),
    _special("mknod", _has(1, _SET_ID | stat.S_IFCHR)),
    _special("mknodat", _has(2, _SET_ID | stat.S_IFCHR)),
    _special("renameat2", _has(4, _RENAME_WHITEOUT)),
)
# Of two filters that both ask a listener, the newer wins. The kernel forbids a second listener
# only while the first is open.
_OWN_LISTENER = Refusal(
    "seccomp",
    (_has(1, _FLAG_NEW_LISTENER),),
    "a listener of the tool's own could approve refused calls",
    "SECCOMP_FILTER_FLAG_NEW_LISTENER",
    errno.EBUSY,
    _NOT_AS_ROOT,
)
ALWAYS = (
    *SPECIAL_FILES,
    _OWN_LISTENER,
    Refusal(
        "clone",
        (_has(0, _NAMESPACES),),
        "a new namespace could bring capabilities",
        "new namespace",
        fix="no policy key allows it",
    ),
    Refusal("ioctl", (_is(1, _TIOCSTI),), "it types into a terminal", "TIOCSTI"),
    Refusal("ioctl", (_is(1, _TIOCLINUX),), "it can type into a terminal", "TIOCLINUX"),
    # The C library lists addresses through routing netlink.
    _family("socket", socket.AF_UNIX, socket.AF_NETLINK, *_INTERNET),
    # Browsers ask udev for news of devices.
    _protocol(_is(0, socket.AF_NETLINK), _is(2, _NETLINK_UEVENT))._replace(routine=True),
    _protocol(_is(0, socket.AF_NETLINK), _is_not(2, 0)),
    _protocol(_is(0, *_INTERNET), _is_not(2, *_PROTOCOLS)),
    _family("socketpair", socket.AF_UNIX),
)
# Where Landlock cannot keep the host's sockets out of reach. A connected stream pair can reach
# nothing else, but either end of a datagram pair can send to any path.
UNIX_SOCKETS = (
    # The C library looks for nscd like this before it looks up a user or a host.
    _unix("socket", _is(0, socket.AF_UNIX), _is(1, _NSCD_TYPE), routine=True),
    _unix("socket", _is(0, socket.AF_UNIX)),
    _unix("socketpair", Condition(1, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), False, 0xF)),
)
# Callers fall back on /dev/shm.
MEMORY_FILES = (
    Refusal(
        "memfd_create",
        (),
        "only a cgroup can count a memory file that is mapped nowhere",
        error=errno.ENOSYS,
        fix="no policy key is needed: give the broker a cgroup, as `flowseal doctor` shows",
        routine=True,
    ),
)


# No refusals: a listener hears of these, and `moves.py` makes those that cross mounts.
PLAIN_RENAMES = tuple(
    Refusal(call, conditions, "")
    for call, conditions in (("rename", ()), ("renameat", ()), ("renameat2", (_is(4, 0, 1),)))
)


def allow_list(machine: str, refusals: Sequence[Refusal], heard: Sequence[Refusal] = ()) -> Filter:
    column, allowed = kernel.MACHINES.index(machine), list[_Instruction]()
    for first, last in _runs(n for row in ALLOWED.values() if (n := row[column]) is not None):
        allowed += [(_JGE, 2, 0, last + 1), (_JGE, 0, 1, first), (_RET, 0, 0, RET_ALLOW)]
    silent, reporting = (
        _compile([*_screen(machine, screened), *allowed, _deny(errno.ENOSYS)], refusals)
        for screened in (refusals, [*refusals, *heard])
    )
    return silent._replace(reporting=reporting.reporting)


def special_files_only(machine: str) -> Filter:
    """What remains with the allow-list off when root lends a folder: no set-id files."""
    reason = "it could make a set-id file unseen"
    opaque = [Refusal(name, (), reason, "", errno.ENOSYS, _NOT_AS_ROOT, True) for name in OPAQUE]
    refusals = [*SPECIAL_FILES, _OWN_LISTENER, *opaque]
    return _compile([*_screen(machine, refusals), (_RET, 0, 0, RET_ALLOW)], refusals)


def install(rules: Filter, reporting: bool = False) -> int | None:
    """Returns the listener, unless none was asked for or the kernel gives none."""
    # The second flag, from Linux 5.19, keeps a signal from interrupting a call that we hold.
    for extra in (_FLAG_WAIT_KILLABLE_RECV, 0) if reporting else ():
        # Under a container manager or WSL that has its own listener, there can be no other.
        with suppress(OSError):
            return _load(rules.reporting, _FLAG_NEW_LISTENER | extra)
    _load(rules.silent, 0)
    return None


def _load(program: bytes, flags: int) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return kernel.call("seccomp", _SET_MODE_FILTER, flags, header)


def _compile(program: list[_Instruction], refusals: Sequence[Refusal]) -> Filter:
    asking = (
        (_RET, 0, 0, RET_USER_NOTIF) if step[0] == _RET and step[3] & ~0xFFFF == RET_ERRNO else step
        for step in program
    )
    return Filter(refusals, _assemble(program), _assemble(asking))


def _deny(error: int) -> _Instruction:
    """The one verdict that every refused call of this ABI gets."""
    return (_RET, 0, 0, RET_ERRNO | error)


def _screen(machine: str, refusals: Sequence[Refusal]) -> list[_Instruction]:
    """Refuses foreign ABIs and the refusals, and leaves the call's number loaded."""
    program = [
        (_LOAD, 0, 0, _ARCH),
        (_JEQ, 1, 0, AUDIT_ARCH[machine]),
        (_RET, 0, 0, RET_KILL_PROCESS),
        (_LOAD, 0, 0, _NUMBER),
        (_JGE, 0, 1, _X32_SYSCALL_BIT),
        _deny(errno.ENOSYS),
    ]
    for refusal in refusals:
        if (number := refusal.number(machine)) is not None:
            body = [_deny(refusal.error)]
            for condition in reversed(refusal.conditions):
                body = _test(condition, otherwise_skip=len(body)) + body
            program += [(_JEQ, 0, len(body) + 1, number), *body, (_LOAD, 0, 0, _NUMBER)]
    return program


def _test(condition: Condition, otherwise_skip: int) -> list[_Instruction]:
    code = [(_LOAD, 0, 0, _ARGUMENTS + 8 * condition.argument), (_AND, 0, 0, condition.mask)]
    for left, value in reversed(list(enumerate(condition.values))):
        if condition.among:
            code.append((_JEQ, left, 0 if left else otherwise_skip, value))
        else:
            code.append((_JEQ, left + otherwise_skip, 0, value))
    return code


def _runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Consecutive numbers as ranges: loading a filter takes time in proportion to its length."""
    runs: list[tuple[int, int]] = []
    for number in sorted(numbers):
        first = runs.pop()[0] if runs and runs[-1][1] == number - 1 else number
        runs.append((first, number))
    return runs


def _assemble(program: Iterable[_Instruction]) -> bytes:
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
