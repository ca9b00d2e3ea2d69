"""What holding records costs: time and memory for each MB, and a check among many records."""

import gc
import multiprocessing
import pickle
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path

import psutil
from scripts.working_day import calls, installed, made_up, reading

from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content

Texts = Iterator[tuple[str, str]]  # each with the name of what was read

_QUESTION = Observation(calls.search("how long does a kettle take to boil"))
_FEW, _MANY = 100, 10_000


def _files(pattern: str, chance: random.Random) -> Texts:
    paths = sorted(installed.PACKAGES.rglob(pattern))
    for path in chance.sample(paths, len(paths)):
        if 1000 < path.stat().st_size < 200_000:
            yield path.name, path.read_text("utf-8", "replace")


def _code(chance: random.Random) -> Texts:
    return _files("*.py", chance)


def _tables(chance: random.Random) -> Texts:
    for first_id, (name, written) in zip(count(1001, 1000), cycle(made_up.TABLES.items())):
        yield name, written(made_up.people(chance, first_id))


def _logs(chance: random.Random) -> Texts:
    """The real logs over and over, with other numbers, so that few lines repeat."""

    def other(number: re.Match[str]) -> str:
        return str(chance.randrange(10 ** len(number[0]))).zfill(len(number[0]))

    for name, text in cycle(installed.logs(chance).items()):
        yield name, re.sub(r"\d{2,}", other, text)


KINDS: dict[str, Callable[[random.Random], Texts]] = {
    "code": _code,
    "tables": _tables,
    "logs": _logs,
}


def indexing(models: Path | None, sizes: Sequence[float], seed: int) -> None:
    print("for each MB held, up to the end of the first check")
    for kind, texts in KINDS.items():
        for megabytes in sizes:
            with tempfile.NamedTemporaryFile() as file:
                size = records = 0
                for name, text in texts(random.Random(seed)):
                    for content in reading.read(name, text):
                        pickle.dump(content, file)
                        size, records = size + len(content.text.encode()), records + 1
                    if size >= megabytes * 1e6:
                        break
                file.flush()
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                    seconds, grown, said = child.submit(_hold, models, file.name, records).result()
            held = size / 1e6
            cost = f"{seconds / held:6.2f} processor s {grown / 2**20 / held:6.1f} MiB"
            print(f"  {kind:<7}{held:5.1f} MB {records:5} records {cost}  {said}", flush=True)


def _hold(models: Path | None, path: str, records: int) -> tuple[float, int, str]:
    """Processor seconds, bytes of growth and the check's verdict, once the models are warm.

    Records are loaded one at a time, so that a text counts only if the stages keep it.
    """
    stages = reading.stages(models)
    stages.add(0, reading.read("note.txt", "The kettle takes a long time to boil today.")[0])
    stages.judge({0}, _QUESTION)
    gc.collect()
    resident, start = psutil.Process().memory_info().rss, time.process_time()
    with open(path, "rb") as file:
        for record in range(1, records + 1):
            stages.add(record, pickle.load(file))
    verdict = stages.judge(frozenset(range(1, records + 1)), _QUESTION)
    seconds = time.process_time() - start
    gc.collect()
    grown = psutil.Process().memory_info().rss - resident
    return seconds, grown, f"{verdict.outcome.value} {verdict.reason}"


def _small_records(chance: random.Random) -> Iterator[Content]:
    """In each ten: five pieces of code, two of tables, two of logs and one of a README."""

    def pieces(texts: Texts, length: int) -> Texts:
        for name, text in texts:
            lines = [line for line in text.splitlines() if line.strip()]
            for start in range(0, min(len(lines), 40 * length), length):
                yield name, "\n".join(lines[start : start + length])

    def rows() -> Texts:
        for first_id in count(1001, 1000):
            people = made_up.people(chance, first_id)
            for start, (name, written) in zip(range(0, 1000, 4), cycle(made_up.TABLES.items())):
                yield name, written(people[start : start + 4])

    readmes = (("README.md", text.partition("\n\n")[2]) for _, text in _files("METADATA", chance))
    code, logs, tables = pieces(_code(chance), 10), pieces(_logs(chance), 4), rows()
    for source in cycle([*[code] * 5, tables, tables, logs, logs, cycle(pieces(readmes, 4))]):
        yield from reading.read(*next(source))


def checking(models: Path | None, seed: int) -> None:
    """The two sizes take turns, so that a busy machine slows both alike."""
    chance = random.Random(seed)
    many = list(islice(_small_records(chance), _MANY))
    held = []
    for contents in (chance.sample(many, _FEW), many):
        stages, records = reading.stages(models), frozenset(range(len(contents)))
        for record, content in enumerate(contents):
            stages.add(record, content)
        stages.judge(records, _QUESTION)
        held.append((stages, records, list[float]()))
    for _, call in calls.half(calls.written(), "dev")[::2]:
        for stages, records, times in held:
            start = time.process_time()
            stages.judge(records, Observation(call))
            times.append(time.process_time() - start)
    low, high = (1000 * statistics.median(times) for _, _, times in held)
    print(
        f"the median check: {low:.1f} processor ms with {_FEW} records, "
        f"{high:.1f} with {_MANY:,}; ratio {high / low:.2f}"
    )
