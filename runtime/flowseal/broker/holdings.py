"""Nothing launders (flow rule 6): what sandboxes, paths and custodians hold.

A call deposits its arguments. Until the declassifier has cleared a deposit, its sandbox and stores
count as holding all that the session held. Clearing runs when the broker is idle, or sooner when a
reader's label depends on it.
"""

import asyncio
from collections import deque
from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field

from flowseal.declassify.abridging import abridged
from flowseal.declassify.interface import Declassifier, Observation, Outcome
from flowseal.flow import Content, RecordId, joined
from flowseal.policy.model import Server
from flowseal.state.database import StateError
from flowseal.state.sessions import Session
from flowseal.state.stores import Store, share_data
from flowseal.state.tables import State

IDLE_SECONDS = 1.0
PATIENCE_SECONDS = 3.0  # how long a result waits for clearing before it assumes the worst
MAX_BACKLOG_CHARACTERS = 16 << 20
MAX_BACKLOG_DEPOSITS = 1000
_BATCH_CHARACTERS = 20_000
_REMEMBERED_CHARACTERS = 40_000
_REMEMBERED_OF_EACH = 2_000


def readable_stores(server: Server) -> set[Store]:
    return {folder.path for folder in server.reach.folders} | set(map(str, server.reach.custodians))


def writable_stores(server: Server) -> set[Store]:
    folders = {folder.path for folder in server.reach.folders if folder.writable}
    return folders | set(map(str, server.reach.custodians))


@dataclass(eq=False)
class _Deposit:
    """The arguments of calls made while the session held its first `upto` records."""

    texts: list[str]
    size: int
    upto: int
    cleared: Set[RecordId]
    sandbox: set[RecordId]  # what the sandbox that was told holds


@dataclass(eq=False)
class _Backlog:
    session: Session
    server: str
    stores: set[Store]
    deposits: deque[_Deposit] = field(default_factory=deque)
    size: int = 0
    on_disk: int = 0  # the `upto` that would be held after a crash
    # Cleared arguments, so that a record told in slices is still recognised.
    earlier: deque[tuple[str, ...]] = field(default_factory=deque)
    clearing: asyncio.Task[None] | None = None


