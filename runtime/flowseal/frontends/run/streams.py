"""Carries a confined agent's input and output.

The agent never holds one of the user's descriptors: through a file's it could reopen the file,
and through a terminal's it could read what is typed later. It gets pipes, and a pty of its own
wherever the user has a terminal. Threads do the copying, since making the user's descriptors
non-blocking would change them for the shell too.
"""

import os
import select
import termios
import threading
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowseal.messages.terminal import printable

_CHUNK = 64 * 1024
_BACKGROUND_SECONDS = 0.2


class Streams:
    """Launch with `inside`, then call `start`. `close` gives the user's terminal back."""

    def __init__(self, takes_input: bool) -> None:
        self._terminals = [n for n in (1, 2, 0) if os.isatty(n) and (n or takes_input)]
        self._takes_input = takes_input
        # In a pipeline other programs write to the terminal, and need its newlines translated.
        self._whole_terminal = len(self._terminals) == 3
        self._modes: list[Any] | None = None
        self._modes_lock = threading.Lock()
        self._closed = False
        self._outputs: list[tuple[int, int]] = []
        self._threads: list[threading.Thread] = []
        self._master, slave = self._open_pty() if self._terminals else (-1, -1)
        stdin, self._input = (slave, self._master) if 0 in self._terminals else os.pipe()
        stdout = slave if 1 in self._terminals else self._pipe_to(1)
        if os.path.sameopenfile(1, 2):  # One stream keeps the two in order.
            stderr = stdout
        else:
            stderr = slave if 2 in self._terminals else self._pipe_to(2)
        self.inside = (stdin, stdout, stderr)

    def start(self) -> None:
        for descriptor in set(self.inside):
            os.close(descriptor)
        self.take_terminal()
        self._threads = [_thread(self._carry_output, *ends) for ends in self._outputs]
        _thread(self._carry_input)

    def take_terminal(self) -> None:
        """Hands every key to the agent's pty, unless we are a background job."""
        with self._modes_lock, suppress(termios.error):
            if 0 in self._terminals and not self._closed and _in_foreground():
                self._modes = self._modes or termios.tcgetattr(0)
                tty.setraw(0, termios.TCSANOW)
                if not self._whole_terminal:
                    modes = termios.tcgetattr(0)
                    modes[tty.OFLAG] = self._modes[tty.OFLAG]
                    termios.tcsetattr(0, termios.TCSANOW, modes)
        self.resize()

    def resize(self) -> None:
        if self._terminals:
            with suppress(termios.error):
                termios.tcsetwinsize(self._master, termios.tcgetwinsize(self._terminals[0]))

    def say(self, text: str) -> None:
        ending = "\r\n" if self._modes and self._whole_terminal else "\n"
        with suppress(OSError):
            _write(2, f"flowseal: {printable(text)}{ending}".encode())

    def close(self) -> None:
        """Waits for the output, which ends when the sandbox has."""
        try:
            for thread in self._threads:
                thread.join()
        finally:
            with self._modes_lock, suppress(termios.error):
                self._closed, modes, self._modes = True, self._modes, None
                if modes and _in_foreground():
                    termios.tcsetattr(0, termios.TCSADRAIN, modes)

    def _open_pty(self) -> tuple[int, int]:
        master, slave = os.openpty()
        modes = termios.tcgetattr(self._terminals[0] if _in_foreground() else slave)
        if not self._whole_terminal:
            modes[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        termios.tcsetwinsize(slave, termios.tcgetwinsize(self._terminals[0]))
        self._outputs.append((master, self._terminals[0]))
        return master, slave

    def _pipe_to(self, sink: int) -> int:
        outside, inside = os.pipe()
        self._outputs.append((outside, sink))
        return inside

    def _carry_output(self, source: int, sink: int) -> None:
        with suppress(OSError):
            while data := _read(source):
                _write(sink, data)
        if source != self._master:
            os.close(source)  # If the reader has gone, the agent now gets its SIGPIPE.
            return
        with suppress(OSError):
            while _read(source):
                pass

    def _carry_input(self) -> None:
        with suppress(OSError):
            while self._takes_input:
                while 0 in self._terminals and not (self._modes and _in_foreground()):
                    time.sleep(_BACKGROUND_SECONDS)
                    self.take_terminal()
                select.select([0], [], [])
                if self._closed or not (data := _read(0)):
                    break
                _write(self._input, data)
        if self._input != self._master:
            os.close(self._input)


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # Not our controlling terminal, so job control does not apply.
        return True


def _thread(work: Callable[..., None], *arguments: int) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _read(source: int) -> bytes:
    while True:
        try:
            return os.read(source, _CHUNK)
        except BlockingIOError:
            select.select([source], [], [])


def _write(sink: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(sink, data) :]
        except BlockingIOError:
            select.select([], [sink], [])
