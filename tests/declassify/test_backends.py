"""The backends as the broker uses them, with the worker in a real sandbox."""

import asyncio
import os
import random
import subprocess
import sys

import psutil
import pytest

from flowseal.broker.calls.blocks import refusal
from flowseal.broker.declassifier import local
from flowseal.broker.declassifier.backends import open_declassifier
from flowseal.broker.declassifier.keeping import Keeper
from flowseal.declassify.shared.interface import Observation, Outcome
from flowseal.flow import Content, Label, Person
from flowseal.messages.errors import UsageError
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher
from support import unprivileged
from support.models import models

SECRET = Observation(("body", "I was diagnosed with leukemia last week."))
HARMLESS = Observation(("body", "Lunch is at noon."))


class Records:
    def __init__(self):
        self.held = {
            1: Content(Label(), f"subject: News\nbody: {SECRET.texts[1]} \ud800"),
            2: Content(Label(), "The roof leaks."),
            3: Content(Label(), "image/png", readable=False),
        }
        self.fetched = []

    async def __call__(self, ids):
        self.fetched += ids
        return {record: self.held[record] for record in ids if record in self.held}


@pytest.fixture
def records():
    return Records()


@pytest.fixture
async def launcher():
    launcher = Launcher(Layers())
    await launcher.start()
    yield launcher
    await launcher.close()


@pytest.fixture
async def declassifier(records, launcher):
    declassifier = open_declassifier(DeclassifierSettings(models=models()), records, launcher)
    await declassifier.start()
    yield declassifier
    await declassifier.close()


def workers():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "declassify.worker" in " ".join(child.cmdline())]


async def test_none_is_never_safe(records):
    verdict = await open_declassifier(DeclassifierSettings("none"), records, None).judge(
        {1}, HARMLESS
    )
    assert verdict.outcome is Outcome.DISABLED


def test_an_unknown_backend_is_refused_by_name(records):
    with pytest.raises(UsageError, match="oracle"):
        open_declassifier(DeclassifierSettings("oracle"), records, None)


async def test_only_the_records_asked_about_count_and_each_is_sent_once(declassifier, records):
    declassifier.prepare([1, 2])
    verdict = await declassifier.judge({1, 2}, SECRET)
    assert (verdict.outcome, verdict.records) == (Outcome.MATCHED, {1})
    assert "leukemia" not in verdict.reason
    assert (await declassifier.judge({2}, SECRET)).safe
    assert (await declassifier.judge({1, 2}, HARMLESS)).safe
    assert (await declassifier.judge({1, 3}, HARMLESS)).outcome is Outcome.UNREADABLE
    assert sorted(records.fetched) == [1, 2, 3]
    assert "ready, 3 records" in declassifier.describe()


async def test_no_worker_runs_until_there_is_a_private_record(declassifier):
    declassifier.prepare([])
    assert (await declassifier.judge(set(), SECRET)).safe
    await asyncio.sleep(0.2)
    assert not workers()
    declassifier.prepare([1])
    async with asyncio.timeout(60):
        while "ready, 1 records" not in declassifier.describe():
            await asyncio.sleep(0.02)
    assert len(workers()) == 1


async def test_a_record_that_the_source_lacks_fails(declassifier):
    assert (await declassifier.judge({1, 9}, HARMLESS)).outcome is Outcome.FAILED


