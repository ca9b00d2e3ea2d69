"""Starts, freezes and signals the run's own processes."""

import asyncio
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil


def start(
    command: list[str], log: Path, env: Mapping[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            start_new_session=True,
        )


async def ended(process: "subprocess.Popen[bytes]") -> int:
    while (status := process.poll()) is None:
        await asyncio.sleep(0.01)
    return status


def freeze(process: "subprocess.Popen[bytes]", *, whole_tree: bool) -> list[psutil.Process]:
    """Gives those that were stopped, parents first."""
    stopped: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess):
        new = [root := psutil.Process(process.pid)]
        while new:
            tell(new, signal.SIGSTOP)
            stopped += new
            tree = root.children(recursive=True) if whole_tree else []
            new = [one for one in tree if one not in stopped]
    return stopped


def tell(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
