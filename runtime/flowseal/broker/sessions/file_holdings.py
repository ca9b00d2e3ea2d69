"""Follows records from sandbox to file to sandbox (flow rule 6).

What happens to a file is put down to every sandbox that can reach it and has run meanwhile. A
folder that cannot be watched counts as read and changed, whole, by all that can reach it.
"""

import asyncio
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from flowseal.broker.sessions import file_events, file_moves
from flowseal.broker.sessions.file_events import Touch, Watcher
from flowseal.broker.sessions.holdings import Holder, Holdings
from flowseal.flow.stores import Store, file_at, folders_of, lies_in, path_of, share_data, within
from flowseal.policy.model import Server
from flowseal.sandbox.activity import Activity
from flowseal.sandbox.forkserver.plan import HOME
from flowseal.state.database import StateError
from flowseal.state.stores import identity_of
from flowseal.state.tables import State

# After a call, so that its last steps are not taken for activity when somebody else opens a file.
_SETTLING_SECONDS = 0.1
_PAUSE_SECONDS = 0.02  # so that the events of a build come in batches

log = logging.getLogger("flowseal")


@dataclass(eq=False)
class _Traced:
    holder: Holder
    readable: set[str]
    writable: set[str]
    began: int
    server: Server
    activity: Activity | None = None  # while it starts or ends, anything may be its doing
    kept: dict[str, bool] | None = None  # None once it has run again


def _outside(server: Server, path: str) -> str:
    real, home = server.on_host(path), server.reach.home
    is_at_home = lies_in(path, HOME) and real in (path, "")
    return home + path.removeprefix(HOME) if home and is_at_home else real


