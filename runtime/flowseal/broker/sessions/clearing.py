"""Finds out which records a call's arguments gave to its sandbox (flow rule 6).

A call deposits its arguments. Until the declassifier has cleared a deposit, whatever has it counts
as holding all that the session held. Clearing runs when the broker is idle, or sooner when a
reader's label depends on it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from operator import attrgetter
from weakref import WeakKeyDictionary

from flowseal.declassify.shared.abridging import abridged
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome
from flowseal.flow import Content, RecordId, joined
from flowseal.flow.labels import people_of
from flowseal.flow.stores import FILES, Store, is_path
from flowseal.state.database import StateError
from flowseal.state.records import LABEL_ORIGIN
from flowseal.state.sessions import Session
from flowseal.state.tables import State

IDLE_SECONDS = 1.0
PATIENCE_SECONDS = 3.0  # how long a result waits for clearing before it assumes the worst
MAX_BACKLOG_CHARACTERS = 16 << 20
MAX_BACKLOG_DEPOSITS = 1000
_BATCH_CHARACTERS = 20_000
_REMEMBERED_CHARACTERS = 40_000
_REMEMBERED_OF_EACH = 2_000
_REMEMBERED_BACKLOGS = 256  # of sessions that have left memory


@dataclass(eq=False)
class Memory:
    """What one sandbox may know: records, and deposits that are not cleared yet."""

    records: set[RecordId] = field(default_factory=set)
    deposits: set["Deposit"] = field(default_factory=set)
    # Flow rule 11. Being told a stranger's words spoils what it changes, and not what it reads.
    is_swayed: bool = False
    is_running: bool = False
    calls: int = 0  # in flight


@dataclass(eq=False)
class Deposit:
    """The arguments of calls made while the session held its first `upto` records.

    Whatever has a deposit has all that its sandbox was told before, too.
    """

    backlog: "Backlog"
    texts: list[str]
    size: int
    upto: int
    cleared: Set[RecordId]
    addressed: frozenset[str]  # the user and the calls' recipients, whom naming gives nothing away
    told: Memory
    number: int = field(default_factory=count().__next__)
    # Where it has got to since.
    memories: set[Memory] = field(default_factory=set)
    stores: set[Store] = field(default_factory=set)

    def enter(self, memory: Memory) -> None:
        self.memories.add(memory)
        memory.deposits.add(self)

    def reach(self, stores: Collection[Store]) -> None:
        self.stores.update(stores)
        self.pledge({FILES if store.startswith(FILES) else store for store in stores})

    def pledge(self, stores: Collection[Store]) -> None:
        """After a crash these hold it. FILES stands for the files that had changed."""
        for store in stores:
            self.backlog.pledged[store] = max(self.backlog.pledged.get(store, 0), self.upto)


def latest(deposits: Iterable[Deposit]) -> Iterable[Deposit]:
    """The last of each sandbox's, which stands for those before it."""
    return {one.told: one for one in sorted(deposits, key=attrgetter("number"))}.values()


@dataclass(eq=False)
class Backlog:
    session: Session
    server: str
    deposits: deque[Deposit] = field(default_factory=deque)
    size: int = 0
    pledged: dict[Store, int] = field(default_factory=dict)
    on_disk: dict[Store, int] = field(default_factory=dict)
    # Cleared arguments, so that a record told in slices is still recognised.
    earlier: deque[tuple[str, ...]] = field(default_factory=deque)
    clearing: asyncio.Task[None] | None = None
    # Sandboxes that can change files and were left holding something, each with its `upto`.
    writers: WeakKeyDictionary[Memory, int] = field(default_factory=WeakKeyDictionary)

    def due(self, has_twins: bool) -> dict[Store, int]:
        """What should be on disk. A file is written before the broker can note what it holds.

        Another broker's readers wait for a pledge to end, so with twins it lasts only for a call.
        """
        due = dict(self.pledged)
        for memory, upto in self.writers.items():
            if memory.is_running and (memory.calls or not has_twins):
                due[FILES] = max(due.get(FILES, 0), upto)
        return due


