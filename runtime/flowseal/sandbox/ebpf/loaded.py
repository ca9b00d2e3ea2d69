"""The broker's side: loads the programs, and passes on what they report."""

import asyncio
import mmap
import os
import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack

from flowseal.sandbox.ebpf.assembler import assemble
from flowseal.sandbox.ebpf.programs import EVENT, Act, Setting, programs
from flowseal.sandbox.forkserver import identity
from flowseal.sandbox.forkserver.cgroups import find_unified
from flowseal.sandbox.forkserver.ebpf import ENTRY, Programs, bpf
from flowseal.sandbox.forkserver.pacing import Pace, Refused
from flowseal.sandbox.kernel import StepFailed, step

_MAP_CREATE, _PROG_LOAD = 0, 5
_MAP_TYPE_HASH, _MAP_TYPE_RINGBUF = 1, 27
_F_NO_PREALLOC = 1
_SO_NETNS_COOKIE = 71
_MAX_SANDBOXES = 4096
_RING_BYTES = 1 << 16
_RECORD_HEADER, _RECORD_BUSY = 8, 1 << 31
_RECORD_BYTES = _RECORD_HEADER + EVENT.size
# The type, length, code and licence; no log, flags, name or device; then the attach type.
_LOAD_LAYOUT = "IIQQ44xI"

_ELSEWHERE = "outside the sandbox's own network, where the broker's relay is"
_REASONS = {
    Act.CREATE: f"the socket would be {_ELSEWHERE}",
    Act.CONNECT: f"the connection would go {_ELSEWHERE}",
    Act.SEND: f"the datagram would go {_ELSEWHERE}",
    Act.BIND: f"the tool would listen {_ELSEWHERE}",
    Act.TRANSMIT: f"a packet would go {_ELSEWHERE}",
}
_FIX = "no policy key allows a way round the relay; `network` lists the hosts reached through it"


class Loaded:
    """Raises StepFailed where the programs cannot be loaded."""

    def __init__(self) -> None:
        if not identity.is_host_root():
            raise StepFailed("cannot load eBPF programs as a user other than root")
        if find_unified() is None:
            raise StepFailed("cannot attach eBPF programs, since cgroup v2 is not mounted")
        self._listeners: dict[int, tuple[Pace, Callable[[Refused], None]]] = {}
        """By the sandbox's tag."""
        with ExitStack() as held, step("load the eBPF programs"):

            def keep(descriptor: int) -> int:
                held.callback(os.close, descriptor)
                return descriptor

            shape = (_MAP_TYPE_HASH, 8, ENTRY.size, _MAX_SANDBOXES, _F_NO_PREALLOC)
            sandboxes = keep(bpf(_MAP_CREATE, "5I", *shape))
            ring = keep(bpf(_MAP_CREATE, "4I", _MAP_TYPE_RINGBUF, 0, 0, _RING_BYTES))
            self.programs = Programs(sandboxes, [])
            for kind, hook, code in programs(Setting(sandboxes, ring, _own_cookie())):
                words = assemble(code)
                program = bpf(_PROG_LOAD, _LOAD_LAYOUT, kind, len(words) // 8, words, b"", hook)
                self.programs.hooks.append((hook, keep(program)))
            # A page with our position; then one with the kernel's, and the data, mapped twice
            # so that a record that wraps round reads as one piece.
            page = mmap.PAGESIZE
            self._ours = held.enter_context(mmap.mmap(ring, page))
            self._theirs = held.enter_context(
                mmap.mmap(ring, page + 2 * _RING_BYTES, prot=mmap.PROT_READ, offset=page)
            )
            loop = asyncio.get_running_loop()
            loop.add_reader(ring, self.drain)
            held.callback(loop.remove_reader, ring)
            self._held = held.pop_all()

    def drain(self) -> None:
        if self._ours.closed:
            return
        (position,), (end,) = (struct.unpack_from("Q", m) for m in (self._ours, self._theirs))
        while position < end:
            start = mmap.PAGESIZE + position % _RING_BYTES
            if struct.unpack_from("I", self._theirs, start)[0] & _RECORD_BUSY:
                return
            tag, act, family, port, address = EVENT.unpack_from(
                self._theirs, start + _RECORD_HEADER
            )
            position += _RECORD_BYTES
            # The kernel reads this at any moment, and struct would clear it before writing.
            with memoryview(self._ours) as page, page.cast("Q") as words:
                words[0] = position
            if tag in self._listeners:
                pace, tell = self._listeners[tag]
                refused = Refused("ebpf", _target(act, family, port, address), _REASONS[act], _FIX)
                if admitted := pace.admit(refused):
                    tell(admitted)

    def listen(self, tag: int, tell: Callable[[Refused], None]) -> None:
        self._listeners[tag] = Pace(), tell

    def dismiss(self, tag: int) -> None:
        """Passes on a sandbox's last reports."""
        self.drain()
        del self._listeners[tag]

    def close(self) -> None:
        self._held.close()


def _own_cookie() -> int:
    with socket.socket(socket.AF_UNIX) as any_socket:
        cookie = any_socket.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
    return int.from_bytes(cookie, "little")


def _target(act: int, family: int, port: bytes, address: bytes) -> str:
    if act == Act.CREATE:
        name = "AF_INET" if family == socket.AF_INET else "AF_INET6"
        return f"socket({name}, protocol {int.from_bytes(port, 'little')})"
    if family == socket.AF_INET:
        return f"{socket.inet_ntop(family, address[:4])}:{int.from_bytes(port[:2])}"
    return f"[{socket.inet_ntop(socket.AF_INET6, address)}]:{int.from_bytes(port[:2])}"
