"""Shares the probes among worker processes, and clears up after them however they end."""

import json
import os
import select
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from flowseal.demo.interrupts import exit_if_interrupted
from flowseal.messages.errors import FlowsealError
from flowseal.selftest import probes
from flowseal.selftest.options import Options
from flowseal.selftest.report import Report, Verdict
from flowseal.wire.json import JsonObject

_FEW_PROBES = 30  # for which a second worker's broker is not worth starting
_STOP_SECONDS = 30


def run_suite(options: Options, progress: Callable[[int, int, str], None] | None = None) -> Report:
    """`progress` is told how many probes are done, how many there are, and the latest's class."""
    began = time.monotonic()
    names = tuple(probe.name for _, probe in probes.select(options.only, not options.wrapper))
    count = 2 if len(names) > _FEW_PROBES and len(os.sched_getaffinity(0)) > 1 else 1
    verdicts, layers = {}, {}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_Worker(replace(options, only=names[first::count])))
            for first in range(count)
        ]
        for event in _events(workers):
            layers.update(event.get("layers", {}))
            if "verdict" in event:
                verdict = Verdict(**event["verdict"])
                verdicts[verdict.name] = verdict
                if progress:
                    progress(len(verdicts), len(names), verdict.probe_class)
    in_order = tuple(verdicts[name] for name in names)
    return Report(in_order, shlex.join(options.wrapper) or None, layers, time.monotonic() - began)


class _Worker:
    """One worker process, with its folder."""

    def __init__(self, options: Options) -> None:
        # The worker's children start elsewhere, where a relative path would mean something else.
        if options.wrapper and (program := shutil.which(options.wrapper[0])):
            options = replace(options, wrapper=(os.path.abspath(program), *options.wrapper[1:]))
        self._folder = tempfile.TemporaryDirectory(prefix="flowseal-selftest-")
        self._log = Path(self._folder.name, "worker.log").resolve()
        with self._log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flowseal.selftest.worker", self._log.parent],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=_environment(),
                # Out of the terminal's reach, so that Ctrl-C ends things in one order only.
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        self._events = self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(asdict(options)).encode() + b"\n")

    def fileno(self) -> int:
        return self._events.fileno()

    def next_event(self) -> JsonObject | None:
        """None once it has finished."""
        if line := self._events.readline():
            event: JsonObject = json.loads(line)
            if "error" in event:
                raise FlowsealError(event["error"])
            return event
        if status := self._process.wait():
            output = self._log.read_text(errors="replace")[-2000:]
            raise FlowsealError(f"The suite's worker ended with status {status}.\n{output}")
        return None

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._folder, self._process:
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()


def _events(workers: list[_Worker]) -> Iterator[JsonObject]:
    while workers:
        exit_if_interrupted()
        for worker in select.select(workers, [], [], 0.1)[0]:
            if (event := worker.next_event()) is None:
                workers.remove(worker)
            else:
                yield event


def _environment() -> dict[str, str]:
    """Without whatever leads to the user's own broker, settings or desktop."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FLOWSEAL_", "XDG_"))}
    kept["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"
    # Children get another HOME, and must still find packages installed under this one.
    return {**kept, "PYTHONUSERBASE": site.getuserbase(), "GRPC_ENABLE_FORK_SUPPORT": "0"}
