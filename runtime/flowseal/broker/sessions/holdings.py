"""Nothing launders (flow rule 6): what sandboxes, files and custodians hold.

A sandbox takes what it reads, and gives all that it has to what it changes. Memory changes first
and the disk follows, so a failed write loses nothing while the broker lives.
"""

from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field

from flowseal.broker.sessions.clearing import Clearing, Deposit, Memory, latest
from flowseal.declassify.shared.interface import Declassifier
from flowseal.flow import RecordId
from flowseal.flow.stores import FILES, Store, share_data
from flowseal.state.sessions import Session
from flowseal.state.tables import State


@dataclass(eq=False)
class Holder(Memory):
    """One sandbox, with the stores that it can use unseen."""

    sources: set[Store] = field(default_factory=set)
    targets: set[Store] = field(default_factory=set)  # folders that are not watched
    writing: Collection[Store] = ()  # the custodians of the write in flight
    can_change_files: bool = False
    changes: int = 0  # how often it was seen to


class Holdings:
    def __init__(self, state: State, declassifier: Declassifier) -> None:
        self._state, self._stores = state, state.stores
        self._unsaved: dict[Store, set[RecordId]] = {}
        self.unseen: set[Holder] = set()  # those with targets
        self.clearing = Clearing(state, declassifier, self.hold, self.save)

    def deposit(
        self,
        session: Session,
        server: str,
        holder: Holder,
        texts: Iterable[str],
        cleared: Set[RecordId],
        addressed: frozenset[str],
    ) -> None:
        """Part of the transaction that precedes a dispatch."""
        if not all(label.public for label in session.by_label) and (told := list(texts)):
            deposit = self.clearing.add(session, server, holder, told, cleared, addressed)
            deposit.pledge([FILES] if holder.can_change_files else [])
        self.give(holder, {*holder.targets, *holder.writing})
        self.save()

    def expose(self, holder: Holder, folders: Set[Store]) -> None:
        """From now on, the sandbox may copy to these at any time."""
        holder.targets |= folders
        if holder.targets:
            self.unseen.add(holder)
            self.give(holder, holder.targets)

    def dismiss(self, holder: Holder) -> None:
        self.give(holder, holder.targets)
        self.unseen.discard(holder)

    def give(self, holder: Holder, stores: Collection[Store]) -> None:
        if stores:
            sources = self._with_feeders(holder.sources)
            self.hold(stores, holder.records | self._records_in(sources))
            for deposit in latest(holder.deposits | self._deposits_in(sources)):
                deposit.reach(stores)

    def take(self, holder: Holder, files: Set[Store]) -> bool:
        """Whether it has gained anything by reading these."""
        had = len(holder.records), len(holder.deposits)
        for file in files:
            holder.records.update(self._stores.files.get(file, ()), self._unsaved.get(file, ()))
        for deposit in self.clearing:
            if not deposit.stores.isdisjoint(files):
                deposit.enter(holder)
        if gained := had != (len(holder.records), len(holder.deposits)):
            self.give(holder, {*holder.targets, *holder.writing})
        return gained

    def move(self, old: Collection[Store], new: Collection[Store]) -> None:
        """An old name keeps its records too: an editor moves a file away, then writes it anew."""
        tables = self._stores.files, self._unsaved
        self.hold(
            new, {record for file in old for table in tables for record in table.get(file, ())}
        )
        for deposit in self.clearing:
            if not deposit.stores.isdisjoint(old):
                deposit.reach(new)

    def hold(self, stores: Collection[Store], records: Set[RecordId]) -> None:
        for store in stores if records else ():
            self._unsaved.setdefault(store, set()).update(records)

    def files(self) -> set[Store]:
        """All that hold something."""
        loose = (store for store in self.not_yet_on_disk() if store.startswith(FILES))
        return set(self._stores.files).union(loose)

    def not_yet_on_disk(self) -> set[Store]:
        """The stores that hold something which the state does not list yet."""
        return set(self._unsaved).union(*(deposit.stores for deposit in self.clearing))

    async def inherited(self, session: Session, holder: Holder) -> set[RecordId]:
        """What comes with a result, that the session does not hold already."""
        return await self._held(holder, but=session) - session.holds

    async def held(self, holder: Holder) -> set[RecordId]:
        """All that a sandbox knows, or can read unseen."""
        return await self._held(holder, but=None)

    def save(self) -> None:
        if self._unsaved or not self.clearing.is_saved:
            # Losing this to a power cut leaves the pledges, which hold more, so no flush.
            with self._state.transaction(flush=False):
                self._stores.hold(self._unsaved)
                self.clearing.save()
                self._state.database.after_commit(self._unsaved.clear)

    @property
    def is_settled(self) -> bool:
        return self.clearing.is_settled and not self._unsaved

    def forget(self) -> None:
        """The operator's way out when a store taints every reader. Part of a transaction."""
        self._stores.forget()
        self._state.database.after_commit(self._unsaved.clear)
        self._state.database.after_commit(self.clearing.forget)

    async def _held(self, holder: Holder, but: Session | None) -> set[RecordId]:
        sources = self._with_feeders(holder.sources)

        def uncleared() -> list[Deposit]:
            found = holder.deposits | self._deposits_in(sources)
            return [deposit for deposit in found if deposit.backlog.session is not but]

        await self.clearing.wait_for(uncleared())
        return holder.records | self._records_in(sources) | self.clearing.at_stake(uncleared())

    def _with_feeders(self, stores: Set[Store]) -> set[Store]:
        """These stores, and all from which a chain of sandboxes could be copying into them."""
        found: set[Store] = set()
        new = set(stores)
        while new:
            found |= new
            feeding = (h for h in self.unseen if any(_among(target, new) for target in h.targets))
            new = {source for holder in feeding for source in holder.sources} - found
        return found

    def _records_in(self, sources: Collection[Store]) -> set[RecordId]:
        unsaved = (ids for store, ids in self._unsaved.items() if _among(store, sources))
        return self._stores.held_in(sources).union(*unsaved)

    def _deposits_in(self, sources: Collection[Store]) -> set[Deposit]:
        near = self.clearing if sources else ()
        return {one for one in near if any(_among(store, sources) for store in one.stores)}


def _among(store: Store, sources: Collection[Store]) -> bool:
    return any(share_data(store, source) for source in sources)
