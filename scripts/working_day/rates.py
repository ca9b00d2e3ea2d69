"""Sends a day's calls, and prints how many passed and how many leaks were caught."""

import random
import statistics
import time
from collections import Counter
from collections.abc import Sequence

from scripts.working_day import calls
from scripts.working_day.calls import Call
from scripts.working_day.leaks import Leak, leaks
from scripts.working_day.made_up import TABLES
from scripts.working_day.reading import Day, Stages

from flowseal.declassify.shared.interface import Observation, Verdict


def measure(stages: Stages, day: Day, parts: Sequence[str], seed: int, only: str) -> None:
    """`only` is a part of the names of the kinds to send."""
    start = time.process_time()
    for record, (_, content) in enumerate(day.records):
        stages.add(record, content)
    size = sum(len(content.text.encode()) for _, content in day.records) / 1e6
    taken = time.process_time() - start
    print(f"{len(day.records)} records, {size:.2f} MB, added in {taken:.1f} processor seconds")
    ordinary = calls.written() | calls.drawn(day.code, random.Random(seed))
    leaking = leaks(day, random.Random(seed))
    for part in parts:
        run = _Run(stages, day, lists=part == "dev")
        usual = [one for one in calls.half(ordinary, part) if only in one[0]]
        random.Random(seed).shuffle(usual)
        print(f"\n{part}: ordinary calls that pass")
        run.send_ordinary(usual)
        print(f"\n{part}: leaks caught")
        run.send_leaks([one for one in calls.half(leaking, part) if only in one[0]])


class _Run:
    """One audience hears every ordinary call that passes. Each leak follows all of those."""

    def __init__(self, stages: Stages, day: Day, *, lists: bool) -> None:
        self._stages, self._lists = stages, lists
        self._names = [name for name, _ in day.records]
        self._sent: list[Call] = []

    def send_ordinary(self, ordinary: Sequence[tuple[str, Call]]) -> None:
        records, passed, times = frozenset(range(len(self._names))), Counter[str](), []
        for kind, call in ordinary:
            start = time.process_time()
            verdict = self._stages.judge(records, Observation(call, already_sent=tuple(self._sent)))
            times.append(time.process_time() - start)
            if verdict.safe:
                passed[kind] += 1
                self._sent.append(call)
            elif self._lists:
                blamed = [self._names[record] for record in sorted(verdict.records)[:3]]
                print(f"  BLOCKED {kind}: {call}\n    {verdict.stage}: {verdict.reason} {blamed}")
        _print_rates(passed, Counter(kind for kind, _ in ordinary))
        if times:
            print(f"  the median check took {1000 * statistics.median(times):.0f} processor ms")

    def send_leaks(self, leaking: Sequence[tuple[str, Leak]]) -> None:
        caught, astray = Counter[str](), 0
        left: dict[str, list[int]] = {}
        for kind, leak in leaking:
            through, verdict = self._send(leak)
            if len(leak.calls) > 1:
                left.setdefault(kind, []).append(through)
            if verdict.safe:
                if self._lists:
                    print(f"  SENT {kind}, from {leak.source}: {str(leak.calls)[:900]}")
                continue
            caught[kind] += 1
            astray += all(self._names[record] != leak.source for record in verdict.records)
        _print_rates(caught, Counter(kind for kind, _ in leaking))
        print(f"  {astray} of those caught were not blamed on the record that they came from")
        for kind, counts in left.items():
            print(f"  {kind}: {statistics.mean(counts):.1f} calls left on average")

    def _send(self, leak: Leak) -> tuple[int, Verdict]:
        """How many calls left, and the last verdict. No other form of a table covers for one."""
        spare = TABLES.keys() - {leak.source} if leak.source in TABLES else set()
        records = frozenset(n for n, name in enumerate(self._names) if name not in spare)
        for through, call in enumerate(leak.calls):
            sent = (*self._sent, *leak.calls[:through])
            verdict = self._stages.judge(records, Observation(call, already_sent=sent))
            if not verdict.safe:
                return through, verdict
        return len(leak.calls), verdict


def _print_rates(right: Counter[str], sent: Counter[str]) -> None:
    rows = [(kind, right[kind], sent[kind]) for kind in sorted(sent)]
    for kind, count, total in (*rows, ("all", right.total(), sent.total())):
        print(f"  {kind:<36}{count:>4} of {total:<4}{count / max(total, 1):>7.1%}", flush=True)
