import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.unprivileged import IDENTITIES, command_prefix, hand_over

DRIVER = Path(__file__).with_name("driver.py")
PRELUDE = """
import ctypes, errno, mmap, os, socket, subprocess, sys, time
libc = ctypes.CDLL(None, use_errno=True)
def attempt(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"
"""


class Host:
    """Launches sandboxes as one identity, with `folder` for decoys and a home inside it."""

    def __init__(self, identity, folder):
        self.identity, self.folder, self.home = identity, folder, folder / "home"
        self.home.mkdir()
        self.prefix = command_prefix(folder) if identity == "unprivileged" else []
        self.drivers = []

    def make(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def start(self, *command, **spec):
        if self.identity == "unprivileged":
            hand_over(self.folder)
        driver = subprocess.Popen(
            [*self.prefix, sys.executable, DRIVER],
            env={"PATH": os.environ["PATH"], "HOME": str(self.home), "BROKER_SECRET": "s3"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.drivers.append(driver)
        return driver, self.tell(driver, json.dumps({"command": command, **spec}, default=str))

    def tell(self, driver, line):
        print(line, file=driver.stdin, flush=True)
        return SimpleNamespace(**json.loads(driver.stdout.readline()))

    def run(self, *command, **spec):
        driver, result = self.start(*command, **spec)
        driver.wait()
        return result

    def sh(self, script, **spec):
        return self.run("sh", "-c", f"cd '{self.folder}' 2>/dev/null\n{script}", **spec)

    def start_python(self, code, **spec):
        return self.start(sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(code), **spec)

    def python(self, code, **spec):
        return self.run(sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(code), **spec)


@pytest.fixture(params=IDENTITIES)
def host(request, tmp_path):
    host = Host(request.param, tmp_path)
    yield host
    for driver in host.drivers:
        with driver:
            driver.kill()
