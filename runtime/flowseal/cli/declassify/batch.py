"""Judges rows side by side in this process, and gives their verdicts in order."""

import gc
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from flowseal.cli.declassify.rows import BadLine, Row
from flowseal.declassify.shared.interface import Observation, Outcome, RecordSource, Verdict
from flowseal.declassify.stages import LocalStages
from flowseal.flow import Content, Label, Person, RecordId

# The index cannot forget one record, so it is begun afresh when it has grown this far beyond
# twice the largest row. In characters, with each record counting some more.
SPARE = 4 << 20
_PER_RECORD = 256
_AHEAD = 8  # rows read but not yet given back
_SHARE = 64  # records that one thread indexes at a time

Decide = Callable[[LocalStages, Set[RecordId], Observation, RecordSource], Verdict]


@dataclass(frozen=True, slots=True)
class Judged:
    row: Row
    verdict: Verdict
    positions: tuple[int, ...]  # in the row, of the records behind the verdict


class _Index:
    """Each distinct record is indexed once, however many rows hold it."""

    def __init__(self, stages: LocalStages) -> None:
        self.stages = stages
        self.size = self.largest_row = 0
        self._ids: dict[tuple[str | None, str], RecordId] = {}
        self._contents: list[Content] = []
        self._indexing: list[Future[None]] = []  # by record

    def take(self, row: Row, pool: ThreadPoolExecutor) -> list[RecordId]:
        first = len(self._contents)
        for record in row.records:
            if record not in self._ids:
                owner, text = record
                self._ids[record] = len(self._contents)
                self._contents.append(Content(Label(Person(owner) if owner else None), text))
                self.size += len(text) + _PER_RECORD
        for start in range(first, len(self._contents), _SHARE):
            share = range(start, min(start + _SHARE, len(self._contents)))
            self._indexing += [pool.submit(self._add, share)] * len(share)
        return [self._ids[record] for record in row.records]

    async def read(self, records: Iterable[RecordId]) -> dict[RecordId, Content]:
        return {record: self._contents[record] for record in records}

    def wait_for(self, records: Iterable[RecordId]) -> None:
        # The pool takes work in order, so these have begun, and waiting cannot deadlock.
        for indexing in {self._indexing[record] for record in records}:
            indexing.result()

    def _add(self, records: range) -> None:
        for record in records:
            self.stages.add(record, self._contents[record])


def judge_rows(
    rows: Iterable[Row | BadLine], new_stages: Callable[[], LocalStages], decide: Decide
) -> Iterator[Judged | BadLine]:
    """A thread reads the rows, so a verdict never waits for the next line to arrive."""
    pending: queue.Queue[Callable[[], Judged | BadLine] | Exception | None] = queue.Queue(_AHEAD)
    pool = ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0))))

    def submit_all() -> None:
        index = None
        for row in rows:
            if isinstance(row, BadLine):
                pending.put(partial(lambda bad: bad, row))
                continue
            if index is None or index.size > 2 * index.largest_row + SPARE:
                pending.join()
                # The stages hold cycles, and two sets of models should not be in memory together.
                index = None
                gc.collect()
                index = _Index(new_stages())
            size = sum(len(text) + _PER_RECORD for _, text in row.records)
            index.largest_row = max(index.largest_row, size)
            pending.put(pool.submit(_judge, row, index, index.take(row, pool), decide).result)

    def read() -> None:
        try:
            submit_all()
            pending.put(None)
        except Exception as error:
            pending.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while result := pending.get():
            if isinstance(result, Exception):
                raise result
            yield result()
            pending.task_done()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _judge(row: Row, index: _Index, ids: list[RecordId], decide: Decide) -> Judged:
    # A question is a record of the audience's, so its id must be that of none of the row's.
    questions = tuple((-number, text) for number, text in enumerate(row.questions, 1))
    observation = Observation((row.text,), questions, tuple((text,) for text in row.already_sent))
    try:
        index.wait_for(ids)
        verdict = decide(index.stages, frozenset(ids), observation, index.read)
    except Exception as error:
        reason = f"the declassifier failed with {type(error).__name__}"
        verdict = Verdict(Outcome.FAILED, stage="worker", reason=reason)
    positions = (position for position, record in enumerate(ids) if record in verdict.records)
    return Judged(row, verdict, tuple(positions))
