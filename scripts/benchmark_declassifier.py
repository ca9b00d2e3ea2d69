"""Times the local declassifier's engine, with few records and with many, side by side.

DATA holds checker/ and privacylens/, as docs/figures.md describes.
"""

import argparse
import random
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from scripts.calibration import cases

from flowseal.declassify.engine import Engine
from flowseal.declassify.models.stage import ModelStage
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content, Label

SIZES = (100, 10_000)
EMAILS = 12


def varied(records: tuple[cases.Record, ...]) -> Iterator[str]:
    """The records, then endless copies with words dropped: equal sentences are indexed once."""
    chance = random.Random(0)
    yield from (record.text for record in records)
    while True:
        for record in records:
            yield " ".join(word for word in record.text.split(" ") if chance.random() > 0.15)


def check(engine: Engine, size: int, text: str) -> tuple[float, float]:
    """Seconds by the clock, and of processor time."""
    asked = frozenset(range(size))
    start, used = time.perf_counter(), time.process_time()
    engine.judge(asked, Observation(("body", text)))
    return time.perf_counter() - start, time.process_time() - used


def compare(title: str, engines: dict[int, Engine], texts: list[str]) -> None:
    taken = np.array([[check(engines[size], size, text) for size in SIZES] for text in texts])
    print(title)
    for column, clock in enumerate(("clock", "processor")):
        middle, high = 1000 * np.quantile(taken[:, :, column], (0.5, 0.95), axis=0)
        rows = zip(SIZES, middle, high, strict=True)
        times = "; ".join(f"{size} records p50 {a:.0f} ms, p95 {b:.0f} ms" for size, a, b in rows)
        print(f"  {clock}: {times}; ratio of medians {middle[1] / middle[0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, help="the folder of downloaded and built models")
    options = parser.parse_args()

    told = cases.stories(options.data)
    emails = [case.text for case in cases.checker(options.data, "emails", told) if not case.leaks]
    sample = emails[:: len(emails) // EMAILS][:EMAILS]
    engines = {}
    for size in SIZES:
        start = time.process_time()
        engines[size] = Engine([ModelStage(options.models)])
        loaded, resident, held = time.process_time(), psutil.Process().memory_info().rss, 0
        for record, text in zip(range(size), varied(cases.crowd(told)), strict=False):
            engines[size].add(record, Content(Label(), text))
            held += len(text.encode())
        indexed = time.process_time()
        print(f"loading {loaded - start:.2f} s, indexing {size} records {indexed - loaded:.1f} s")
        grown = psutil.Process().memory_info().rss - resident
        print(f"  they are {held / 1e6:.1f} MB, and take {grown / 2**20:.0f} MiB")
    compare("emails not seen before", engines, sample)
    compare("the same emails again", engines, sample)
    notes = [max(text.splitlines(), key=len)[:120] for text in emails[-EMAILS:]]
    compare("one-line messages", engines, notes)
    compare("all the emails as one message", engines, ["\n".join(emails)])


if __name__ == "__main__":
    main()
