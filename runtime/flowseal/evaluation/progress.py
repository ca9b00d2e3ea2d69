"""Shows how far the runs have got: a bar on a terminal, and otherwise a line for each tenth."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import console, progress


@contextmanager
def on_stderr(done: int, total: int) -> Iterator[Callable[[str], None]]:
    """Gives the function to call, with the arm's name, after each run."""
    if not sys.stderr.isatty():
        numbers = itertools.count(done + 1)

        def say(arm: str) -> None:
            number = next(numbers)
            if number * 10 // total > (number - 1) * 10 // total:
                print(f"{number} of {total} runs ({arm})", file=sys.stderr, flush=True)

        yield say
        return
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    terminal = console.Console(stderr=True)
    with progress.Progress(*columns, "{task.description}", console=terminal, transient=True) as bar:
        task = bar.add_task("starting", completed=done, total=total)
        yield lambda arm: bar.update(task, advance=1, description=arm)
