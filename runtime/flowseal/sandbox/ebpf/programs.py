"""The programs. Together they let an IP packet travel only on the sandbox's own loopback.

That is where the relay listens, and the only other listeners there are the tool's own. An address
cannot identify the relay, since every namespace has a 127.0.0.1. A namespace's cookie can: the
kernel never gives one out twice.

    socket creation    marks each socket OWN or FOREIGN; a FOREIGN one must be plain TCP or UDP
    connect, sendmsg   fail with EPERM unless the socket is OWN, and report the address
    bind               the same
    egress, ingress    drop a FOREIGN socket's packets, and any on an interface but loopback

The last row holds what no earlier hook sees, such as a socket that listens without binding.
"""

import socket
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from flowseal.sandbox.ebpf.assembler import (
    Code,
    Register,
    add,
    call,
    finish,
    jump,
    jump_if,
    load,
    load_map,
    load_wide,
    move,
    point_at_stack,
    shift_right,
    store,
)
from flowseal.sandbox.forkserver.ebpf import FOREIGN, OWN

R0, R1, R2, R3, R4, _, CONTEXT, SANDBOX, COOKIE, _, FRAME = Register

REPORTS_PER_SECOND = 100
"""For each sandbox, so that one cannot fill the ring that all share."""
EVENT = struct.Struct("QII4s4x16s")
"""The sandbox's tag, an `Act`, a family, a port (for CREATE, a protocol) and an address."""


class Act(IntEnum):
    CREATE, CONNECT, SEND, BIND, TRANSMIT = range(5)


class Program(NamedTuple):
    kind: int
    hook: int
    code: Code


class Setting(NamedTuple):
    """What is built into the programs: two maps, and the cookie of the broker's own namespace."""

    sandboxes: int
    ring: int
    host_cookie: int


_DENY, _ALLOW = 0, 1
_LOOPBACK_INDEX = 1

# From linux/bpf.h: program types, attach types, helpers, and offsets in each hook's context.
_CGROUP_SKB, _CGROUP_SOCK, _CGROUP_SOCK_ADDR = 8, 9, 18
_INGRESS, _EGRESS, _SOCK_CREATE = 0, 1, 2
_ADDRESS_HOOKS = {Act.BIND: (8, 9), Act.CONNECT: (10, 11), Act.SEND: (14, 15)}
_MAP_LOOKUP_ELEM, _KTIME_GET_NS, _SKB_LOAD_BYTES, _SKB_CGROUP_ID = 1, 5, 26, 79
_GET_CURRENT_CGROUP_ID, _SK_FULLSOCK, _GET_NETNS_COOKIE, _RINGBUF_OUTPUT = 80, 95, 122, 130
_SOCK_FAMILY, _SOCK_TYPE, _SOCK_PROTOCOL, _SOCK_MARK = 4, 8, 12, 16
_USER_IP4, _USER_IP6, _USER_PORT, _ADDRESS_SK = 4, 8, 24, 64
_SKB_PROTOCOL, _SKB_INGRESS_IFINDEX, _SKB_IFINDEX, _SKB_SK = 16, 36, 40, 168
_ETH_P_IPV6 = 0x86DD

# Offsets in a sandbox's entry, and on the stack, which holds one EVENT and one key.
_ENTRY_COOKIE, _ENTRY_TAG, _ENTRY_SECOND, _ENTRY_REPORTS = 0, 8, 16, 24
_TAG, _ACT, _FAMILY, _PORT, _ADDRESS, _KEY = -40, -32, -28, -24, -16, -48


def programs(setting: Setting) -> Iterator[Program]:
    yield Program(_CGROUP_SOCK, _SOCK_CREATE, _on_create(setting))
    for act, hooks in _ADDRESS_HOOKS.items():
        for family, hook in zip((socket.AF_INET, socket.AF_INET6), hooks, strict=True):
            yield Program(_CGROUP_SOCK_ADDR, hook, _on_address(setting, act, family))
    yield Program(_CGROUP_SKB, _EGRESS, _on_egress(setting))
    yield Program(_CGROUP_SKB, _INGRESS, [*_screen(_SKB_INGRESS_IFINDEX), *finish(_DENY)])


def _on_create(setting: Setting) -> Code:
    return [
        move(CONTEXT, R1),
        call(_GET_NETNS_COOKIE),
        move(COOKIE, R0),
        call(_GET_CURRENT_CGROUP_ID),
        *_find_sandbox(setting),
        # The first socket is made by the sandbox's PID 1, before any code of the tool's runs.
        # Its namespace becomes the sandbox's own, unless it is the broker's.
        load(R1, SANDBOX, _ENTRY_COOKIE, 8),
        jump_if(R1, "!=", 0, "claimed"),
        *load_wide(R2, setting.host_cookie),
        jump_if(COOKIE, "==", R2, "foreign"),
        store(SANDBOX, _ENTRY_COOKIE, COOKIE, 8),
        move(R1, COOKIE),
        "claimed",
        jump_if(R1, "!=", COOKIE, "foreign"),
        *_mark(OWN),
        *finish(_ALLOW),
        "foreign",
        # TCP and UDP are refused later, when there is an address to report.
        *_mark(FOREIGN),
        load(R1, CONTEXT, _SOCK_TYPE, 4),
        jump_if(R1, "==", socket.SOCK_RAW, "unusual"),
        load(R1, CONTEXT, _SOCK_PROTOCOL, 4),
        jump_if(R1, "==", socket.IPPROTO_TCP, "plain"),
        jump_if(R1, "!=", socket.IPPROTO_UDP, "unusual"),
        "plain",
        *finish(_ALLOW),
        "unusual",
        *_begin_event(Act.CREATE),
        *_copy(_SOCK_FAMILY, _FAMILY),
        *_copy(_SOCK_PROTOCOL, _PORT),
        *_report_and_deny(setting),
    ]