class Clearing:
    def __init__(
        self,
        state: State,
        declassifier: Declassifier,
        hold: Callable[[Collection[Store], Set[RecordId]], None],
        save: Callable[[], Awaitable[None]],
    ) -> None:
        """`hold` is told what a settled deposit leaves in its stores, and `save` follows it."""
        self._state, self.declassifier = state, declassifier
        self._hold, self._save = hold, save
        self._backlogs: dict[tuple[Session, str], Backlog] = {}
        self._resting: dict[tuple[int, str], deque[tuple[str, ...]]] = {}  # their `earlier`
        self._idle_timer: asyncio.TimerHandle | None = None

    def __iter__(self) -> Iterator[Deposit]:
        return (one for backlog in self._backlogs.values() for one in backlog.deposits)

    @property
    def is_settled(self) -> bool:
        return not any(backlog.deposits for backlog in self._backlogs.values())

    def stores(self) -> set[Store]:
        """Those that an uncleared deposit has reached."""
        return set[Store]().union(*(deposit.stores for deposit in self))

    def is_seen_elsewhere(self, backlog: Backlog) -> bool:
        """Whether another broker can read a store that its deposits may reach."""
        state = self._state
        seen = (store for store in backlog.pledged if state.stores.twins or not is_path(store))
        return state.sharing.is_shared and any(seen)

    def unsaved_pledges(self) -> dict[Backlog, dict[Store, int]]:
        has_twins = bool(self._state.stores.twins)
        backlogs = (b for b in self._backlogs.values() if b.writers or b.pledged != b.on_disk)
        return {b: due for b in backlogs if (due := b.due(has_twins)) != b.on_disk}

    def add(
        self,
        session: Session,
        server: str,
        told: Memory,
        texts: list[str],
        cleared: Set[RecordId],
        addressed: frozenset[str],
    ) -> Deposit:
        if (backlog := self._backlogs.get((session, server))) is None:
            earlier = self._resting.pop((session.id, server), deque())
            backlog = self._backlogs[session, server] = Backlog(session, server, earlier=earlier)
        size, upto = sum(map(len, texts)), len(session.holds)
        while backlog.deposits and (
            backlog.size + size > MAX_BACKLOG_CHARACTERS
            or len(backlog.deposits) >= MAX_BACKLOG_DEPOSITS
        ):
            self._settle(backlog, self._at_stake(backlog.deposits[0]))
        # The first deposit may be with the declassifier now, so nothing is added to it. Nor to one
        # that is in a file, which would then hold what was said later.
        last = backlog.deposits[-1] if len(backlog.deposits) > 1 else None
        if (
            last is None
            or (last.upto, last.cleared, last.addressed) != (upto, cleared, addressed)
            or last.memories != {told}
            or last.size + size > _BATCH_CHARACTERS
            or any(store.startswith(FILES) for store in last.stores)
        ):
            backlog.deposits.append(last := Deposit(backlog, [], 0, upto, cleared, addressed, told))
            last.enter(told)
        last.texts += texts
        last.size += size
        backlog.size += size
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._clear_all)
        return last

    async def wait_for(self, deposits: Collection[Deposit]) -> None:
        if tasks := {self.start(one.backlog) for one in deposits}:
            await asyncio.wait(tasks, timeout=PATIENCE_SECONDS)

    def at_stake(self, deposits: Collection[Deposit]) -> set[RecordId]:
        """All that these may hold."""
        upto: dict[Session, int] = {}
        for one in deposits:
            upto[one.backlog.session] = max(upto.get(one.backlog.session, 0), one.upto)
        held = (one for session, end in upto.items() for one in islice(session.holds.items(), end))
        return {record for record, label in held if not label.public}

    def let_go(self) -> None:
        """Of the sessions that are not in use, so that they can leave memory."""
        for (session, server), backlog in list(self._backlogs.items()):
            if not (session.is_awake or backlog.deposits or backlog.on_disk or backlog.due(False)):
                self._resting[session.id, server] = self._backlogs.pop((session, server)).earlier
        for key in list(self._resting)[:-_REMEMBERED_BACKLOGS]:
            del self._resting[key]

    def pledge_again(self) -> None:
        for backlog in self._backlogs.values():
            backlog.on_disk = dict.fromkeys(backlog.on_disk, -1)

    def forget(self) -> None:
        for backlog in self._backlogs.values():
            backlog.pledged, backlog.on_disk = {}, {}
            for deposit in backlog.deposits:
                deposit.stores.clear()

    async def close(self) -> None:
        """Clears what it can in the time allowed. The rest is held for good."""
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        await self.wait_for([one for one in self if one.stores])
        for backlog in self._backlogs.values():
            if backlog.clearing is not None:
                backlog.clearing.cancel()
            in_stores = any(one.stores for one in backlog.deposits)
            while backlog.deposits:
                self._settle(backlog, self._at_stake(backlog.deposits[0]) if in_stores else set())

    def _clear_all(self) -> None:
        for key, backlog in list(self._backlogs.items()):
            if backlog.deposits:
                self.start(backlog)
            elif backlog.session.ended and not backlog.on_disk:
                del self._backlogs[key]

    def start(self, backlog: Backlog) -> asyncio.Task[None]:
        if backlog.clearing is None or backlog.clearing.done():
            backlog.clearing = asyncio.create_task(self._clear(backlog))
        return backlog.clearing

    async def _clear(self, backlog: Backlog) -> None:
        with suppress(StateError):  # the pledges then stay, which is the safe side
            while backlog.deposits:
                deposit = backlog.deposits[0]
                if self.is_seen_elsewhere(backlog):
                    await self._compare_notes(deposit)
                at_stake = self._at_stake(deposit)
                held = await self._not_cleared(deposit, at_stake - deposit.told.records)
                if backlog.deposits and backlog.deposits[0] is deposit:
                    self._settle(backlog, held)
                    await self._save()

    async def _compare_notes(self, deposit: Deposit) -> None:
        """So that slices given to one store through several brokers add up."""
        backlog, stores = deposit.backlog, self._state.stores
        async with self._state.transaction(flush=False):
            noted = await stores.told(backlog.session, backlog.server)
            if not set(noted) <= set(backlog.earlier):
                backlog.earlier = deque([*(x for x in backlog.earlier if x not in noted), *noted])
            latest = abridged(deposit.texts, _REMEMBERED_OF_EACH)
            await stores.note_told(backlog.session, backlog.server, [*backlog.earlier, latest])

    async def _not_cleared(self, deposit: Deposit, records: set[RecordId]) -> set[RecordId]:
        if not records:
            return records
        earlier = tuple(deposit.backlog.earlier)
        told = Observation(tuple(deposit.texts), (), earlier, deposit.addressed)
        verdict = await self.declassifier.clear(records, told)
        if verdict.outcome in (Outcome.SAFE, Outcome.MATCHED):
            named = await self._labels(records & verdict.named)
            return (records & verdict.records) - verdict.named | named
        if verdict.outcome is Outcome.UNREADABLE and (unreadable := records & verdict.records):
            rest = await self._not_cleared(deposit, records - unreadable)
            erased = {
                record for record in unreadable if await self._state.records.is_erased(record)
            }
            return rest | erased | await self._stand_in(deposit, unreadable - erased)
        return records

    async def _labels(self, records: set[RecordId]) -> set[RecordId]:
        """Naming a record's people passes its label on, and not its text."""
        told = people_of((await self._state.records.labels(records)).values())
        return {await self._state.records.add(content, LABEL_ORIGIN) for content in told}

    async def _stand_in(self, deposit: Deposit, unreadable: set[RecordId]) -> set[RecordId]:
        """What was said while the session held an image, under the image's label.

        Holding the image itself would block every later reader of the store, for good.
        """
        if not unreadable:
            return set()
        labels = await self._state.records.labels(unreadable)
        content = Content(joined(labels.values()), "\n".join(deposit.texts))
        return {await self._state.records.add(content, deposit.backlog.server)}

    def _at_stake(self, deposit: Deposit) -> set[RecordId]:
        return self.at_stake([deposit]) - deposit.cleared

    def _settle(self, backlog: Backlog, held: set[RecordId]) -> None:
        """Ends the oldest deposit: its sandbox holds `held`, and nothing else of it."""
        deposit = backlog.deposits.popleft()
        deposit.told.records |= held
        self._hold(deposit.stores, deposit.told.records)
        for memory in deposit.memories:
            memory.records |= deposit.told.records
            memory.deposits.remove(deposit)
        if FILES in backlog.pledged and (deposit.told.records or deposit.told.is_swayed):
            backlog.writers[deposit.told] = deposit.upto
        backlog.size -= deposit.size
        if not backlog.deposits:
            backlog.pledged = {}
        backlog.earlier.append(abridged(deposit.texts, _REMEMBERED_OF_EACH))
        while (
            sum(len(text) for texts in backlog.earlier for text in texts) > _REMEMBERED_CHARACTERS
        ):
            backlog.earlier.popleft()
