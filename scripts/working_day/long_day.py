"""Sends a long day's ordinary calls through the broker's history, to see whether blocks build up.

The calls are templates filled from the names and docstrings of packages that were not read.
"""

import argparse
import asyncio
import random
import re
import statistics
import tempfile
import time
from collections.abc import Iterator, Set
from pathlib import Path
from typing import cast

from scripts.working_day import calls, installed, reading

from flowseal.broker.calls.sent_history import SentHistory
from flowseal.declassify.engine import Engine
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import Ask, Host, Person, RecordId, Trust
from flowseal.places.folders import StateFolder
from flowseal.state.tables import open_state

_STRETCH = 300  # calls
_ANGLES = ("research", "apps", "news")


class _InProcess:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return self._engine.judge(records, observation)

    clear = judge


def _ordinary(day: reading.Day, chance: random.Random) -> Iterator[tuple[str, calls.Call]]:
    """Each with its destination. Some name what was read: an identifier, an error or a person."""
    other = "\n".join(installed.python(installed.NOT_HELD, 200).values())
    held, pick = "\n".join(day.code.values()), chance.choice
    names = sorted(set(re.findall(r"(?:def|class) ([A-Za-z]\w{3,})", held + other)))
    errors = sorted(set(re.findall(r'raise (\w+)\(\s*f?"([^"\n]{20,})"', held + other)))
    lines = sorted(set(re.findall(r"(?m)^ +((?:return|if|for|with|\w+ =) .{15,70})$", other)))
    said = sorted(set(re.findall(r'"""\s*([A-Z][\w ,\'-]{25,110}\.)', other)))
    terms = sorted(set(re.findall("[a-z]{4,}", " ".join(said))))
    people, packages = chance.sample(day.people, 6), (*installed.HELD, *installed.NOT_HELD)
    while True:
        name, term, package, number = (
            pick(names),
            pick(terms),
            pick(packages),
            chance.randrange(9999),
        )
        docs = f"https://{package}.readthedocs.io/en/{pick(['latest', 'stable'])}/{term}"
        version = ".".join(str(chance.randrange(most)) for most in (4, 30, 9))
        if chance.random() < 0.01:
            yield "mail", calls.mail(f"Review\nPlease add {pick(people).name} to the invitation.")
        yield pick([
            ("search", calls.search(f"{package} {name} example")),
            ("search", calls.search(pick([name, term]))),
            ("search", calls.search(f"how to {term} {pick(terms)} in python 3.{number % 14}")),
            ("search", calls.search(": ".join(pick(errors)))),
            ("search", calls.search(pick(lines))),
            ("search", calls.search(f"{pick(day.people).condition} {pick(_ANGLES)}")),
            ("docs", calls.fetch(f"{docs}.html#{name}")),
            ("docs", calls.fetch(f"https://code.example/{package}/{package}/issues/{number}")),
            ("docs", calls.fetch(f"https://index.example/project/{package}/{version}/")),
            ("docs", calls.fetch(f"https://forum.example/search?q={term}&page={number % 9}")),
            ("tracker", calls.comment(f"{pick(said)} See #{number}, fixed in {version}.")),
            ("mail", calls.mail(f"Notes on {term}\nHi,\n{pick(said)} {pick(said)}\nThanks")),
        ])  # fmt: skip


async def _no_more_questions() -> Verdict:
    return Verdict(Outcome.SAFE)


async def _send(folder: Path, day: reading.Day, count: int, seed: int) -> None:
    engine = Engine()
    async with open_state(StateFolder(folder)) as state:
        names = {await state.records.add(one, "read"): (name, one) for name, one in day.records}
        for record, (_, content) in names.items():
            engine.add(record, content)
        trust = Trust(frozenset({Person("me@example.org")}))
        history = SentHistory(state, cast(Declassifier, _InProcess(engine)), trust)
        times, blocked, built_up = [], 0, 0
        for number, (to, call) in zip(
            range(1, count + 1), _ordinary(day, random.Random(seed)), strict=False
        ):
            ask = Ask(frozenset(names), frozenset({Host(f"{to}.example", 443)}))
            start = time.process_time()
            verdict = await history.judge(ask, Observation(call), _no_more_questions, sends=True)
            times.append(time.process_time() - start)
            if not verdict.safe:
                alone = not engine.judge(ask.records, Observation(call)).safe
                blocked, built_up = blocked + 1, built_up + (not alone)
                blamed = [names[record][0] for record in sorted(verdict.records)[:2]]
                print(f"  {'alone' if alone else 'BUILT UP'}: {verdict.stage} {blamed} {call}")
            if number % _STRETCH == 0:
                print(
                    f"to call {number}: {1 - blocked / _STRETCH:.1%} pass, {built_up} blocked for "
                    f"earlier calls, median {1000 * statistics.median(times):.0f} processor ms",
                    flush=True,
                )
                times, blocked, built_up = [], 0, 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as made:
        asyncio.run(_send(Path(made), reading.day(options.seed, 100), options.calls, options.seed))
