"""What paths and custodians hold (flow rule 6). `flow/stores.py` says how stores are named.

A custodian's holdings are every broker's. A path's are its host's, and those of any other host that
has seen the very same folder there. But for `load`, all here is part of its caller's transaction.
"""

import json
import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flowseal.flow import RecordId
from flowseal.flow.stores import FILES, Store, is_path, path_of, share_data
from flowseal.state.database import AMONG, Database
from flowseal.state.sessions import Session
from flowseal.state.settings import Settings

_PLEDGED = "FROM deposits JOIN taint USING (session) WHERE position < upto AND host = ?"


class Pledge(NamedTuple):
    """Another broker's word that a store may hold a session's first `upto` records."""

    host: str
    session: int
    store: Store
    upto: int


class Stores:
    def __init__(self, database: Database) -> None:
        self._database, self._host = database, database.sharing.host
        self._last = 0  # of the holdings that were read
        self.twins: dict[str, set[str]] = {}  # the folders that each other host shares with us
        # What only their rows may say. Disks cloned from one image pass for the same, so each host
        # stores and drops its own rows, and a mistake can only add labels.
        self.borrowed: set[tuple[Store, RecordId]] = set()

    async def load(self) -> dict[Store, set[RecordId]]:
        """For a broker that starts. The arguments of earlier calls are gone, and never cleared.

        A deposit in FILES stays, until it is known which files changed.
        """
        database, values = self._database, (self._host, FILES)
        async with database.transaction():
            rows = await database.run(f"SELECT store, record {_PLEDGED} AND store != ?", *values)
            await self.hold((_read(store), record) for store, record in rows)
            await database.run("DELETE FROM deposits WHERE host = ? AND store != ?", *values)
            return await self.held(anew=True)

    async def held(self, *, anew: bool) -> dict[Store, set[RecordId]]:
        """All, or what was added since this was last asked."""
        database, twins, last = self._database, self.twins, 0 if anew else self._last
        if anew:
            twins = {}
            for host, path in await database.run(
                "SELECT theirs.host, path FROM folders AS ours JOIN folders AS theirs "
                "USING (path, identity) WHERE ours.host = ?1 AND theirs.host != ?1",
                self._host,
            ):
                twins.setdefault(host, set()).add(_read(path))
        query = f"SELECT id, host, store, record FROM holdings WHERE id > ? AND host {AMONG}"
        rows = await database.run(query, last, ["", self._host, *twins])
        self.twins, self._last = twins, max((row[0] for row in rows), default=last)
        held: dict[Store, set[RecordId]] = {}
        if anew:
            self.borrowed.clear()
        for _, host, store, record in rows:
            if host in twins:
                if not any(share_data(path_of(_read(store)), top) for top in twins[host]):
                    continue
                self.borrowed.add((_read(store), record))
            held.setdefault(_read(store), set()).add(record)
        return held

    async def hold(self, held: Iterable[tuple[Store, RecordId]]) -> None:
        if rows := [(_stored(one), r, self._host if is_path(one) else "") for one, r in held]:
            query = "INSERT INTO holdings (store, record, host) VALUES (?, ?, ?)"
            await self._database.run_each(f"{query} ON CONFLICT DO NOTHING", rows)
            self._database.announce("holdings")

    async def drop(self, files: Iterable[Store]) -> None:
        if rows := [(_stored(one), self._host) for one in files]:
            await self._database.run_each("DELETE FROM holdings WHERE store = ? AND host = ?", rows)
            if self.twins:
                self._database.announce("stores")

    async def pledge(self, session: Session, server: str, upto: Mapping[Store, int]) -> None:
        """Until the next pledge, each store may hold so many of the session's first records."""
        query = "DELETE FROM deposits WHERE session = ? AND server = ? AND host = ?"
        await self._database.run(query, session.id, server, self._host)
        rows = ((server, _stored(one), end, self._host, session.id) for one, end in upto.items())
        # Another broker may have reset it, and been told to forget what the stores hold.
        query = "INSERT INTO deposits SELECT id, ?, ?, ?, ? FROM sessions WHERE id = ?"
        await self._database.run_each(query, rows)
        self._database.announce("holdings")

    async def pledged_elsewhere(self) -> list[Pledge]:
        """For the stores that we can read too."""
        query = "SELECT host, session, store, upto FROM deposits WHERE host != ?"
        rows = await self._database.run(query, self._host)
        pledges = (Pledge(host, session, _read(store), upto) for host, session, store, upto in rows)
        return [one for one in pledges if not is_path(one.store) or one.host in self.twins]

    async def at_stake(self, pledge: Pledge) -> set[RecordId]:
        query = "SELECT record FROM taint WHERE session = ? AND position < ?"
        return set(await self._database.column(query, pledge.session, pledge.upto))

    async def told(self, session: Session, server: str) -> list[tuple[str, ...]]:
        """The arguments that were last noted, oldest first."""
        query = "SELECT texts FROM told WHERE session = ? AND server = ?"
        stored = await self._database.value(query, min(session.stands_for), server)
        return list(map(tuple, json.loads(stored or "[]")))

    async def note_told(
        self, session: Session, server: str, texts: Iterable[tuple[str, ...]]
    ) -> None:
        key = min(session.stands_for), server
        await self._database.run("DELETE FROM told WHERE session = ? AND server = ?", *key)
        query = "INSERT INTO told SELECT id, ?2, ?3, ?4 FROM sessions WHERE id = ?1"
        await self._database.run(query, *key, time.time(), json.dumps(list(texts)))

    async def take_deposits(self) -> set[RecordId]:
        """Ends those that `load` left, and gives their records."""
        if records := set(await self._database.column(f"SELECT record {_PLEDGED}", self._host)):
            self._database.announce("holdings")
        await self._database.run("DELETE FROM deposits WHERE host = ?", self._host)
        return records

    async def note_folder(self, path: str, identity: str) -> bool:
        """Whether it is new."""
        row = self._host, _stored(path), identity
        query = "SELECT 1 FROM folders WHERE host = ? AND path = ? AND identity = ?"
        if is_new := not await self._database.value(query, *row):
            await self._database.run("INSERT INTO folders VALUES (?, ?, ?)", *row)
            self._database.announce("stores")
        return is_new

    async def watched(self, host: str = "") -> tuple[list[str], int, bool]:
        """The folders, when all changes there were accounted for, and whether no tool ran after."""
        stored = await Settings(self._database).get(_watched_at(host or self._host))
        roots, nanoseconds, stopped = json.loads(stored) if stored else ([], 0, True)
        return roots, nanoseconds, stopped

    async def note_watched(self, roots: Iterable[str], nanoseconds: int, stopped: bool) -> None:
        noted = json.dumps([sorted(roots), nanoseconds, stopped])
        await Settings(self._database).put(_watched_at(self._host), noted)

    async def forget(self) -> None:
        for table in ("holdings", "deposits"):
            await self._database.run(f"DELETE FROM {table}")
        self._database.announce("stores")


def identity_of(folder: str) -> str:
    return f"{os.statvfs(folder).f_fsid} {os.stat(folder).st_ino}"


def _watched_at(host: str) -> str:
    return f"watched {host}".strip()


def _stored(store: Store) -> str | bytes:
    """A file's name need not be UTF-8."""
    return store if store.isprintable() else store.encode(errors="surrogateescape")


def _read(stored: str | bytes) -> Store:
    return stored if isinstance(stored, str) else stored.decode(errors="surrogateescape")
