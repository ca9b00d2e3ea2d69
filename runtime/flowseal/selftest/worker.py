"""The suite's process: reads its options on standard input, and writes events as JSON lines."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from flowseal.messages.errors import FlowsealError
from flowseal.selftest import arena, processes
from flowseal.selftest.options import Options
from flowseal.wire.json import JsonObject

_GRACE_SECONDS = 1.0
_signals: list[int] = []


def _emit(event: JsonObject) -> None:
    # A fork hook or a finaliser swallows an exit that is raised inside it.
    if _signals:
        sys.exit(128 + _signals[0])
    print(json.dumps(event), flush=True)


def _leave(number: int, frame: object) -> None:
    _signals.append(number)
    if len(_signals) == 1:
        sys.exit(128 + number)


def _end_descendants() -> None:
    """A fork server gets a moment to remove its cgroups."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while left := processes.descendants():
        if time.monotonic() > deadline:
            processes.kill(left)
        time.sleep(0.02)


def main(folder: Path) -> None:
    parent = os.getppid()
    signal.signal(signal.SIGTERM, _leave)
    options = Options(**json.loads(sys.stdin.readline()))
    os.umask(0o022)
    try:
        root = arena.enter(folder)
        processes.die_with_parent(signal.SIGTERM)
        processes.adopt_orphans()
        # gRPC starts threads, and a process with threads cannot enter a user namespace.
        from flowseal.selftest.judging import run_probes

        run_probes(options, root, folder, _emit)
    except FlowsealError as error:
        _emit({"error": str(error)})
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _end_descendants()
        if os.getppid() != parent:
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
