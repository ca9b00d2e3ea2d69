"""PID 1's end of the seccomp filter: fails each refused call, and tells the broker first.

The one answer given to a call that the filter has refused is an error. With no listener, the kernel
answers ENOSYS. Only a plain rename goes on, which is known by its registers, and is allowed anyway.
A flood costs the sandbox's own PID 1 its time, and the broker hears only what `Pace` admits.
"""

import errno
import fcntl
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import moves, seccomp
from flowseal.sandbox.forkserver.channel import report
from flowseal.sandbox.forkserver.pacing import Pace, Refused
from flowseal.sandbox.forkserver.unlisted import NOTABLE, ROUTINE

_NOTIF_RECV, _NOTIF_SEND, _NOTIF_SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SYNC_WAKE_UP = _CONTINUE = 1
_REQUEST, _RESPONSE = struct.Struct("QI4xI12x6Q"), struct.Struct("QqiI")

_PATIENCE_SECONDS = 1.0
# Well within the channel's buffer, so that a stalled broker never blocks PID 1.
_MAX_UNHEARD = 64

_COLUMN = kernel.MACHINES.index(kernel.MACHINE) if kernel.MACHINE in kernel.MACHINES else 0
_UNLISTED = {numbers[_COLUMN]: name for name, numbers in (ROUTINE | NOTABLE).items()}
_FAMILIES = {family.value: family.name for family in socket.AddressFamily}


def explain(
    refusals: Sequence[seccomp.Refusal], number: int, arguments: Sequence[int]
) -> tuple[int, Refused]:
    """The error that the filter stands for, and how to word it."""
    for refusal in refusals:
        if refusal.number(kernel.MACHINE) == number and refusal.holds(arguments):
            words = [argument & 0xFFFFFFFF for argument in arguments]
            family = _FAMILIES.get(words[0], f"family {words[0]}")
            detail = refusal.detail.format(*words, family=family)
            target = f"{refusal.call}({detail})" if detail else refusal.call
            refused = Refused("seccomp", target, refusal.reason, refusal.fix, refusal.routine)
            return refusal.error, refused
    name = _UNLISTED.get(number, f"system call {number}")
    reason = "it is not among the system calls that a tool may make"
    refused = Refused("seccomp", name, reason, seccomp.ONLY_WITHOUT_FILTER, name in ROUTINE)
    return errno.ENOSYS, refused


class Listener:
    def __init__(
        self,
        descriptor: int,
        refusals: Sequence[seccomp.Refusal],
        channel: socket.socket,
        confine: Callable[[], None],
    ) -> None:
        """`confine` leaves its caller the tool's rights over files."""
        self._confine = confine
        self.descriptor = descriptor
        self._refusals = refusals
        self._channel = channel
        self._pace = Pace()
        self._unheard = 0
        self._held: dict[int, tuple[int, float]] = {}
        """Calls that wait for the broker to hear of them, each with its error and deadline."""
        with suppress(OSError):
            fcntl.ioctl(descriptor, _NOTIF_SET_FLAGS, _SYNC_WAKE_UP)

    def take(self) -> None:
        request = bytearray(_REQUEST.size)
        try:
            fcntl.ioctl(self.descriptor, _NOTIF_RECV, request)
        except (FileNotFoundError, InterruptedError):
            return
        call, thread, number, *arguments = _REQUEST.unpack(request)
        if rename := moves.rename_of(number, arguments):
            self._rename(call, rename, thread, arguments)
            return
        error, refused = explain(self._refusals, number, arguments)
        if self._unheard < _MAX_UNHEARD and (admitted := self._pace.admit(refused)):
            self._unheard += 1
            report(self._channel, "refused", [call, admitted])
            if not admitted.routine:
                self._held[call] = error, time.monotonic() + _PATIENCE_SECONDS
                return
        self._answer(call, error)

    def hear(self) -> None:
        """Takes the broker's word that it has passed a refusal on."""
        self._unheard -= 1
        if (call := int(self._channel.recv(32))) in self._held:
            self._answer(call, self._held.pop(call)[0])

    def release_overdue(self) -> float | None:
        """Returns the milliseconds until the next call is overdue."""
        for call, (error, deadline) in list(self._held.items()):
            if (left := deadline - time.monotonic()) > 0:
                return left * 1000
            del self._held[call]
            self._answer(call, error)
        return None

    def _rename(self, call: int, rename: str, thread: int, arguments: Sequence[int]) -> None:
        def move_it(move: moves.Move) -> None:
            kernel.close_all_but(self.descriptor, move.old.folder, move.new.folder)
            self._answer(call, moves.carry_out(move, self._confine))

        with ExitStack() as opened, suppress(OSError):
            if move := moves.across_mounts(rename, thread, arguments, opened):
                kernel.spawn(lambda: move_it(move))  # PID 1 must go on keeping watch
                return
        self._answer(call, 0, _CONTINUE)

    def _answer(self, call: int, error: int, flags: int = 0) -> None:
        while True:
            try:
                fcntl.ioctl(self.descriptor, _NOTIF_SEND, _RESPONSE.pack(call, 0, -error, flags))
            except InterruptedError:
                continue
            except FileNotFoundError:
                pass  # The caller was killed or interrupted meanwhile.
            return
