"""Nothing launders (flow rule 6): what sandboxes, files and custodians hold.

A sandbox takes what it reads, and gives all that it has to what it changes. Memory changes first
and the disk follows, so a failed write loses nothing while the broker lives.
"""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from flowseal.broker.sessions.clearing import Clearing, Deposit, Memory, latest
from flowseal.broker.sessions.elsewhere import Elsewhere
from flowseal.broker.sessions.file_covers import Covers
from flowseal.declassify.shared.interface import Declassifier
from flowseal.flow import Reach, RecordId
from flowseal.flow.integrity.writers import SWAYED
from flowseal.flow.stores import FILES, Store, file_at, folders_of, sharing_data_with
from flowseal.state.records import SWAYED_ORIGIN
from flowseal.state.sessions import Session
from flowseal.state.tables import State


@dataclass(eq=False)
class Holder(Memory):
    """One sandbox, with the stores that it can use unseen."""

    sources: set[Store] = field(default_factory=set)
    # Files that are sources only until it is known what other brokers had put there.
    just_read: set[Store] = field(default_factory=set)
    targets: set[Store] = field(default_factory=set)  # files and folders that are not watched
    writing: Collection[Store] = ()  # the custodians of the write in flight
    can_change_files: bool = False
    changes: int = 0  # how often it was seen to
    covers: Covers = field(default_factory=Covers)
    told: set[str] = field(default_factory=set)  # the atoms of its calls' arguments


def unconfined(reach: Reach, custodians: Set[Store] = frozenset()) -> Holder:
    """For a call made outside any sandbox. It is taken to read and change all that it can reach."""
    readable, writable = folders_of(reach), folders_of(reach, writable=True)
    sources = {*readable, *map(file_at, readable), *custodians}
    covers = Covers(reach, are_made=False)
    return Holder(sources=sources, targets=writable, can_change_files=bool(writable), covers=covers)


