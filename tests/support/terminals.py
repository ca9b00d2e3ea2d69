"""Runs a command at a terminal, as a shell would."""

import os
import select
import subprocess
import termios
import time


class Terminal:
    def __init__(self, argv, **options):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.modes = termios.tcgetattr(self.slave)
        self.screen, self._seen = "", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], **streams, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text, seconds=120):
        """Waits until the text appears, after whatever was last expected."""
        deadline = time.monotonic() + seconds
        while (found := self.screen.find(text, self._seen)) < 0:
            left = max(0, deadline - time.monotonic())
            assert select.select([self.master], [], [], left)[0], f"no {text!r}: {self.screen!r}"
            self.screen += os.read(self.master, 4096).decode(errors="replace")
        self._seen = found + len(text)
