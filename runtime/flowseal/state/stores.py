"""What paths and custodians hold (flow rule 6).

A store is named by a folder's real path, or by a custodian's `host:port`.
"""

from collections.abc import Collection, Iterable
from itertools import product

from flowseal.flow import RecordId
from flowseal.state.database import Database
from flowseal.state.sessions import Session

Store = str


def share_data(a: Store, b: Store) -> bool:
    """Whether they are one store, or folders of which one lies inside the other."""
    shorter, longer = sorted((a.rstrip("/") + "/", b.rstrip("/") + "/"), key=len)
    return longer.startswith(shorter)


class Stores:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._held: dict[Store, set[RecordId]] = {}
        self._feeds: set[tuple[Store, Store]] = set(database.run("SELECT * FROM feeds"))

    def hold_deposits(self) -> None:
        """For a broker that starts. The arguments of earlier calls are gone, and never cleared."""
        with self._database.transaction():
            self._database.run(
                "INSERT OR IGNORE INTO holdings SELECT store, record "
                "FROM deposits JOIN taint USING (session) WHERE position < upto"
            )
            self._database.run("DELETE FROM deposits")
        self._held.clear()
        for store, record in self._database.run("SELECT store, record FROM holdings"):
            self._held.setdefault(store, set()).add(record)

    def hold(self, stores: Iterable[Store], records: Collection[RecordId]) -> None:
        rows = [(s, r) for s, r in product(stores, records) if r not in self._held.get(s, ())]

        def remember() -> None:
            for store, record in rows:
                self._held.setdefault(store, set()).add(record)

        if rows:
            with self._database.transaction():
                self._database.run_each("INSERT OR IGNORE INTO holdings VALUES (?, ?)", rows)
                self._database.after_commit(remember)

    def held_in(self, sources: Collection[Store]) -> set[RecordId]:
        near = (ids for s, ids in self._held.items() if any(share_data(s, o) for o in sources))
        return set().union(*near)

    def count(self) -> int:
        return len(set().union(*self._held.values()))

    def connect(self, sources: Iterable[Store], targets: Iterable[Store]) -> None:
        """Notes that a sandbox could copy from each source to each target."""
        if new := {(a, b) for a, b in product(sources, targets) if a != b} - self._feeds:
            with self._database.transaction():
                self._database.run_each("INSERT OR IGNORE INTO feeds VALUES (?, ?)", new)
                self._database.after_commit(lambda: self._feeds.update(new))

    def with_feeders(self, stores: Iterable[Store]) -> set[Store]:
        """These stores, and all from which a chain of sandboxes could have copied into them."""
        found: set[Store] = set()
        new = set(stores)
        while new:
            found |= new
            new = {a for a, b in self._feeds if any(share_data(b, s) for s in new)} - found
        return found

    def deposit(self, session: Session, server: str, stores: Iterable[Store]) -> None:
        """Unless `settle` follows, the stores hold all that the session holds now."""
        self._database.run_each(
            "INSERT OR REPLACE INTO deposits VALUES (?, ?, ?, ?)",
            ((session.id, server, store, len(session.order)) for store in stores),
        )

    def settle(self, session: Session, server: str) -> None:
        query = "DELETE FROM deposits WHERE session = ? AND server = ?"
        self._database.run(query, session.id, server)

    def forget(self) -> None:
        self._database.run("DELETE FROM holdings")
        self._database.run("DELETE FROM deposits")
        self._database.after_commit(self._held.clear)