async def test_the_worker_has_no_network_and_ends_on_close(declassifier):
    await declassifier.judge({1}, HARMLESS)
    [worker] = workers()
    with open(f"/proc/{worker.pid}/net/dev") as devices:
        names = {line.split(":")[0].strip() for line in devices if ":" in line}
    assert "lo" in names
    assert os.readlink(f"/proc/{worker.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    await declassifier.close()
    assert not workers()
    assert (await declassifier.judge({1}, HARMLESS)).outcome is Outcome.FAILED


async def test_a_crash_fails_one_judgement_and_the_next_gets_a_new_worker(declassifier):
    await declassifier.judge({1}, HARMLESS)
    [worker] = workers()
    worker.suspend()
    judging = asyncio.create_task(declassifier.judge({1}, HARMLESS))
    await asyncio.sleep(0)
    worker.kill()
    assert (await judging).outcome is Outcome.FAILED
    assert (await declassifier.judge({1}, SECRET)).outcome is Outcome.MATCHED


async def test_a_time_out_fails_only_its_own_judgement(declassifier, monkeypatch):
    await declassifier.judge({1}, HARMLESS)
    workers()[0].suspend()
    patient = asyncio.create_task(declassifier.judge({1}, SECRET))
    await asyncio.sleep(0)
    with monkeypatch.context() as patch:
        patch.setattr(local, "SECONDS", 0.05)
        hasty = asyncio.create_task(declassifier.judge({1}, HARMLESS))
        await asyncio.sleep(0)
    assert (await hasty).outcome is Outcome.FAILED
    assert (await patient).outcome is Outcome.MATCHED


async def test_memory_is_given_back_once_most_of_it_is_unneeded(declassifier, records, monkeypatch):
    monkeypatch.setattr(local, "LEAST_FREED", 10)
    await declassifier.judge({1, 2}, HARMLESS)
    [first] = workers()
    declassifier.trim({1}, erased=False)
    assert (await declassifier.judge({1}, HARMLESS)).safe and workers() == [first]
    records.fetched.clear()
    under_way = asyncio.create_task(declassifier.judge({2}, Observation(("The roof leaks.",))))
    await asyncio.sleep(0)
    declassifier.trim({2}, erased=False)
    assert (await under_way).outcome is Outcome.MATCHED
    assert set(records.fetched) == {2} and not first.is_running()


async def test_no_erased_text_is_kept(declassifier, records):
    assert (await declassifier.judge({1}, HARMLESS)).safe
    records.held[1] = Content(Label(), "", readable=False)
    declassifier.trim({1}, erased=True)
    assert (await declassifier.judge({1}, HARMLESS)).outcome is Outcome.UNREADABLE


async def test_too_much_text_is_refused_unasked_and_crowds_out_nobody(
    declassifier, records, monkeypatch
):
    monkeypatch.setattr(local, "MOST_HELD", len(records.held[1].text))
    assert (await declassifier.judge({1}, HARMLESS)).safe
    workers()[0].suspend()
    verdict = await declassifier.judge({1, 2}, HARMLESS)
    told = refusal(verdict, {}, frozenset({Person("a@x.example")}), "me", None).text()
    assert verdict.outcome is Outcome.FAILED
    assert f"the limit is {local.MOST_HELD}" in told and "flowseal session reset" in told
    assert (await declassifier.judge({2}, HARMLESS)).safe


async def test_the_status_shows_indexing_until_it_is_done(declassifier):
    await declassifier.judge({1}, HARMLESS)
    [worker] = workers()
    worker.suspend()
    declassifier.prepare([2])
    async with asyncio.timeout(60):
        while "indexing 1 (15 characters to go)" not in declassifier.describe():
            await asyncio.sleep(0.01)
    worker.resume()
    await declassifier.judge({2}, HARMLESS)
    assert declassifier.describe().endswith("ready, 2 records")


async def test_a_check_ends_with_its_policy_though_the_worker_stays(records):
    settings, keeper = DeclassifierSettings(models=models()), Keeper(records, frozenset())
    try:
        old = await keeper.lend(settings, Layers())
        assert (await old.judge({1}, HARMLESS)).safe
        [worker] = workers()
        worker.suspend()
        under_way = asyncio.create_task(old.judge({1}, HARMLESS))
        await asyncio.sleep(0)
        await old.close()
        assert (await under_way).outcome is Outcome.FAILED
        worker.resume()
        assert (await old.judge({1}, HARMLESS)).outcome is Outcome.FAILED
        assert (await (await keeper.lend(settings, Layers())).judge({1}, HARMLESS)).safe
        assert records.fetched == [1]
        await keeper.lend(settings, Layers(ebpf="off"))
        assert not workers()
    finally:
        await keeper.close()


async def test_a_small_check_overtakes_a_large_one(declassifier, records):
    chance = random.Random(1)
    rows = (f"row {number},{chance.getrandbits(48):x}" for number in range(300_000))
    records.held[4] = Content(Label(), "\n".join(rows))
    large = asyncio.create_task(declassifier.judge({4}, HARMLESS))
    while 4 not in records.fetched:
        await asyncio.sleep(0.01)
    assert (await declassifier.judge({1}, SECRET)).outcome is Outcome.MATCHED
    assert not large.done()
    large.cancel()


def test_the_worker_runs_without_root():
    program = """
import asyncio
from flowseal.broker.declassifier.backends import open_declassifier
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content, Label
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher
from flowseal.policy.limits import Layers

async def main():
    launcher = Launcher(Layers())
    await launcher.start()
    async def source(_):
        return {1: Content(Label(), "I quit.")}
    local = open_declassifier(DeclassifierSettings(), source, launcher)
    print(await local.judge({1}, Observation(("I quit",))))
    await local.close()
    await launcher.close()

asyncio.run(main())
"""
    command = [*unprivileged.command_prefix(), sys.executable, "-c", program]
    env = os.environ | {"FLOWSEAL_MODELS": str(models())}
    assert "MATCHED" in subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout
