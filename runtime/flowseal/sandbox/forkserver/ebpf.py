"""Puts one sandbox under the programs that the broker has loaded.

The programs are attached to the sandbox's cgroup itself and not through links, so they hold for
as long as it has a process, whoever dies first. Removing the cgroup removes them.
"""

import ctypes
import os
import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from flowseal.sandbox import kernel

OWN, FOREIGN = 0x666C01, 0x666C02
"""The mark that a socket gets, by whether it was made in the sandbox's own network namespace."""
ENTRY = struct.Struct("QQQQ")
"""A sandbox's entry: its namespace's cookie, its tag, a second, and the reports in that second."""

_MAP_UPDATE_ELEM, _MAP_DELETE_ELEM, _PROG_ATTACH = 2, 3, 8
_F_ALLOW_MULTI = 2


def bpf(command: int, layout: str, *fields: int | bytes) -> int:
    """Calls bpf(2). Each bytes field is passed as a pointer to a copy."""
    buffers = {
        i: ctypes.create_string_buffer(f) for i, f in enumerate(fields) if isinstance(f, bytes)
    }
    words = [ctypes.addressof(buffers[i]) if i in buffers else f for i, f in enumerate(fields)]
    attributes = ctypes.create_string_buffer(struct.pack(layout, *words))
    return kernel.call("bpf", command, ctypes.addressof(attributes), struct.calcsize(layout))


class Programs(NamedTuple):
    """Descriptors, which the fork server inherits."""

    sandboxes: int
    """The map from a cgroup's id to its `ENTRY`."""
    hooks: list[tuple[int, int]]
    """Each attach type, with its program."""

    @property
    def descriptors(self) -> list[int]:
        return [self.sandboxes, *(program for _, program in self.hooks)]

    def attach(self, cgroup: int, tag: int) -> None:
        entry = ENTRY.pack(0, tag, 0, 0)
        bpf(_MAP_UPDATE_ELEM, "IQQQ", self.sandboxes, _key(cgroup), entry, 0)
        for hook, program in self.hooks:
            bpf(_PROG_ATTACH, "IIII", cgroup, program, hook, _F_ALLOW_MULTI)

    def forget(self, folder: str) -> None:
        with suppress(OSError):
            bpf(_MAP_DELETE_ELEM, "IQ", self.sandboxes, _key(folder))


def _key(cgroup: int | str) -> bytes:
    return struct.pack("Q", os.stat(cgroup).st_ino)


def claim_namespace() -> None:
    """Makes the cgroup's first socket, which tells the programs which namespace is its own."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as first:
        # Before Linux 5.15, using net_cls or net_prio stops cgroup programs without a word.
        if first.getsockopt(socket.SOL_SOCKET, socket.SO_MARK) != OWN:
            raise OSError("the kernel did not run them")
