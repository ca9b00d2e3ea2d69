"""A server's standard error and stray output, kept for the operator and shown to no agent."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flowseal.messages.terminal import printable

MAX_BYTES = 1 << 20  # then the file becomes NAME.log.1, and the one before that is dropped
_READ_BYTES = 1 << 16
_LONGEST_LINE = 1 << 18
_FLOOD_PAUSE_SECONDS = 0.01
_TAIL_CHARACTERS = 2000


class ServerLog:
    """One sandbox's writer. It owns `stderr`."""

    def __init__(self, path: Path, stderr: int, masked: Callable[[str], str]) -> None:
        self._path = path
        self._stderr = stderr
        self._loop = asyncio.get_running_loop()
        self._masked = masked
        self._unfinished = b""
        self.tail = ""
        os.set_blocking(stderr, False)
        self._resume()

    def note(self, text: str) -> None:
        self._write(text + "\n")

    def close(self) -> None:
        if self._stderr >= 0:
            self._read()
            self._write(self._unfinished.decode(errors="replace"))
            self._loop.remove_reader(self._stderr)
            os.close(self._stderr)
            self._stderr = -1

    def _resume(self) -> None:
        if self._stderr >= 0:
            self._loop.add_reader(self._stderr, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._stderr, _READ_BYTES)
        except BlockingIOError:
            return
        # Whole lines only, so that a secret written in two parts is still masked.
        lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        if not data or len(self._unfinished) > _LONGEST_LINE:
            lines, newline, self._unfinished = lines + newline + self._unfinished, b"", b""
        if lines or newline:
            self._write((lines + newline).decode(errors="replace"))
        if len(data) in (0, _READ_BYTES):
            self._loop.remove_reader(self._stderr)
            if data:  # a flood slows the tool down, not the broker
                self._loop.call_later(_FLOOD_PAUSE_SECONDS, self._resume)

    def _write(self, text: str) -> None:
        if not (text := self._masked(text)):
            return
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
        shown = "\n".join(printable(line, keep="\t") for line in text.split("\n"))
        with suppress(OSError):  # a full disk must not stop the pipe from draining
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(shown)
                full = file.tell() > MAX_BYTES
            if full:
                self._path.replace(f"{self._path}.1")
