"""What paths and custodians hold (flow rule 6). `flow/stores.py` says how stores are named."""

import json
from collections.abc import Collection, Iterable, Mapping, Set

from flowseal.flow import RecordId
from flowseal.flow.stores import FILES, Store, share_data
from flowseal.state.database import Database
from flowseal.state.sessions import Session


class Stores:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Files are apart, since they are many and are mostly looked up by name.
        self.files: dict[Store, set[RecordId]] = {}
        self._others: dict[Store, set[RecordId]] = {}

    def load(self) -> None:
        """For a broker that starts. The arguments of earlier calls are gone, and never cleared.

        A deposit in FILES stays, until it is known which files changed.
        """
        with self._database.transaction():
            self._database.run(
                "INSERT OR IGNORE INTO holdings SELECT store, record FROM deposits "
                "JOIN taint USING (session) WHERE position < upto AND store != ?",
                FILES,
            )
            self._database.run("DELETE FROM deposits WHERE store != ?", FILES)
        self._clear()
        for store, record in self._database.run("SELECT store, record FROM holdings"):
            store = store if isinstance(store, str) else store.decode(errors="surrogateescape")
            self._table_of(store).setdefault(store, set()).add(record)

    def hold(self, held: Mapping[Store, Set[RecordId]]) -> None:
        new = {s: ids - self._table_of(s).get(s, set()) for s, ids in held.items()}

        def remember() -> None:
            for store, records in new.items():
                if records:
                    self._table_of(store).setdefault(store, set()).update(records)

        if rows := [(_stored(store), r) for store, records in new.items() for r in records]:
            with self._database.transaction():
                self._database.run_each("INSERT OR IGNORE INTO holdings VALUES (?, ?)", rows)
                self._database.after_commit(remember)

    def held_in(self, sources: Collection[Store]) -> set[RecordId]:
        found: set[RecordId] = set()
        for source in sources:
            found.update(
                *(ids for s, ids in self._table_of(source).items() if share_data(s, source))
            )
        return found

    def all_held(self) -> set[RecordId]:
        return set().union(*self.files.values(), *self._others.values())

    def drop(self, files: Collection[Store]) -> None:
        with self._database.transaction():
            rows = ((_stored(store),) for store in files)
            self._database.run_each("DELETE FROM holdings WHERE store = ?", rows)
            self._database.after_commit(lambda: list(map(self.files.pop, files)))

    def pledge(self, session: Session, server: str, upto: Mapping[Store, int]) -> None:
        """Until the next pledge, each store may hold so many of the session's first records."""
        query = "DELETE FROM deposits WHERE session = ? AND server = ?"
        self._database.run(query, session.id, server)
        rows = ((session.id, server, *pledged) for pledged in upto.items())
        self._database.run_each("INSERT INTO deposits VALUES (?, ?, ?, ?)", rows)

    def take_deposits(self) -> set[RecordId]:
        """Ends those that `load` left, and gives their records. Part of a transaction."""
        query = "SELECT record FROM deposits JOIN taint USING (session) WHERE position < upto"
        records = {record for (record,) in self._database.run(query)}
        self._database.run("DELETE FROM deposits")
        return records

    def watched(self) -> tuple[list[str], int, bool]:
        """The folders, when all changes there were accounted for, and whether no tool ran after."""
        stored = self._database.value("SELECT value FROM settings WHERE name = 'watched'")
        roots, nanoseconds, stopped = json.loads(stored) if stored else ([], 0, True)
        return roots, nanoseconds, stopped

    def note_watched(self, roots: Iterable[str], nanoseconds: int, stopped: bool) -> None:
        noted = json.dumps([sorted(roots), nanoseconds, stopped])
        self._database.run("REPLACE INTO settings VALUES ('watched', ?)", noted)

    def forget(self) -> None:
        for table in ("holdings", "deposits"):
            self._database.run(f"DELETE FROM {table}")
        self._database.after_commit(self._clear)

    def _clear(self) -> None:
        self.files.clear()
        self._others.clear()

    def _table_of(self, store: Store) -> dict[Store, set[RecordId]]:
        return self.files if store.startswith(FILES) else self._others


def _stored(store: Store) -> str | bytes:
    """A file's name need not be UTF-8."""
    return store if store.isprintable() else store.encode(errors="surrogateescape")
