"""Tells the desktop that something waits for an answer. Having no desktop is no fault.

A notification may show on a lock screen, so its words are fixed: none is a record's or an agent's.
"""

import asyncio
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from flowseal.policy.model import Policy
from flowseal.state.questions import Question

QUIET_SECONDS = 30  # between two notifications
_GRACE_SECONDS = 1  # in which a client may show the question itself
_TITLE, _BODY = "flowseal needs your answer", "To see the question, run: flowseal consent watch"
_SERVICE = "org.freedesktop.Notifications"
_COMMANDS = {
    "notify-send": ("--app-name=flowseal", _TITLE, _BODY),
    "gdbus": (
        *("call", "--session", "--timeout=5", "--dest", _SERVICE),
        *("--object-path", "/org/freedesktop/Notifications", "--method", f"{_SERVICE}.Notify"),
        *("--", "'flowseal'", "uint32 0", "''", f"'{_TITLE}'", f"'{_BODY}'"),
        *("@as []", "@a{sv} {}", "int32 -1"),
    ),
}


class Desktop:
    def __init__(self, policy: Policy) -> None:
        folders = (one for server in policy.servers.values() for one in server.reach.folders)
        self._writable = [one.path for one in folders if one.writable]
        self._quiet_until = 0.0

    def on_question(self, question: Question) -> None:
        def unless_shown() -> None:
            if question.status == "pending" and not question.shown_at:
                self.notify()

        asyncio.get_running_loop().call_later(_GRACE_SECONDS, unless_shown)

    def notify(self) -> None:
        is_off = os.environ.get("DBUS_SESSION_BUS_ADDRESS") == "disabled:"
        if not is_off and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + QUIET_SECONDS
            asyncio.get_running_loop().run_in_executor(None, self._send)

    def _send(self) -> None:
        for name, arguments in _COMMANDS.items():
            if program := self._find(name):
                quiet = subprocess.DEVNULL
                with suppress(OSError, subprocess.SubprocessError):
                    command = [str(program), *arguments]
                    subprocess.run(
                        command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=5, check=False
                    )
                return

    def _find(self, name: str) -> Path | None:
        """It runs unconfined, so it must be the system's, and out of every tool's reach."""
        for folder in os.get_exec_path():
            if found := shutil.which(name, path=folder):
                paths = Path(found).parent.resolve(), (program := Path(found).resolve())
                reached = any(one.is_relative_to(top) for one in paths for top in self._writable)
                if (
                    os.path.isabs(folder)
                    and not reached
                    and not any(x.stat().st_uid for x in paths)
                ):
                    return program
        return None
