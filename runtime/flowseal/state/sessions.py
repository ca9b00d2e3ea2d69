"""Sessions, their taint, and the tokens that bind clients to them (flow rule 2)."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from flowseal.flow import Label, RecordId
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.places.leases import is_held
from flowseal.state.database import Database
from flowseal.state.records import Records

MAX_NAME_LENGTH = 200


@dataclass(eq=False)
class Session:
    """One life of a named session. A reset ends it and starts another under the same name."""

    id: int
    name: str
    # Its taint, in the order given. That only grows, so a length names an earlier taint.
    holds: dict[RecordId, Label] = field(default_factory=dict)
    by_label: dict[Label, list[RecordId]] = field(default_factory=dict)
    ended: bool = False
    # Of a joint session: those that its calls may belong to, and that get its results too.
    members: tuple["Session", ...] = ()

    def take(self, labels: Mapping[RecordId, Label]) -> None:
        self.holds.update(labels)
        for record, label in labels.items():
            self.by_label.setdefault(label, []).append(record)


@dataclass(frozen=True, slots=True)
class Bearer:
    """What a token opens."""

    session: Session
    roams: bool  # whether it reaches conversations' sessions too


class Sessions:
    def __init__(self, database: Database, records: Records, folder: StateFolder) -> None:
        self._database, self._records, self._folder = database, records, folder
        self._loaded: dict[str, Session] = {}

    async def names(self) -> list[str]:
        return await self._database.column(
            "SELECT name FROM sessions WHERE name NOT NULL AND NOT is_joint ORDER BY name"
        )

    async def find(self, name: str) -> Session | None:
        if name not in self._loaded:
            async with self._database.snapshot():
                number = await self._database.value("SELECT id FROM sessions WHERE name = ?", name)
                if number is not None and name not in self._loaded:
                    query = "SELECT record FROM taint WHERE session = ? ORDER BY position"
                    session = Session(number, name)
                    session.take(
                        await self._records.labels(await self._database.column(query, number))
                    )
                    self._loaded[name] = session
        return self._loaded.get(name)

    async def add_taint(
        self, session: Session, records: Iterable[RecordId]
    ) -> dict[RecordId, Label]:
        """Gives those that are new to the session. At most once in a transaction."""
        async with self._database.transaction():
            if new := await self._records.labels(r for r in records if r not in session.holds):
                await self._database.run_each(
                    "INSERT INTO taint VALUES (?, ?, ?)",
                    ((session.id, *row) for row in enumerate(new, len(session.holds))),
                )
                self._database.after_commit(lambda: session.take(new))
        return new

    async def mention(
        self, session: Session, records: Iterable[RecordId], riders: Iterable[RecordId]
    ) -> None:
        """Notes that the session was told these ids, though not what the records say.

        `riders` are what their stores hold, which it inherits if it is ever given their text.
        """
        if unread := [record for record in records if record not in session.holds]:
            async with self._database.transaction():
                for table, ids in (("mentions", unread), ("riders", riders)):
                    rows = ((session.id, record) for record in ids)
                    await self._database.run_each(
                        f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", rows
                    )

    async def riders(self, session: Session) -> list[RecordId]:
        return await self._database.column(
            "SELECT record FROM riders WHERE session = ?", session.id
        )

    async def knows_of(self, session: Session, record: RecordId) -> bool:
        query = "SELECT 1 FROM mentions WHERE session = ? AND record = ?"
        return record in session.holds or bool(
            await self._database.value(query, session.id, record)
        )

    async def reset(self, session: Session) -> None:
        def end() -> None:
            session.ended = True
            del self._loaded[session.name]

        async with self._database.transaction():
            await self._database.run("DELETE FROM tokens WHERE session = ?", session.id)
            await self._database.run("UPDATE sessions SET name = NULL WHERE id = ?", session.id)
            await self._database.run("INSERT INTO sessions (name) VALUES (?)", session.name)
            await self.delete_ended()
            self._database.after_commit(end)

    async def delete_ended(self) -> None:
        await self._database.run(
            "DELETE FROM sessions WHERE name IS NULL AND id NOT IN (SELECT session FROM deposits)"
        )

    async def delete_unused(self, made_before: float) -> None:
        """Those that hold nothing and have no token, so that nothing is lost with them."""

        def end() -> None:
            for _, name in unused:
                if (session := self._loaded.pop(name, None)) is not None:
                    session.ended = True

        async with self._database.transaction():
            unused = await self._database.run(
                "SELECT id, name FROM sessions WHERE name NOT NULL AND made < ? AND id NOT IN "
                "(SELECT session FROM taint UNION SELECT session FROM tokens "
                "UNION SELECT session FROM blocks)",
                made_before,
            )
            rows = (row[:1] for row in unused)
            await self._database.run_each("DELETE FROM sessions WHERE id = ?", rows)
            self._database.after_commit(end)

    async def count(self) -> int:
        return int(await self._database.value("SELECT count(name) FROM sessions"))

    async def open(self, name: str) -> Session:
        """The session of this name, made if it is new."""
        if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise UsageError(f"A session's name is 1 to {MAX_NAME_LENGTH} printable characters.")
        async with self._database.transaction():
            if (session := await self.find(name)) is not None:
                return session
            number = await self._database.insert("INSERT INTO sessions (name) VALUES (?)", name)
            made = Session(number, name)
            self._database.after_commit(lambda: self._loaded.update({name: made}))
        return made

    async def joint(self, members: Sequence[Session]) -> Session:
        """One that holds all that these hold now. It is another once any of them is reset."""
        numbers = sorted(one.id for one in members)
        name = f"{members[0].name[:100]}+{hashlib.sha256(str(numbers).encode()).hexdigest()[:16]}"
        if (joint := await self.find(name)) is None:
            async with self._database.transaction():
                joint = await self.open(name)
                await self._database.run("UPDATE sessions SET is_joint = 1 WHERE id = ?", joint.id)
        joint.members = tuple(members)
        await self.inherit(joint, members)
        return joint

    async def inherit(self, session: Session, others: Iterable[Session]) -> None:
        if new := [record for one in others for record in one.holds if record not in session.holds]:
            await self.add_taint(session, dict.fromkeys(new))

    async def issue_token(self, name: str, lease: int = 0, *, roams: bool = False) -> str:
        token = f"fls_{secrets.token_urlsafe(32)}"
        async with self._database.transaction():
            row = _digest(token), (await self.open(name)).id, time.time(), lease, roams
            await self._database.run("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", *row)
        return token

    async def delete_lapsed_tokens(self) -> None:
        """They open nothing, but would keep their sessions from counting as unused."""
        leased = await self._database.run("SELECT digest, lease FROM tokens WHERE lease")
        if lapsed := [(digest,) for digest, lease in leased if self._has_lapsed(lease)]:
            async with self._database.transaction():
                await self._database.run_each("DELETE FROM tokens WHERE digest = ?", lapsed)

    async def revoke_token(self, token: str) -> Session | None:
        """Gives the session that it opened, if any."""
        session = await self.for_token(token)
        async with self._database.transaction():
            await self._database.run("DELETE FROM tokens WHERE digest = ?", _digest(token))
        return session

    async def for_token(self, token: str) -> Session | None:
        return bearer.session if (bearer := await self.bearer(token)) else None

    async def bearer(self, token: str) -> Bearer | None:
        query = (
            "SELECT id, name, lease, roams FROM tokens JOIN sessions ON id = session "
            "WHERE digest = ?"
        )
        for number, name, lease, roams in await self._database.run(query, _digest(token)):
            session = None if name is None or self._has_lapsed(lease) else await self.find(name)
            if session is not None and session.id == number:  # or it was reset meanwhile
                return Bearer(session, bool(roams))
        return None

    def _has_lapsed(self, lease: int) -> bool:
        return bool(lease) and not is_held(self._folder.path, lease)


def _digest(token: str) -> bytes:
    """Only this is stored, so a copy of the state opens no session."""
    return hashlib.sha256(token.encode()).digest()
