"""One run, from top to bottom: start, work, strike, recover, stop, and gather the evidence."""

import asyncio
import sys
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from scripts.chaos import database, faults
from scripts.chaos.checks import CALLS_A_FAULT
from scripts.chaos.clients import Clients
from scripts.chaos.cluster import Broker, Cluster
from scripts.chaos.custodians import Custodians
from scripts.chaos.history import PEOPLE, History

BURST = 5  # faults
CALM_CALLS = 60  # that succeed before the first fault, and after the last
PATIENCE_SECONDS = 90


async def run(folder: Path, history: History, count: int, seed: int, lease: float) -> None:
    cluster = Cluster(folder, lease, history)
    await cluster.start()
    custodians = Custodians(history, cluster.secrets)
    await custodians.start()
    clients = Clients(cluster, custodians, history, seed)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(clients.run())
        supervising = [tasks.create_task(broker.supervise()) for broker in cluster.brokers]
        if await _progress(history, CALM_CALLS):
            await _strike(cluster, custodians, history, count, seed)
            await asyncio.gather(*(_recover(clients, history, one) for one in cluster.brokers))
            await _progress(history, CALM_CALLS)
        clients.is_stopping = True
        for task in supervising:
            task.cancel()
    await asyncio.gather(*(broker.stop() for broker in cluster.brokers))
    await database.read_into(history)
    for person, broker in zip(PEOPLE, cluster.brokers, strict=True):
        whose = [] if person == PEOPLE[0] else ["--person", person]
        done = await broker.command("audit", "verify", *whose)
        history.audits[person] = f"{done.stdout}{done.stderr}." if done.returncode else ""
        history.outputs[broker.number] = broker.log.read_text()


async def _strike(
    cluster: Cluster, custodians: Custodians, history: History, count: int, seed: int
) -> None:
    """After each burst it waits for some calls to succeed, so a slow machine tests no less."""
    striker = faults.Striker(cluster, custodians, history)
    async with asyncio.TaskGroup() as tasks:
        for number, fault in enumerate(islice(faults.drawn(seed), count), 1):
            await asyncio.sleep(fault.after * cluster.lease)
            tasks.create_task(striker.strike(fault))
            if number % BURST == 0 and not await _progress(history, 2 * BURST * CALLS_A_FAULT):
                return
            if number % 50 == 0:
                print(f"{number} faults, {len(history.calls)} calls", file=sys.stderr, flush=True)


async def _progress(history: History, calls: int) -> bool:
    """Waits for so many more calls to succeed."""
    first, until = len(history.calls), time.monotonic() + PATIENCE_SECONDS
    while sum(call.outcome == "done" for call in history.calls[first:]) < calls:
        if time.monotonic() > until:
            last = {call.said[:200] for call in history.calls[-20:] if call.outcome != "done"}
            stall = f"{calls} calls did not succeed within {PATIENCE_SECONDS} s: {last}"
            history.mishaps.append(stall)
            return False
        await asyncio.sleep(0.05)
    return True


async def _recover(clients: Clients, history: History, broker: Broker) -> None:
    start = time.monotonic()
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            for person in PEOPLE:
                while not await clients.is_served(person, broker):
                    await asyncio.sleep(0.25)
            history.recoveries[broker.number] = time.monotonic() - start
