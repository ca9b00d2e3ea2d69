"""Sessions, their taint, and the tokens that bind clients to them (flow rule 2)."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from flowseal.flow import Label, RecordId
from flowseal.messages.errors import UsageError
from flowseal.places.leases import is_held
from flowseal.state.database import Database
from flowseal.state.records import Records

MAX_NAME_LENGTH = 200


@dataclass(eq=False)
class Session:
    """One life of a named session. A reset ends it and starts another under the same name."""

    id: int
    name: str
    # The taint three ways. It only grows, so a length of `order` names an earlier taint.
    order: list[RecordId] = field(default_factory=list)
    holds: set[RecordId] = field(default_factory=set)
    by_label: dict[Label, list[RecordId]] = field(default_factory=dict)
    ended: bool = False


class Sessions:
    def __init__(self, database: Database, records: Records) -> None:
        self._database = database
        self._records = records
        self._loaded: dict[str, Session] = {}

    def names(self) -> list[str]:
        rows = self._database.run("SELECT name FROM sessions WHERE name NOT NULL ORDER BY name")
        return [name for (name,) in rows]

    def find(self, name: str) -> Session | None:
        if name not in self._loaded:
            number = self._database.value("SELECT id FROM sessions WHERE name = ?", name)
            if number is None:
                return None
            session = Session(number, name)
            query = "SELECT record FROM taint WHERE session = ? ORDER BY position"
            self._remember(session, [record for (record,) in self._database.run(query, number)])
            self._loaded[name] = session
        return self._loaded[name]

    def add_taint(self, session: Session, records: Iterable[RecordId]) -> list[RecordId]:
        """Gives those that are new to the session. At most once in a transaction."""
        new = [record for record in dict.fromkeys(records) if record not in session.holds]
        if new:
            with self._database.transaction():
                self._database.run_each(
                    "INSERT INTO taint VALUES (?, ?, ?)",
                    ((session.id, *row) for row in enumerate(new, len(session.order))),
                )
                self._database.after_commit(lambda: self._remember(session, new))
        return new

    def _remember(self, session: Session, records: list[RecordId]) -> None:
        labels = [self._records.label(record) for record in records]
        session.order += records
        session.holds.update(records)
        for record, label in zip(records, labels, strict=True):
            session.by_label.setdefault(label, []).append(record)

    def mention(
        self, session: Session, records: Iterable[RecordId], riders: Iterable[RecordId]
    ) -> None:
        """Notes that the session was told these ids, though not what the records say.

        `riders` are what their stores hold, which it inherits if it is ever given their text.
        """
        if unread := [record for record in records if record not in session.holds]:
            with self._database.transaction():
                for table, ids in (("mentions", unread), ("riders", riders)):
                    rows = ((session.id, record) for record in ids)
                    self._database.run_each(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", rows)

    def riders(self, session: Session) -> list[RecordId]:
        query = "SELECT record FROM riders WHERE session = ?"
        return [record for (record,) in self._database.run(query, session.id)]

    def knows_of(self, session: Session, record: RecordId) -> bool:
        query = "SELECT 1 FROM mentions WHERE session = ? AND record = ?"
        return record in session.holds or bool(self._database.value(query, session.id, record))

    def reset(self, session: Session) -> None:
        def end() -> None:
            session.ended = True
            del self._loaded[session.name]

        with self._database.transaction():
            self._database.run("DELETE FROM tokens WHERE session = ?", session.id)
            self._database.run("UPDATE sessions SET name = NULL WHERE id = ?", session.id)
            self._database.run("INSERT INTO sessions (name) VALUES (?)", session.name)
            self.delete_ended()
            self._database.after_commit(end)

    def delete_ended(self) -> None:
        self._database.run(
            "DELETE FROM sessions WHERE name IS NULL AND id NOT IN (SELECT session FROM deposits)"
        )

    def delete_unused(self, made_before: float) -> None:
        """Those that hold nothing and have no token, so that nothing is lost with them."""
        unused = self._database.run(
            "SELECT id, name FROM sessions WHERE name NOT NULL AND made < ? AND id NOT IN "
            "(SELECT session FROM taint UNION SELECT session FROM tokens "
            "UNION SELECT session FROM blocks)",
            made_before,
        )
        with self._database.transaction():
            self._database.run_each(
                "DELETE FROM sessions WHERE id = ?", (row[:1] for row in unused)
            )
        for _, name in unused:
            if (session := self._loaded.pop(name, None)) is not None:
                session.ended = True

    def count(self) -> int:
        return int(self._database.value("SELECT count(name) FROM sessions"))

    def open(self, name: str) -> Session:
        """The session of this name, made if it is new."""
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise UsageError(f"A session's name is 1 to {MAX_NAME_LENGTH} printable characters.")
        if (session := self.find(name)) is None:
            with self._database.transaction():
                number = self._database.insert("INSERT INTO sessions (name) VALUES (?)", name)
            session = self._loaded[name] = Session(number, name)
        return session

    def issue_token(self, name: str, lease: int = 0) -> str:
        session, token = self.open(name), f"fls_{secrets.token_urlsafe(32)}"
        with self._database.transaction():
            query = "INSERT INTO tokens VALUES (?, ?, ?, ?)"
            self._database.run(query, _digest(token), session.id, time.time(), lease)
        return token

    def delete_lapsed_tokens(self) -> None:
        """They open nothing, but would keep their sessions from counting as unused."""
        leased = self._database.run("SELECT digest, lease FROM tokens WHERE lease")
        if lapsed := [(digest,) for digest, lease in leased if self._has_lapsed(lease)]:
            with self._database.transaction():
                self._database.run_each("DELETE FROM tokens WHERE digest = ?", lapsed)

    def revoke_token(self, token: str) -> Session | None:
        """Gives the session that it opened, if any."""
        session = self.for_token(token)
        with self._database.transaction():
            self._database.run("DELETE FROM tokens WHERE digest = ?", _digest(token))
        return session

    def for_token(self, token: str) -> Session | None:
        query = "SELECT name, lease FROM tokens JOIN sessions ON id = session WHERE digest = ?"
        for name, lease in self._database.run(query, _digest(token)):
            if name is not None and not self._has_lapsed(lease):
                return self.find(name)
        return None

    def _has_lapsed(self, lease: int) -> bool:
        return bool(lease) and not is_held(self._database.path.parent, lease)


def _digest(token: str) -> bytes:
    """Only this is stored, so a copy of the state opens no session."""
    return hashlib.sha256(token.encode()).digest()
