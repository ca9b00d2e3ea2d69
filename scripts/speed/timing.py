"""Times two pieces of work in turn, and prints the ratio of their medians."""

import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Run:
    folder: Path
    stack: AsyncExitStack
    rounds: int
    srt: Path | None
    fastmcp: str | None


def show(title: str, ours: float, theirs: float, unit: str) -> None:
    print(f"{title}: {ours:.2f} / {theirs:.2f} {unit} = {ours / theirs:.2f}", flush=True)


async def milliseconds(work: Work) -> float:
    began = time.perf_counter()
    await work()
    return 1000 * (time.perf_counter() - began)


async def compare(title: str, ours: Work, theirs: Work, rounds: int) -> None:
    """The first round warms both up, and is not counted."""
    pairs = [(await milliseconds(ours), await milliseconds(theirs)) for _ in range(rounds + 1)]
    mine, other = map(statistics.median, zip(*pairs[1:], strict=True))
    show(title, mine, other, "ms")
