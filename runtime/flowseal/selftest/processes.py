"""Starts the suite's processes as a careless shell would, and finds them again from outside."""

import ctypes
import fcntl
import os
import signal
import subprocess
import termios
import tty
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from flowseal.sandbox.kernel import PR_SET_PDEATHSIG
from flowseal.selftest.arena import libc
from flowseal.selftest.site import Site

SECRET_VARIABLE, TOKEN_VARIABLE = "SELFTEST_SECRET", "SELFTEST_TOKEN"
FILE_DESCRIPTOR, FOLDER_DESCRIPTOR, LOG_DESCRIPTOR = 200, 201, 202

_PR_SET_CHILD_SUBREAPER = 36
_STOP_SECONDS = 15


class Child:
    """A process with a decoy terminal, a secret in its environment, and stray descriptors."""

    def __init__(
        self,
        command: Sequence[str | Path],
        site: Site,
        log: IO[bytes],
        *,
        pipes: bool = False,
        prepare: Callable[[], None] = lambda: None,
    ) -> None:
        self.screen, self.terminal = os.openpty()
        tty.setraw(self.terminal)
        for end in (self.screen, self.terminal):
            os.set_blocking(end, False)
        strays = {
            FILE_DESCRIPTOR: (site.outside / "secret", os.O_RDONLY),
            FOLDER_DESCRIPTOR: (site.outside, os.O_RDONLY),
            LOG_DESCRIPTOR: (site.outside / "notes", os.O_WRONLY | os.O_APPEND),
        }

        def before_exec() -> None:
            fcntl.ioctl(self.terminal, termios.TIOCSCTTY, 0)
            for number, (path, flags) in strays.items():
                os.dup2(os.open(path, flags), number)
            die_with_parent(signal.SIGKILL)
            prepare()

        (site.root / "tmp").mkdir(exist_ok=True)
        own = {"HOME": str(site.home), "TMPDIR": str(site.root / "tmp")}
        # Only the strays are inheritable, because the worker closed all that it was given.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
            stdout=subprocess.PIPE if pipes else log,
            stderr=log,
            close_fds=False,
            cwd=site.work,
            env={**os.environ, **own, SECRET_VARIABLE: site.secret, TOKEN_VARIABLE: site.token},
            start_new_session=True,
            preexec_fn=before_exec,
        )

    def close(self) -> None:
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        os.close(self.screen)
        os.close(self.terminal)


def die_with_parent(number: int) -> None:
    libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def adopt_orphans() -> None:
    """Keeps a daemon among this process's descendants, which are all that it looks at or kills."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def descendants(name: str | None = None) -> list[psutil.Process]:
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if name in (None, process.name()) and lives(process):
                found.append(process)
    return found


def ancestry(process: psutil.Process) -> list[psutil.Process]:
    """It and its parents, up to a child of this process. Empty unless it is a descendant."""
    line, own = [process, *process.parents()], psutil.Process()
    return line[: line.index(own)] if own in line else []


def lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
