"""The faults, drawn from a seed. It fixes their order and lengths, and not which calls they hit."""

import asyncio
import random
import signal
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from scripts.chaos import network, processes
from scripts.chaos.checks import BROKERS
from scripts.chaos.cluster import Broker, Cluster
from scripts.chaos.custodians import Custodians
from scripts.chaos.history import History, Struck

# How many of each are in a deck, and the least and most that one lasts, in leases.
KINDS = {
    "kill": (6, 0.0, 0.5),
    "short pause": (6, 0.0, 0.6),
    "long pause": (4, 1.1, 2.5),
    "short pause of the tree": (6, 0.0, 0.6),
    "long pause of the tree": (4, 1.1, 2.5),
    "cut from the database": (8, 0.1, 2.0),
    "cut from the balancer": (8, 0.1, 2.0),
    "database stop, fast": (1, 0.0, 0.5),
    "database stop, immediate": (1, 0.0, 0.5),
    "database stop, kill": (1, 0.0, 0.5),
}
_AIMS = ("about to send", "arrived", "", "")
_MEAN_GAP = 0.25  # in leases, within a burst


@dataclass(frozen=True, slots=True)
class Fault:
    kind: str
    broker: int
    # It goes instead to a broker that soon has a request at a custodian, or is about to send one.
    aim: str
    after: float  # the one before it began, in leases
    lasts: float
    # Of a cut: the directions that still work.
    to_broker: bool
    from_broker: bool


def drawn(seed: int) -> Iterator[Fault]:
    """First one of each kind, and then shuffled decks without end."""
    chance, deck = random.Random(seed), list(KINDS)
    while True:
        for kind in chance.sample(deck, len(deck)):
            after, lasts = chance.expovariate(1 / _MEAN_GAP), chance.uniform(*KINDS[kind][1:])
            ways = chance.choice([(False, False), (False, False), (True, False), (False, True)])
            # Only a pause that outlasts the lease can leave a write to be sent out of its turn.
            aim = chance.choice(_AIMS[:1] * 3 * kind.startswith("long") + _AIMS)
            yield Fault(kind, chance.randint(1, BROKERS), aim, after, lasts, *ways)
        deck = [kind for kind, (count, _, _) in KINDS.items() for _ in range(count)]


class Striker:
    """Faults overlap, except that those of one process, or of one link, wait for each other."""

    def __init__(self, cluster: Cluster, custodians: Custodians, history: History) -> None:
        self._cluster, self._custodians, self._history = cluster, custodians, history
        self._targets: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def strike(self, fault: Fault) -> None:
        """Returns when the fault is over: a killed broker is then starting."""
        kind, broker = fault.kind, self._cluster.brokers[await self._aim(fault) - 1]
        seconds, last_word = fault.lasts * self._cluster.lease, kind.rpartition(" ")[2]
        link = network.Link(broker.number, last_word)
        target = link.device if kind.startswith("cut") else f"broker{broker.number}"
        target = "database" if kind.startswith("database") else target
        async with self._targets[target]:
            start, caught = time.time(), (broker.number, False) in self._custodians.callers.values()
            if target == "database":
                await self._cluster.database.stop(last_word)
                await asyncio.sleep(seconds)
                await self._cluster.database.start()
            elif kind.startswith("cut"):
                await _cut(link, fault, seconds)
            elif kind == "kill":
                await broker.kill()
                await asyncio.sleep(seconds)
                broker.start()
            else:
                await _pause(broker, seconds, whole_tree=last_word == "tree")
            self._history.faults.append(Struck(kind, target, start, time.time(), caught))

    async def _aim(self, fault: Fault) -> int:
        until = time.monotonic() + 2 * self._cluster.lease
        while fault.aim and time.monotonic() < until:
            for broker, has_arrived in self._custodians.callers.values():
                if has_arrived == (fault.aim == "arrived") and not self._is_struck(broker):
                    return broker
            await asyncio.sleep(0.01)
        return fault.broker

    def _is_struck(self, broker: int) -> bool:
        return self._targets[f"broker{broker}"].locked()


async def _cut(link: network.Link, fault: Fault, seconds: float) -> None:
    await asyncio.to_thread(link.carry, to_broker=fault.to_broker, from_broker=fault.from_broker)
    await asyncio.sleep(seconds)
    await asyncio.to_thread(link.carry, to_broker=True, from_broker=True)


async def _pause(broker: Broker, seconds: float, *, whole_tree: bool) -> None:
    stopped = processes.freeze(broker.process, whole_tree=whole_tree)
    await asyncio.sleep(seconds)
    # The tools wake first, so that the broker cannot end them before they act.
    processes.tell(stopped[1:], signal.SIGCONT)
    await asyncio.sleep(0.1)
    processes.tell(stopped[:1], signal.SIGCONT)