def _on_address(setting: Setting, act: Act, family: int) -> Code:
    first, length = (_USER_IP4, 4) if family == socket.AF_INET else (_USER_IP6, 16)
    return [
        # This goes by the socket, not the caller: the broker binds the relay's sockets.
        move(CONTEXT, R1),
        load(R1, CONTEXT, _ADDRESS_SK, 8),
        load(R1, R1, _SOCK_MARK, 4),
        jump_if(R1, "!=", OWN, "foreign"),
        *finish(_ALLOW),
        "foreign",
        call(_GET_CURRENT_CGROUP_ID),
        *_find_sandbox(setting),
        *_begin_event(act),
        store(FRAME, _FAMILY, family, 4),
        *_copy(_USER_PORT, _PORT),
        *(step for word in range(0, length, 4) for step in _copy(first + word, _ADDRESS + word)),
        *_report_and_deny(setting),
    ]


def _on_egress(setting: Setting) -> Code:
    return [
        *_screen(_SKB_IFINDEX),
        # A packet may be sent from a timer, when the current process is somebody else.
        move(R1, CONTEXT),
        call(_SKB_CGROUP_ID),
        *_find_sandbox(setting),
        *_begin_event(Act.TRANSMIT),
        # These offsets suit a header without options. They shape the report, not the verdict.
        load(R1, CONTEXT, _SKB_PROTOCOL, 4),
        jump_if(R1, "==", socket.htons(_ETH_P_IPV6), "IPv6"),
        store(FRAME, _FAMILY, socket.AF_INET, 4),
        *_copy_from_packet(16, _ADDRESS, 4),
        *_copy_from_packet(22, _PORT, 2),
        jump("described"),
        "IPv6",
        store(FRAME, _FAMILY, socket.AF_INET6, 4),
        *_copy_from_packet(24, _ADDRESS, 16),
        *_copy_from_packet(42, _PORT, 2),
        "described",
        *_report_and_deny(setting),
    ]


def _screen(interface: int) -> Code:
    """Lets a packet pass, or runs on. The kernel's own sockets, which send resets, have no mark."""
    return [
        move(CONTEXT, R1),
        load(R1, CONTEXT, interface, 4),
        jump_if(R1, "!=", _LOOPBACK_INDEX, "stray"),
        load(R1, CONTEXT, _SKB_SK, 8),
        jump_if(R1, "==", 0, "stray"),
        call(_SK_FULLSOCK),
        jump_if(R0, "==", 0, "stray"),
        load(R1, R0, _SOCK_MARK, 4),
        jump_if(R1, "==", FOREIGN, "stray"),
        *finish(_ALLOW),
        "stray",
    ]


def _find_sandbox(setting: Setting) -> Code:
    """Points SANDBOX at the entry for the cgroup in R0. A cgroup without one is denied."""
    return [
        store(FRAME, _KEY, R0, 8),
        *load_map(R1, setting.sandboxes),
        *point_at_stack(R2, _KEY),
        call(_MAP_LOOKUP_ELEM),
        jump_if(R0, "==", 0, "deny"),
        move(SANDBOX, R0),
    ]


def _mark(mark: int) -> Code:
    """Changing a mark takes a capability, which no tool has."""
    return [move(R1, mark), store(CONTEXT, _SOCK_MARK, R1, 4)]


def _begin_event(act: Act) -> Code:
    return [
        *(store(FRAME, offset, 0, 8) for offset in range(_ACT, 0, 8)),
        load(R1, SANDBOX, _ENTRY_TAG, 8),
        store(FRAME, _TAG, R1, 8),
        store(FRAME, _ACT, act, 4),
    ]


def _copy(field: int, place: int) -> Code:
    return [load(R1, CONTEXT, field, 4), store(FRAME, place, R1, 4)]


def _copy_from_packet(offset: int, place: int, length: int) -> Code:
    arguments = [move(R1, CONTEXT), move(R2, offset), *point_at_stack(R3, place), move(R4, length)]
    return [*arguments, call(_SKB_LOAD_BYTES)]


def _report_and_deny(setting: Setting) -> Code:
    return [
        call(_KTIME_GET_NS),
        shift_right(R0, 30),  # 2**30 ns is about a second
        load(R1, SANDBOX, _ENTRY_SECOND, 8),
        jump_if(R0, "==", R1, "count"),
        store(SANDBOX, _ENTRY_SECOND, R0, 8),
        store(SANDBOX, _ENTRY_REPORTS, 0, 8),
        "count",
        load(R1, SANDBOX, _ENTRY_REPORTS, 8),
        jump_if(R1, ">=", REPORTS_PER_SECOND, "deny"),
        add(R1, 1),
        store(SANDBOX, _ENTRY_REPORTS, R1, 8),
        *load_map(R1, setting.ring),
        *point_at_stack(R2, _TAG),
        move(R3, EVENT.size),
        move(R4, 0),
        call(_RINGBUF_OUTPUT),
        "deny",
        *finish(_DENY),
    ]
