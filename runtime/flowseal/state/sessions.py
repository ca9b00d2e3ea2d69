"""Sessions and their taint (flow rule 2).

A session is in memory while it is in use or anything refers to it, and is then always one object.
"""

import json
import time
from collections.abc import Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from operator import attrgetter
from weakref import WeakValueDictionary

from flowseal.flow import Label, RecordId
from flowseal.flow.conversations import DEFAULT, LONGEST_NAME, NAMELESS, is_name
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.database import Database
from flowseal.state.records import Records

OR = " or "  # between the members in a joint session's name
_NAMED_MEMBERS = 6
AMONG = "IN (SELECT value FROM json_each(?))"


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
    # A conversation's, or a joint one. Nobody says when these end, so only the latest are kept up.
    is_passing: bool = False
    is_awake: bool = False
    used: float = field(default_factory=time.time)

    def take(self, labels: Mapping[RecordId, Label]) -> None:
        self.holds.update(labels)
        for record, label in labels.items():
            self.by_label.setdefault(label, []).append(record)

    @property
    def private(self) -> list[RecordId]:
        return [one for label, ids in self.by_label.items() if not label.public for one in ids]

    @property
    def stands_for(self) -> list[int]:
        """The sessions that keep its blocks and mentions, since a joint one does not last."""
        return [one.id for one in self.members or (self,)]