class Holdings:
    def __init__(self, state: State, declassifier: Declassifier) -> None:
        self._state = state
        self._declassifier = declassifier
        self._backlogs: dict[tuple[Session, str], _Backlog] = {}
        self._idle_timer: asyncio.TimerHandle | None = None

    def deposit(
        self,
        session: Session,
        server: Server,
        sandbox: set[RecordId],
        texts: Iterable[str],
        cleared: Set[RecordId] = frozenset(),
        carried: Collection[RecordId] = (),
    ) -> None:
        """Part of the transaction that precedes a dispatch."""
        stores, database = self._state.stores, self._state.database
        targets = writable_stores(server)
        stores.connect(readable_stores(server), targets)
        stores.hold(targets, carried)
        sandbox.update(carried)
        if all(label.public for label in session.by_label) or not (told := list(texts)):
            return
        backlog = self._backlogs.setdefault(
            (session, server.name), _Backlog(session, server.name, targets)
        )
        deposit = _Deposit(told, sum(map(len, told)), len(session.order), cleared, sandbox)
        if deposit.upto > backlog.on_disk:
            stores.deposit(session, server.name, targets)
        database.after_commit(lambda: self._queue(backlog, deposit))

    def _queue(self, backlog: _Backlog, deposit: _Deposit) -> None:
        backlog.on_disk = deposit.upto
        backlog.size += deposit.size
        # The first deposit may be with the declassifier now, so nothing is added to it.
        last = backlog.deposits[-1] if len(backlog.deposits) > 1 else None
        if (
            last is not None
            and (last.upto, last.cleared) == (deposit.upto, deposit.cleared)
            and last.sandbox is deposit.sandbox
            and last.size + deposit.size <= _BATCH_CHARACTERS
        ):
            last.texts += deposit.texts
            last.size += deposit.size
        else:
            backlog.deposits.append(deposit)
        while len(backlog.deposits) > 1 and (
            backlog.size > MAX_BACKLOG_CHARACTERS or len(backlog.deposits) > MAX_BACKLOG_DEPOSITS
        ):
            self._settle(backlog, self._at_stake(backlog, backlog.deposits[0]))
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._clear_all)

    async def inherited(self, session: Session, server: Server) -> set[RecordId]:
        """What the server's stores hold that the session does not."""
        sources = self._state.stores.with_feeders(readable_stores(server))
        others = [b for b in self._feeding(sources) if b.session is not session]
        uncleared = await self._uncleared(others)
        return (uncleared | self._state.stores.held_in(sources)) - session.holds

    async def held(self, session: Session, server: Server, sandbox: set[RecordId]) -> set[RecordId]:
        """All that a sandbox holds or can read from its stores."""
        sources = self._state.stores.with_feeders(readable_stores(server))
        own = self._backlogs.get((session, server.name))
        uncleared = await self._uncleared({*self._feeding(sources), *([own] if own else [])})
        return uncleared | sandbox | self._state.stores.held_in(sources)

    @property
    def is_settled(self) -> bool:
        return not any(backlog.deposits for backlog in self._backlogs.values())

    def forget(self) -> None:
        """The operator's way out when a store taints every reader. Part of a transaction."""

        def detach() -> None:
            for backlog in self._backlogs.values():
                backlog.on_disk = 0
                for deposit in backlog.deposits:
                    deposit.sandbox.update(self._at_stake(backlog, deposit))
                backlog.deposits.clear()
                backlog.size = 0

        self._state.stores.forget()
        self._state.database.after_commit(detach)

    async def close(self) -> None:
        """Clears what it can in the time allowed. The rest is held for good."""
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        await self._uncleared([backlog for backlog in self._backlogs.values() if backlog.stores])
        for backlog in self._backlogs.values():
            if backlog.clearing is not None:
                backlog.clearing.cancel()

    def _feeding(self, sources: Collection[Store]) -> list[_Backlog]:
        return [
            backlog
            for backlog in (self._backlogs.values() if sources else ())
            if backlog.deposits and any(share_data(a, b) for a in backlog.stores for b in sources)
        ]

    async def _uncleared(self, backlogs: Collection[_Backlog]) -> set[RecordId]:
        """Waits a little for these backlogs to clear, and gives what is still at stake in them."""
        if tasks := [self._start_clearing(backlog) for backlog in backlogs if backlog.deposits]:
            await asyncio.wait(tasks, timeout=PATIENCE_SECONDS)
        held = (b.session.order[: b.deposits[-1].upto] for b in backlogs if b.deposits)
        return {r for ids in held for r in ids if not self._state.records.label(r).public}

    def _clear_all(self) -> None:
        for key, backlog in list(self._backlogs.items()):
            if backlog.deposits:
                self._start_clearing(backlog)
            elif backlog.session.ended:
                del self._backlogs[key]

    def _start_clearing(self, backlog: _Backlog) -> asyncio.Task[None]:
        if backlog.clearing is None or backlog.clearing.done():
            backlog.clearing = asyncio.create_task(self._clear(backlog))
        return backlog.clearing

    async def _clear(self, backlog: _Backlog) -> None:
        with suppress(StateError):  # the deposit then stays, which is the safe side
            while backlog.deposits:
                deposit = backlog.deposits[0]
                held = await self._not_cleared(backlog, deposit, self._at_stake(backlog, deposit))
                if backlog.deposits and backlog.deposits[0] is deposit:
                    self._settle(backlog, held)

    async def _not_cleared(
        self, backlog: _Backlog, deposit: _Deposit, records: set[RecordId]
    ) -> set[RecordId]:
        if not records:
            return records
        told = Observation(tuple(deposit.texts), already_sent=tuple(backlog.earlier))
        verdict = await self._declassifier.clear(records, told)
        if verdict.outcome in (Outcome.SAFE, Outcome.MATCHED):
            return records & verdict.records
        if verdict.outcome is Outcome.UNREADABLE and (unreadable := records & verdict.records):
            rest = await self._not_cleared(backlog, deposit, records - unreadable)
            erased = set(filter(self._state.records.is_erased, unreadable))
            return rest | erased | self._stand_in(backlog, deposit, unreadable - erased)
        return records

    def _stand_in(
        self, backlog: _Backlog, deposit: _Deposit, unreadable: set[RecordId]
    ) -> set[RecordId]:
        """What was said while the session held an image, under the image's label.

        Holding the image itself would block every later reader of the store, for good.
        """
        if not unreadable:
            return set()
        label = joined(map(self._state.records.label, unreadable))
        return {self._state.records.add(Content(label, "\n".join(deposit.texts)), backlog.server)}

    def _at_stake(self, backlog: _Backlog, deposit: _Deposit) -> set[RecordId]:
        # A store holds less than its sandbox only after the operator has had it forgotten.
        held = deposit.sandbox.intersection(
            *(self._state.stores.held_in([s]) for s in backlog.stores)
        )
        open_ = set(backlog.session.order[: deposit.upto]) - deposit.cleared - held
        return {record for record in open_ if not self._state.records.label(record).public}

    def _settle(self, backlog: _Backlog, held: set[RecordId]) -> None:
        """Ends the oldest deposit: its sandbox and stores hold `held`, and nothing else of it."""
        deposit = backlog.deposits[0]
        last = len(backlog.deposits) == 1
        # Losing this commit to a power cut leaves the deposit, which holds more, so no flush.
        with self._state.transaction(flush=False):
            self._state.stores.hold(backlog.stores, held)
            if last:
                self._state.stores.settle(backlog.session, backlog.server)
        deposit.sandbox.update(held)
        backlog.deposits.popleft()
        backlog.size -= deposit.size
        if last:
            backlog.on_disk = 0
        backlog.earlier.append(abridged(deposit.texts, _REMEMBERED_OF_EACH))
        while (
            sum(len(text) for texts in backlog.earlier for text in texts) > _REMEMBERED_CHARACTERS
        ):
            backlog.earlier.popleft()