class FileHoldings:
    def __init__(self, state: State, holdings: Holdings) -> None:
        self._state, self._holdings = state, holdings
        self._watcher = Watcher()
        self._noted_roots: set[str] | None = None
        self._traced: dict[Holder, _Traced] = {}
        self._unwatched: dict[Holder, _Traced] = {}  # none of their folders is watched yet
        self._readable: set[str] = set()
        self._suspects: set[_Traced] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._looked_at = self._noted_at = file_events.now()
        self._note_is_due = True
        self._unsaved = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._identities: dict[str, str] = {}  # of the folders, as last noted
        # Changes by sandboxes that may have read what another broker's had only just written.
        self._ahead_of_news: dict[object, tuple[Holder, set[Store]]] = {}

    async def start(self, servers: Collection[Server]) -> None:
        await self._note_folders({path for one in servers for path in folders_of(one.reach)})
        await file_moves.catch_up(self._state, self._holdings)
        self._tasks = [asyncio.create_task(self._listen()), asyncio.create_task(self._keep_saved())]

    async def cover(self, servers: Collection[Server]) -> None:
        """Watches what a policy needs, besides what those before it did."""
        folders = {path for one in servers for path in folders_of(one.reach, writable=True)}
        # Files that hold records may lie where the policy now lets tools only read.
        self._readable = {path for one in servers for path in folders_of(one.reach)}
        held = [path for path in map(path_of, self._holdings.by_file) if not within(path, folders)]
        folders |= {top for top in self._readable if any(share_data(path, top) for path in held)}
        self._look(refresh=True)
        self._watcher.blind.clear()  # their cause may have been put right
        self._add(folders)
        await self._save()

    async def _note_folders(self, paths: Iterable[str]) -> None:
        """By these, brokers on one machine or a shared disk find that they see one folder."""
        if not self._state.sharing.is_shared:
            return
        for path in paths:
            with suppress(OSError):
                identity = identity_of(path)
                if identity != self._identities.get(path):
                    async with self._state.transaction():
                        if await self._state.stores.note_folder(path, identity):
                            await self._holdings.read_anew()
                    self._identities[path] = identity

    def watch(self, paths: Collection[str]) -> None:
        """For what is about to be changed from outside, perhaps where sandboxes only read."""
        self._add({top for top in self._readable if any(share_data(path, top) for path in paths)})

    def _add(self, folders: set[str]) -> None:
        watcher = self._watcher
        if tops := {top for top in folders if not watcher.root_of(top)} - watcher.blind:
            for top in sorted(tops):
                watcher.add(top)
            for holder, traced in list(self._unwatched.items()):
                if any(share_data(top, path) for top in tops for path in traced.readable):
                    self._traced[holder] = self._unwatched.pop(holder)
            if self._noted_roots is None:
                watcher.forget_events()  # our own listings, before any sandbox has run
            self._tasks[0].cancel()  # it may be waiting with nothing to listen to
            self._tasks[0] = asyncio.create_task(self._listen())

    def enter(self, server: Server, holder: Holder) -> None:
        """For a sandbox that is about to start, once the broker has searched its folders."""
        self._watcher.check_roots()
        self._look_between_calls()
        self._add(self._watcher.returned())
        self._give_to_kept(but=None)
        readable, writable = folders_of(server.reach), folders_of(server.reach, writable=True)
        traced = _Traced(holder, readable, writable, file_events.now(), server)
        holder.sources |= readable
        holder.can_change_files, holder.is_running = bool(writable), True
        self._go_blind(traced, self._watcher.blind)
        if any(share_data(root, path) for root in self._watcher.roots for path in readable):
            self._traced[holder] = traced
        else:
            self._unwatched[holder] = traced

    def follow(self, holder: Holder, activity: Activity) -> None:
        if traced := self._traced.get(holder):
            self._suspects.add(traced)
            traced.activity = activity
            self._look_soon()
        elif holder in self._unwatched:
            self._unwatched[holder].activity = activity

    def leave(self, holder: Holder) -> None:
        """Once all its processes are gone."""
        if traced := self._traced.get(holder):
            traced.activity = None
            self._look_between_calls()
            del self._traced[holder]
            self._suspects.discard(traced)
        self._unwatched.pop(holder, None)
        self._holdings.dismiss(holder)

    async def before_call(self, server: Server) -> None:
        if server.reach.folders:
            await self._note_folders(folders_of(server.reach))
            self._look(refresh=True)
            if len(self._traced) > 1 or not server.command:  # a client's own tool has none
                self._give_to_kept(but=None)
            self._note_is_due = True
            await self._save()

    @contextmanager
    def in_call(self, holder: Holder) -> Iterator[None]:
        """Its pledge then ends only together with the saving of what it has changed."""
        holder.calls += 1
        try:
            yield
        finally:
            holder.calls -= 1
            if holder.can_change_files and self._state.stores.twins:
                self._look_between_calls(refresh=False)

    async def after_call(self, holder: Holder) -> None:
        """Brings the holder up to date, also with what passes through files that stay open."""
        if (reader := self._traced.get(holder)) is None:
            return
        self._look(refresh=True)
        # Another broker's reader comes unannounced.
        self._give_to_kept(but=None if self._state.stores.twins else reader)
        if self._holdings.by_file or not self._holdings.is_settled or self._state.stores.twins:
            self._apply([Touch(path, file_at(path)) for path in self._kept(reader)], [reader])
        asyncio.get_running_loop().call_soon(self._look_between_calls)
        self._look_soon()
        await self._save()

    async def prune(self) -> None:
        """Forgets the files that were seen to go."""
        async with self._state.transaction():
            self._look(refresh=False)
            await self._holdings.save()
            await self._holdings.drop(
                file_moves.missing(self._holdings.by_file, self._watcher.roots)
            )

    async def close(self) -> None:
        """When no sandbox is left."""
        for holder in {*self._traced, *self._holdings.unseen}:
            self.leave(holder)
        if self._timer is not None:
            self._timer.cancel()
        await self._holdings.clearing.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        with suppress(StateError):  # the next start then takes it for a crash
            await self._holdings.save()
            await self.prune()
            self._note_is_due = True
            await self._save(stopped=True)
        self._watcher.close()

    async def _listen(self) -> None:
        while True:
            await self._watcher.wait()
            self._look_between_calls(refresh=False)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _keep_saved(self) -> None:
        while await self._unsaved.wait():
            self._unsaved.clear()
            with suppress(StateError):  # it is saved with the next call, or that call fails
                await self._save()

    async def _save(self, *, stopped: bool = False) -> None:
        """Also notes up to when all changes are accounted for. A crash is judged from there."""
        moment, roots = self._looked_at, set(self._watcher.roots)
        if changes := dict(self._ahead_of_news):
            await self._state.catch_up()
            for key, change in changes.items():
                if self._ahead_of_news.pop(key, None):
                    self._holdings.give(*change)
        notes = self._note_is_due and self._holdings.clearing.is_settled
        await self._holdings.save()
        if notes:
            self._note_is_due, self._noted_at = False, moment
        if notes or roots != self._noted_roots:
            async with self._state.transaction(flush=False):
                await self._state.stores.note_watched(roots, self._noted_at, stopped and notes)
            self._noted_roots = roots

    def _look_soon(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(
            _SETTLING_SECONDS, self._look_between_calls
        )

    def _look_between_calls(self, refresh: bool = True) -> None:
        self._look(refresh=refresh)
        self._unsaved.set()

    def _look(self, *, refresh: bool) -> None:
        """`refresh` forgets that sandboxes have run, if nothing that matters has happened."""
        watcher, moment = self._watcher, file_events.now()
        touches, moved = watcher.take()
        changed = any(touch.changed for touch in touches)
        if touches and not (changed or self._state.stores.twins):
            files, loose = self._holdings.by_file, self._holdings.clearing.stores()
            touches = [one for one in touches if one.store in files or one.store in loose]
        if refresh or touches or watcher.overflowed:
            surely = bool(touches) or watcher.overflowed
            for traced in self._traced.values():
                if traced.activity is None or traced.activity.has_run(surely=surely):
                    traced.kept = None
                    self._suspects.add(traced)
        if watcher.overflowed:
            watcher.overflowed = False
            log.warning("file events were lost, so busy tools' folders hold records as a whole")
            gone = file_moves.missing(self._holdings.files(), watcher.roots)
            file_moves.look_for(self._holdings, gone, watcher.roots, self._looked_at)
            for traced in self._suspects:
                self._go_blind(traced, watcher.roots)
        for traced in self._traced.values():
            self._go_blind(traced, watcher.blind)
        file_moves.follow_links(self._holdings, touches)
        # Before, for what is then read under its new name; after, for what was written first.
        file_moves.follow(self._holdings, moved, watcher.roots, self._looked_at)
        self._apply(touches, self._suspects)
        file_moves.follow(self._holdings, moved, watcher.roots, self._looked_at)
        # An event that came since may be the doing of one that has just been seen to run.
        if watcher.is_quiet:
            self._suspects.clear()
        self._looked_at = moment
        self._note_is_due |= changed and moment > self._noted_at + 10**9

    def _apply(self, touches: list[Touch], suspects: Collection[_Traced]) -> None:
        if not touches:
            return
        holdings, reads = self._holdings, [touch for touch in touches if touch.reads]
        read = {t: {one.store for one in reads if within(one.path, t.readable)} for t in suspects}
        changed = {traced: self._changed_by(traced, touches) for traced in suspects}
        # Their order is unknown, so each may have read what another wrote.
        gained = True
        while gained:
            for traced, stores in changed.items():
                holdings.give(traced.holder, stores)
            gained = sum(holdings.take(t.holder, stores) for t, stores in read.items()) > 0
        for traced, stores in changed.items():
            traced.holder.changes += bool(stores)
            if stores and self._state.stores.twins:
                self._ahead_of_news[object()] = traced.holder, stores

    def _changed_by(self, traced: _Traced, touches: list[Touch]) -> set[Store]:
        stores = set()
        for touch in touches:
            if touch.changed >= traced.began and within(touch.path, traced.writable):
                stores.add(touch.store)
                if touch.hidden:
                    stores |= {top for top in traced.writable if lies_in(touch.path, top)}
        return stores

    def _give_to_kept(self, but: _Traced | None) -> None:
        """A write through a mapping sends no event, so it is looked for when a reader may come."""
        for traced in self._traced.values():
            if traced is not but and traced.writable:
                written = (path for path, can_write in self._kept(traced).items() if can_write)
                self._apply(list(map(file_events.perhaps_changed, written)), [traced])

    def _kept(self, traced: _Traced) -> dict[str, bool]:
        if traced.kept is None and traced.activity is not None:
            try:
                kept = traced.activity.kept_files().items()
            except PermissionError:
                self._go_blind(traced, self._watcher.roots)
                return {}
            # A file may be open under two names, and then the writable one comes last.
            named = sorted((_outside(traced.server, path), writes) for path, writes in kept)
            traced.kept = {path: writes for path, writes in named if within(path, traced.readable)}
        return traced.kept or {}

    def _go_blind(self, traced: _Traced, roots: Iterable[str]) -> None:
        holder = traced.holder
        for root in roots:
            parts = {max(root, top, key=len) for top in traced.readable if share_data(root, top)}
            if not holder.sources.issuperset(map(file_at, parts)):
                holder.sources.update(map(file_at, parts))
                self._holdings.expose(holder, {p for p in parts if within(p, traced.writable)})