class Sessions:
    def __init__(self, database: Database, records: Records, folder: StateFolder) -> None:
        self._database, self._records, self._folder = database, records, folder
        self._loaded: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._joints: WeakValueDictionary[frozenset[int], Session] = WeakValueDictionary()
        self._kept: set[Session] = set()

    async def find(self, name: str) -> Session | None:
        if (session := self._loaded.get(name)) is None:
            async with self._database.snapshot():
                number = await self._database.value("SELECT id FROM sessions WHERE name = ?", name)
                if number is not None and (session := self._loaded.get(name)) is None:
                    query = "SELECT record FROM taint WHERE session = ? ORDER BY position"
                    session = Session(number, name)
                    session.take(
                        await self._records.labels(await self._database.column(query, number))
                    )
                    self._keep(session)
        return session

    async def open(self, name: str) -> Session:
        """The session of this name, made if it is new. At most once in a transaction."""
        if (session := self._loaded.get(name)) is not None:
            return session
        if not is_name(name):
            raise UsageError(f"A session's name is 1 to {LONGEST_NAME} printable characters.")
        async with self._database.transaction():
            if (session := await self.find(name)) is not None:
                return session
            made = Session(await self._make(name), name)
            self._database.after_commit(lambda: self._keep(made))
        return made

    async def logged_as(self, name: str) -> list[Session]:
        """The session of this name, or the joint ones that still go by it."""
        joints = [one for one in self._joints.values() if one.name == name and not one.ended]
        return joints or list(filter(None, [await self.find(name)]))

    async def joint(self, members: Sequence[Session]) -> Session:
        """One that holds all that these hold now. It has no name on disk, so it is soon deleted."""
        key = frozenset(one.id for one in members)
        async with self._database.transaction():
            if (joint := self._joints.get(key)) is None:
                await self.delete_ended()
                # Those that hold something are the ones that a user may have to reset.
                names = [one.name for one in sorted(members, key=lambda one: not one.holds)]
                if len(names) > _NAMED_MEMBERS + 1:
                    names[_NAMED_MEMBERS:] = [f"{len(names) - _NAMED_MEMBERS} more"]
                joint = Session(await self._make(None), OR.join(names), members=tuple(members))
                joint.ended = any(one.ended for one in members)
                self._database.after_commit(lambda: self._joints.update({key: joint}))
            await self.add_taint(joint, (record for one in members for record in one.holds))
        return joint

    async def inherit(self, name: str, others: Set[str]) -> None:
        """Gives this session all that the others know, and the tries that they have spent."""
        database, names = self._database, json.dumps(sorted(others - {name}))
        theirs = f"WHERE session IN (SELECT id FROM sessions WHERE name {AMONG})"
        async with database.transaction():
            heir = await self.open(name)
            query = f"SELECT DISTINCT record FROM taint {theirs}"
            await self.add_taint(heir, await database.column(query, names))
            for table, columns in (
                ("mentions", "record"),
                ("riders", "record"),
                ("blocks", "member, at, records"),
                ("words", "at, is_typed, text"),
            ):
                copy = f"INSERT OR IGNORE INTO {table} SELECT DISTINCT ?, {columns} FROM {table}"
                await database.run(f"{copy} {theirs}", heir.id, names)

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
        records, riders = list(records), list(riders)
        for one in session.members or (session,):
            if unread := [record for record in records if record not in one.holds]:
                async with self._database.transaction():
                    for table, ids in (("mentions", unread), ("riders", riders)):
                        rows = ((one.id, record) for record in ids)
                        query = f"INSERT OR IGNORE INTO {table} VALUES (?, ?)"
                        await self._database.run_each(query, rows)

    async def riders(self, session: Session) -> list[RecordId]:
        query = f"SELECT record FROM riders WHERE session {AMONG}"
        return await self._database.column(query, json.dumps(session.stands_for))

    async def knows_of(self, session: Session, record: RecordId) -> bool:
        query = f"SELECT 1 FROM mentions WHERE session {AMONG} AND record = ?"
        return record in session.holds or bool(
            await self._database.value(query, json.dumps(session.stands_for), record)
        )

    async def reset(self, session: Session) -> list[Session]:
        """Gives those that end when this is committed: it, and the joint ones that it is in."""
        database = self._database

        def end() -> None:
            del self._loaded[session.name]
            for one in ending:
                one.ended = True
                self._kept.discard(one)
            homes.remove(self._folder, session.id)

        async with database.transaction():
            ending = [session, *(one for one in self._joints.values() if session in one.members)]
            await database.run("UPDATE sessions SET name = NULL WHERE id = ?", session.id)
            await database.run("DELETE FROM tokens WHERE session = ? AND NOT roams", session.id)
            query = "UPDATE tokens SET session = ? WHERE session = ?"
            await database.run(query, await self._make(session.name), session.id)
            if session.name == DEFAULT:
                await database.run("DELETE FROM conversations WHERE id >= ? AND id < ' '", NAMELESS)
            await self.delete_ended(ending)
            database.after_commit(end)
        return ending

    async def delete_ended(self, ending: Container[Session] = ()) -> None:
        async with self._database.transaction():
            joints = (one for one in self._joints.values() if not (one.ended or one in ending))
            await self._database.run(
                f"DELETE FROM sessions WHERE name IS NULL AND id NOT {AMONG} "
                "AND id NOT IN (SELECT session FROM deposits)",
                json.dumps([one.id for one in joints]),
            )

    async def delete_unused(self, before: float) -> None:
        """Those that hold nothing and have no token, so that nothing is lost with them."""
        lacks = "NOT EXISTS (SELECT 1 FROM {} WHERE session = sessions.id)".format
        kept = " AND ".join(map(lacks, ("taint", "tokens", "blocks")))
        async with self._database.transaction():
            spared = [*(one.id for one in self._loaded.values()), *homes.sessions(self._folder)]
            await self._database.run(
                f"DELETE FROM sessions WHERE name NOT NULL AND used < ? AND id NOT {AMONG} "
                f"AND {kept}",
                *(before, json.dumps(spared)),
            )

    async def use(self, session: Session) -> bool:
        """Whether this has woken it."""
        was_awake, last = session.is_awake, session.used
        session.is_awake, session.used = True, time.time()
        self._kept.add(session)
        if int(session.used) != int(last) or not was_awake:
            async with self._database.transaction(flush=False):
                query = "UPDATE sessions SET used = ? WHERE id = ?"
                await self._database.run(query, session.used, session.id)
        return not was_awake

    async def wake_latest(self, since: float, most: int) -> None:
        query = "SELECT name FROM sessions WHERE name NOT NULL AND used > ? ORDER BY used DESC"
        for name in await self._database.column(f"{query} LIMIT ?", since, most):
            (await self.open(name)).is_awake = True

    @property
    def awake(self) -> list[Session]:
        return [one for one in self._kept if one.is_awake]

    def rest(self, before: float, most_passing: int, busy: Container[object]) -> list[Session]:
        """Lets go of those last used before then, and of all but the latest passing ones."""
        passing = sorted((one for one in self.awake if one.is_passing), key=attrgetter("used"))
        idle = {*passing[:-most_passing], *(one for one in self._kept if one.used < before)}
        resting = [one for one in idle if one not in busy]
        for one in resting:
            one.is_awake = False
            self._kept.remove(one)
        return resting

    async def _make(self, name: str | None) -> int:
        query = "INSERT INTO sessions (name, used) VALUES (?, ?)"
        return await self._database.insert(query, name, time.time())

    def _keep(self, session: Session) -> None:
        self._loaded[session.name] = session
        self._kept.add(session)
