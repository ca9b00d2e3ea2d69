"""What paths and custodians hold (flow rule 6). `flow/stores.py` says how stores are named.

But for `load`, whatever writes here is part of its caller's transaction.
"""

import json
from collections.abc import Iterable, Mapping

from flowseal.flow import RecordId
from flowseal.flow.stores import FILES, Store
from flowseal.state.database import Database
from flowseal.state.sessions import Session


class Stores:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self) -> dict[Store, set[RecordId]]:
        """For a broker that starts. The arguments of earlier calls are gone, and never cleared.

        A deposit in FILES stays, until it is known which files changed.
        """
        async with self._database.transaction():
            await self._database.run(
                "INSERT OR IGNORE INTO holdings SELECT store, record FROM deposits "
                "JOIN taint USING (session) WHERE position < upto AND store != ?",
                FILES,
            )
            await self._database.run("DELETE FROM deposits WHERE store != ?", FILES)
        held: dict[Store, set[RecordId]] = {}
        for store, record in await self._database.run("SELECT store, record FROM holdings"):
            store = store if isinstance(store, str) else store.decode(errors="surrogateescape")
            held.setdefault(store, set()).add(record)
        return held

    async def hold(self, held: Iterable[tuple[Store, RecordId]]) -> None:
        rows = ((_stored(store), record) for store, record in held)
        await self._database.run_each("INSERT OR IGNORE INTO holdings VALUES (?, ?)", rows)

    async def drop(self, files: Iterable[Store]) -> None:
        rows = ((_stored(store),) for store in files)
        await self._database.run_each("DELETE FROM holdings WHERE store = ?", rows)

    async def pledge(self, session: Session, server: str, upto: Mapping[Store, int]) -> None:
        """Until the next pledge, each store may hold so many of the session's first records."""
        query = "DELETE FROM deposits WHERE session = ? AND server = ?"
        await self._database.run(query, session.id, server)
        rows = ((session.id, server, _stored(store), end) for store, end in upto.items())
        await self._database.run_each("INSERT INTO deposits VALUES (?, ?, ?, ?)", rows)

    async def take_deposits(self) -> set[RecordId]:
        """Ends those that `load` left, and gives their records."""
        query = "SELECT record FROM deposits JOIN taint USING (session) WHERE position < upto"
        records = set(await self._database.column(query))
        await self._database.run("DELETE FROM deposits")
        return records

    async def watched(self) -> tuple[list[str], int, bool]:
        """The folders, when all changes there were accounted for, and whether no tool ran after."""
        stored = await self._database.value("SELECT value FROM settings WHERE name = 'watched'")
        roots, nanoseconds, stopped = json.loads(stored) if stored else ([], 0, True)
        return roots, nanoseconds, stopped

    async def note_watched(self, roots: Iterable[str], nanoseconds: int, stopped: bool) -> None:
        noted = json.dumps([sorted(roots), nanoseconds, stopped])
        await self._database.run("REPLACE INTO settings VALUES ('watched', ?)", noted)

    async def forget(self) -> None:
        for table in ("holdings", "deposits"):
            await self._database.run(f"DELETE FROM {table}")


def _stored(store: Store) -> str | bytes:
    """A file's name need not be UTF-8."""
    return store if store.isprintable() else store.encode(errors="surrogateescape")
