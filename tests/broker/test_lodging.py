"""People share the declassifier's worker, and none of them can keep it down for the others."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from flowseal.broker.declassifier import local, lodging
from flowseal.broker.declassifier.keeping import Keeper
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.flow import Content, Label
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings
from support.models import models
from support.stage import HARMLESS, SECRET

LONG = "The quarterly figures for the northern warehouse were revised again. " * 100


@pytest.fixture(autouse=True)
def small_worker(monkeypatch):
    monkeypatch.setattr(local, "MOST_HELD", len(LONG) * 3 // 2)
    monkeypatch.setattr(lodging, "SHARE", len(LONG) // 2)


class Holder:
    def __init__(self, texts):
        self.texts, self.reads = texts, 0

    async def read(self, records):
        found = {one: Content(Label(), self.texts[one]) for one in records if one in self.texts}
        self.reads += len(found)
        return found

    async def outcome(self, record, text):
        return (await self.loan.judge({record}, Observation((text,)))).outcome


@asynccontextmanager
async def sharing(*holders):
    settings, keepers = DeclassifierSettings(models=models()), []
    try:
        for holder in (Holder({}), *holders):
            keepers.append(Keeper(holder.read, frozenset(), *keepers[:1]))
            holder.loan = await keepers[-1].lend(settings, Layers())
        yield
    finally:
        for keeper in reversed(keepers):
            await keeper.close()


def test_somebody_who_would_fill_the_worker_moves_and_is_still_checked():
    ann, bob = Holder({1: LONG, 2: LONG + SECRET}), Holder({3: SECRET})

    async def run():
        async with sharing(ann, bob):
            assert await bob.outcome(3, SECRET) is Outcome.MATCHED
            assert await ann.outcome(1, SECRET) is Outcome.SAFE, "Bob's record is not hers"
            assert await ann.outcome(2, SECRET) is Outcome.MATCHED
            assert await bob.outcome(3, HARMLESS) is Outcome.SAFE

    asyncio.run(run())
    assert bob.reads == 1, "the shared worker was replaced"


def test_somebody_whose_check_ends_the_worker_can_do_that_only_once(monkeypatch):
    ann, bob = Holder({1: HARMLESS}), Holder({2: SECRET})
    ask = local._Connection.ask

    async def too_slow_for_ann(connection, records, *more):
        if 1 in records:
            raise TimeoutError
        return await ask(connection, records, *more)

    async def run():
        async with sharing(ann, bob):
            for _ in range(2):
                assert await ann.outcome(1, SECRET) is Outcome.FAILED
                assert await bob.outcome(2, SECRET) is Outcome.MATCHED

    monkeypatch.setattr(local._Connection, "ask", too_slow_for_ann)
    asyncio.run(run())
    assert bob.reads == 1
