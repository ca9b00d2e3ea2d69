"""Clears up after a fork server that was killed together with the broker.

The sweeper is a shell that waits on a pipe, outside the broker's process tree and session. If the
pipe closes with no farewell, it becomes a Python that removes what the last inventory lists.
"""

import os
import pickle
import time
from contextlib import suppress
from typing import NamedTuple

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import command_for
from flowseal.sandbox.forkserver.cgroups import Cgroup, is_running
from flowseal.sandbox.forkserver.placeholders import remove_abandoned, remove_banned

_WAIT = 'read -r farewell || exec "$@"'
_INVENTORY_FD = 1
_PATIENCE_SECONDS = 10


class Inventory(NamedTuple):
    processes: list[int]
    """The fork server, and each sandbox's PID 1."""
    cgroups: list[Cgroup]
    """Those under which the sandboxes' own are made."""
    placeholders: list[str]
    banned: list[str]


class Sweeper:
    """Started when there is first something to sweep. Where it cannot start, we do without."""

    def __init__(self) -> None:
        self._inventory = kernel.memfd_create("inventory")
        self._pipe: int | None = None

    def note(self, inventory: Inventory) -> None:
        with suppress(OSError):
            os.pwrite(self._inventory, pickle.dumps(inventory), 0)
            if self._pipe is None and any(inventory[1:]):
                self._start()

    def dismiss(self) -> None:
        if self._pipe is not None:
            with suppress(OSError):
                os.write(self._pipe, b"\n")

    def _start(self) -> None:
        waiting, self._pipe = os.pipe()
        shell = ["sh", "-c", _WAIT, "flowseal-sweeper", *command_for("sweeper")]

        def detach() -> None:
            os.setsid()
            os.dup2(waiting, 0)
            os.dup2(self._inventory, _INVENTORY_FD)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            kernel.close_all_but()
            kernel.spawn(lambda: os.execv("/bin/sh", shell))

        try:
            os.waitpid(kernel.spawn(detach), 0)
        finally:
            os.close(waiting)


def main() -> None:
    inventory = pickle.loads(os.pread(_INVENTORY_FD, os.fstat(_INVENTORY_FD).st_size, 0))
    deadline = time.monotonic() + _PATIENCE_SECONDS
    # Removing a placeholder would free its name for a tool that still ran.
    while any(map(is_running, inventory.processes)):
        if time.monotonic() > deadline:
            return
        time.sleep(0.01)
    remove_banned(inventory.banned)
    remove_abandoned(inventory.placeholders)
    for cgroup in inventory.cgroups:
        cgroup.sweep()
