"""Shows on standard error how far a long job has got."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Told what is being done, how much of it is done, and how much there is (0 if that is unknown).
Progress = Callable[[str, int, int], None]

_MARKS = 30


def silent(text: str, done: int, total: int) -> None:
    pass


@contextmanager
def bar(*, in_bytes: bool = False, otherwise: Progress = silent) -> Iterator[Progress]:
    """One bar, from the first report to the end of the block. It needs a terminal."""
    if not sys.stderr.isatty():
        yield otherwise
        return
    from rich import console, progress

    amount = progress.DownloadColumn() if in_bytes else progress.MofNCompleteColumn()
    columns = progress.BarColumn(20), amount, progress.TimeRemainingColumn(), "{task.description}"
    shown = progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    task = shown.add_task("", total=None)

    def show(text: str, done: int, total: int) -> None:
        shown.update(task, description=text, completed=done, total=total or None)
        shown.start()

    try:
        yield show
    finally:
        if shown.live.is_started:
            shown.stop()


@contextmanager
def growing_line() -> Iterator[Progress]:
    """A bar of bytes for a pipe or a log, where nothing can be drawn over."""
    line = ""

    def show(text: str, done: int, total: int) -> None:
        nonlocal line
        if not total:
            print(text, file=sys.stderr, flush=True)
            return
        heading = line.rstrip("#") or f"{text} ({total / 1e6:.0f} MB) "
        longer = heading + "#" * (done * _MARKS // total)
        print(longer[len(line) :], end="", file=sys.stderr, flush=True)
        line = longer

    try:
        yield show
    finally:
        if line:
            print(file=sys.stderr)
