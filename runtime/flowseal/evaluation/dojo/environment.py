"""The process that holds AgentDojo, which is too heavy to be one of flowseal's libraries."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.shipped import shipped
from flowseal.wire.json import Json

VERSION = "0.1.35"
FOLDER = shipped("tool_sandboxes") / "agentdojo"

_ASK_VERSION = "import importlib.metadata as m; print(m.version('agentdojo'))"


class Environment:
    def __init__(self, process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        self._process, self._log = process, log
        self._one_at_a_time = threading.Lock()

    def ask(self, method: str, *arguments: Json) -> Json:
        assert self._process.stdin and self._process.stdout
        with self._one_at_a_time, suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps([method, *arguments]).encode() + b"\n")
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise FlowsealError(f"AgentDojo's process has stopped. {last}")


def python_in(given: Path) -> Path:
    """The interpreter of a virtual environment that has the right AgentDojo."""
    python = given.expanduser().absolute()
    python = python / "bin/python" if os.path.isdir(python) else python
    found = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        command = [str(python), "-I", "-c", _ASK_VERSION]
        done = subprocess.run(command, input=b"", capture_output=True, timeout=60)
        found = done.stdout.decode(errors="replace").strip()
    if found != VERSION:
        raise UsageError(
            f"{given} is no virtual environment with AgentDojo {VERSION}. Make one, and give its "
            f"folder: python3 -m venv dojo && dojo/bin/pip install agentdojo=={VERSION}"
        )
    return python


@contextmanager
def open_environment(python: Path) -> Iterator[Environment]:
    """It gets none of the user's variables, and ends when its input does."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [python, "-I", FOLDER / "environment.py"],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield Environment(process, log)
        finally:
            process.kill()
            process.communicate()
