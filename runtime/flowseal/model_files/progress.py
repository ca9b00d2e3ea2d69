"""Shows how a fetch is going: a bar on a terminal, and otherwise a few plain lines."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TextIO

from flowseal.model_files.fetch import Progress


def in_lines(stream: TextIO) -> Progress:
    """A line for each step, and for each further 50 MB of it."""
    shown: set[tuple[str, int]] = set()

    def show(step: str, done: int, total: int) -> None:
        if (mark := (step, done // 50_000_000)) not in shown:
            shown.add(mark)
            amount = f": {done / 1e6:.0f} of {total / 1e6:.0f} MB" if total else ""
            print(step + amount, file=stream, flush=True)

    return show


@contextlib.contextmanager
def on_stderr() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield in_lines(sys.stderr)
        return
    from rich import console, progress

    columns = (progress.BarColumn(20), progress.DownloadColumn(), "{task.description}")
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
    task = bar.add_task("")

    def show(step: str, done: int, total: int) -> None:
        bar.start()
        bar.update(task, description=step, completed=done, total=total or None)

    try:
        yield show
    finally:
        bar.stop()