class Holdings:
    def __init__(self, state: State, declassifier: Declassifier) -> None:
        self._state = state
        self._swayed: set[RecordId] = set()  # the id of SWAYED, if stored. No session holds it.
        # Files are apart, since they are many and are mostly looked up by name.
        self.by_file: dict[Store, set[RecordId]] = {}
        self._others: dict[Store, set[RecordId]] = {}
        self._unsaved: set[tuple[Store, RecordId]] = set()
        self.unseen: set[Holder] = set()  # those with targets
        self.clearing = Clearing(state, declassifier, self.hold, self.save)
        self._elsewhere = Elsewhere(state)

    async def load(self) -> None:
        async with self._state.transaction():
            await self._take_in(await self._state.stores.load())
            self._state.followers.update({"holdings": self._follow, "stores": self.read_anew})

    async def _follow(self) -> None:
        await self._take_in(await self._state.stores.held(anew=False))

    async def read_anew(self) -> None:
        """When another broker may have removed holdings or pledges. Part of a transaction."""
        stored = await self._state.stores.held(anew=True)
        for store, record in self._unsaved:
            stored.setdefault(store, set()).add(record)
        self.by_file.clear()
        self._others.clear()
        self.clearing.pledge_again()
        await self._take_in(stored)

    async def _take_in(self, stored: Mapping[Store, set[RecordId]]) -> None:
        for store, records in stored.items():
            self._table_of(store).setdefault(store, set()).update(records)
        self._swayed = self._swayed or await self._state.records.find([SWAYED])
        await self._elsewhere.follow()

    async def wait_for_others(
        self, holder: Holder, stores: Set[Store], but: Session | None
    ) -> None:
        """Until other brokers have cleared what they gave to these, or to the holder's sources."""
        if self._state.sharing.is_shared and (sources := holder.sources | stores):
            await self._elsewhere.wait_for(self._with_feeders(sources), but)

    async def deposit(
        self,
        session: Session,
        server: str,
        holder: Holder,
        texts: Iterable[str],
        cleared: Set[RecordId],
        addressed: frozenset[str],
    ) -> None:
        """Part of the transaction that precedes a dispatch."""
        # After a crash, a pledge is all that shows a stranger's words may be in a file.
        matters = holder.is_swayed and holder.can_change_files
        matters = matters or not all(label.public for label in session.by_label)
        if matters and (told := list(texts)):
            deposit = self.clearing.add(session, server, holder, told, cleared, addressed)
            deposit.pledge([FILES] if holder.can_change_files else [])
        self.give(holder, {*holder.targets, *holder.writing})
        await self.save()

    async def sway(self, holder: Holder, *, wholly: bool = False) -> None:
        """Outside any transaction. `wholly` spoils what it returns, too."""
        if not self._swayed:
            self._swayed.add(await self._state.records.add(SWAYED, SWAYED_ORIGIN))
        holder.is_swayed = True
        holder.records |= self._swayed if wholly else set()

    def expose(self, holder: Holder, folders: Set[Store]) -> None:
        """From now on, the sandbox may copy to these at any time."""
        holder.targets |= folders
        if holder.targets:
            self.unseen.add(holder)
            self.give(holder, holder.targets)

    def dismiss(self, holder: Holder) -> None:
        self.give(holder, holder.targets)
        self.unseen.discard(holder)
        holder.is_running = False

    def give(self, holder: Holder, stores: Collection[Store]) -> None:
        if stores:
            sources = self._with_feeders(holder.sources)
            swayed = self._swayed if holder.is_swayed else set()
            self.hold(stores, holder.records | self._records_in(sources) | swayed)
            for deposit in latest(holder.deposits | self._deposits_in(sources)):
                deposit.reach(stores)
                deposit.pledge(holder.targets)  # after a crash, nobody would look for them

    def take(self, holder: Holder, files: Set[Store]) -> bool:
        """Whether it has gained anything by reading these."""
        had = len(holder.records), len(holder.deposits)
        if self._state.stores.twins:
            holder.just_read |= {one for one in files if one[len(FILES) :] not in holder.sources}
            holder.sources |= files
        for file in files:
            holder.records.update(self.by_file.get(file, ()))
        for deposit in self.clearing:
            if not deposit.stores.isdisjoint(files):
                deposit.enter(holder)
        if gained := had != (len(holder.records), len(holder.deposits)):
            self.give(holder, {*holder.targets, *holder.writing})
        return gained

    def move(self, old: Collection[Store], new: Collection[Store]) -> None:
        """An old name keeps its records too: an editor moves a file away, then writes it anew."""
        self.hold(new, {record for file in old for record in self.by_file.get(file, ())})
        for deposit in self.clearing:
            if not deposit.stores.isdisjoint(old):
                deposit.reach(new)

    def hold(self, stores: Collection[Store], records: Set[RecordId]) -> None:
        for store in stores if records else ():
            held = self._table_of(store).setdefault(store, set())
            self._unsaved.update((store, record) for record in records if record not in held)
            if borrowed := self._state.stores.borrowed:
                self._unsaved |= (now_ours := borrowed & {(store, record) for record in records})
                borrowed -= now_ours
            held.update(records)

    def files(self) -> set[Store]:
        """All that hold something, or may."""
        return {*self.by_file, *(s for s in self.clearing.stores() if s.startswith(FILES))}

    def all_held(self) -> set[RecordId]:
        return set().union(*self.by_file.values(), *self._others.values())

    async def inherited(self, session: Session, holder: Holder) -> set[RecordId]:
        """What comes with a result, that the session does not hold already."""
        if session.members:  # one of them may lack what another holds
            return await self.held(holder)
        return {r for r in await self._held(holder, but=session) if r not in session.holds}

    async def held(self, holder: Holder) -> set[RecordId]:
        """All that a sandbox knows, or can read unseen."""
        return await self._held(holder, but=None)

    def sources_of(self, holder: Holder) -> set[RecordId]:
        """The records whose writers may have had a hand in what it returns."""
        return holder.records | self._records_in(self._with_feeders(holder.sources))

    async def save(self) -> None:
        if self._unsaved or self.clearing.unsaved_pledges():
            # Losing this to a power cut leaves the pledges, which hold more, so no flush.
            async with self._state.transaction(flush=False):
                # Taken at one instant, so that no pledge ends before what replaces it is saved.
                held, pledges = set(self._unsaved), self.clearing.unsaved_pledges()
                await self._state.stores.hold(held)
                self._state.after_commit(partial(self._unsaved.difference_update, held))
                for backlog, pledged in pledges.items():
                    await self._state.stores.pledge(backlog.session, backlog.server, pledged)
                    self._state.after_commit(partial(setattr, backlog, "on_disk", pledged))
            for backlog in filter(self.clearing.is_seen_elsewhere, pledges):
                self.clearing.start(backlog)  # Other brokers' readers cannot hurry it themselves.

    async def drop(self, files: Collection[Store]) -> None:
        """Part of the transaction in which they were found to be gone."""
        for file in files:
            self._unsaved -= {(file, record) for record in self.by_file.pop(file)}
        await self._state.stores.drop(files)

    @property
    def is_settled(self) -> bool:
        return self.clearing.is_settled and not self._unsaved

    async def forget(self) -> None:
        """The operator's way out when a store taints every reader. Part of a transaction."""
        await self._state.stores.forget()
        for clear in (self.by_file.clear, self._others.clear, self._unsaved.clear):
            self._state.after_commit(clear)
        self._state.after_commit(self.clearing.forget)

    async def _held(self, holder: Holder, but: Session | None) -> set[RecordId]:
        sources = self._with_feeders(holder.sources)

        def uncleared() -> list[Deposit]:
            found = holder.deposits | self._deposits_in(sources)
            return [deposit for deposit in found if deposit.backlog.session is not but]

        read, holder.just_read = holder.just_read, set()
        await self.wait_for_others(holder, frozenset(), but)
        if read and not self._elsewhere.at_stake(read):
            holder.records |= self._records_in(read)
            holder.sources -= read - holder.just_read
        else:
            holder.just_read |= read
        await self.clearing.wait_for(uncleared())
        held = holder.records | self._records_in(sources) | self.clearing.at_stake(uncleared())
        return held - self._swayed

    def _with_feeders(self, stores: Set[Store]) -> set[Store]:
        """These stores, and all from which a chain of sandboxes could be copying into them."""
        found: set[Store] = set()
        new = set(stores)
        while new:
            found |= new
            is_near = sharing_data_with(new)
            feeding = (holder for holder in self.unseen if any(map(is_near, holder.targets)))
            new = {source for holder in feeding for source in holder.sources} - found
        return found

    def _records_in(self, sources: Collection[Store]) -> set[RecordId]:
        is_near = sharing_data_with(sources)
        files = self.by_file if any(source.startswith(FILES) for source in sources) else {}
        held = chain(files.items(), self._others.items() if sources else ())
        near = (records for store, records in held if is_near(store))
        return self._elsewhere.at_stake(sources).union(*near)

    def _table_of(self, store: Store) -> dict[Store, set[RecordId]]:
        return self.by_file if store.startswith(FILES) else self._others

    def _deposits_in(self, sources: Collection[Store]) -> set[Deposit]:
        is_near = sharing_data_with(sources)
        return {one for one in (self.clearing if sources else ()) if any(map(is_near, one.stores))}
