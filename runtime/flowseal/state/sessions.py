"""Sessions and their taint (flow rule 2).

A session is in memory while it is in use or anything refers to it, and is then always one object.
"""

import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from operator import attrgetter
from weakref import WeakValueDictionary

from flowseal.flow import Label, RecordId
from flowseal.flow.conversations import DEFAULT, LONGEST_NAME, is_name
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.conversations import Conversations
from flowseal.state.database import AMONG, Database, damaged
from flowseal.state.questions import Questions
from flowseal.state.records import Records

OR = " or "  # between the members in a joint session's name
_NAMED_MEMBERS = 6
_ORPHANED_SECONDS = 400 * 24 * 3600  # longer than any broker keeps an idle session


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
    elsewhere: int = 0  # how many of its records came by way of other brokers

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
    def __init__(
        self,
        database: Database,
        records: Records,
        conversations: Conversations,
        questions: Questions,
        folder: StateFolder,
    ) -> None:
        self._conversations, self._questions = conversations, questions
        self._database, self._records, self._folder = database, records, folder
        self._loaded: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._joints: WeakValueDictionary[frozenset[int], Session] = WeakValueDictionary()
        self._kept: set[Session] = set()
        self.on_ended_elsewhere: Callable[[Session], None] = lambda session: None
        database.followers["sessions"] = self._follow

    async def _follow(self) -> None:
        loaded = {one.id: one for one in self._loaded.values()}
        size = "SELECT max(position) + 1 FROM taint WHERE session = sessions.id"
        query = f"SELECT id, ({size}) FROM sessions WHERE name IS NOT NULL AND id {AMONG}"
        sizes = dict(await self._database.run(query, list(loaded)))
        for number, session in loaded.items():
            if number not in sizes:
                for ended in self._end(session):
                    self.on_ended_elsewhere(ended)
            elif more := (sizes[number] or 0) - len(session.holds):
                await self._read_taint(session)
                session.elsewhere += more

    async def _read_taint(self, session: Session) -> None:
        query = "SELECT position, record FROM taint WHERE session = ? AND position >= ? ORDER BY 1"
        rows = await self._database.run(query, session.id, known := len(session.holds))
        if rows and rows[-1][0] + 1 != known + len(rows):
            raise damaged(self._database.name, "a session has lost a record")
        session.take(await self._records.labels(record for _, record in rows))

    def forget(self) -> None:
        for session in (*self._loaded.values(), *self._joints.values()):
            session.ended = True
        for copies in (self._loaded, self._joints, self._kept):
            copies.clear()

    async def find(self, name: str) -> Session | None:
        if (session := self._loaded.get(name)) is None:
            async with self._database.snapshot():
                number = await self._database.value("SELECT id FROM sessions WHERE name = ?", name)
                if number is not None and (session := self._loaded.get(name)) is None:
                    await self._read_taint(session := Session(number, name))
                    self._keep(session)
        return session

    async def open(self, name: str) -> Session:
        """The session of this name, made if it is new. At most once in a transaction."""
        await self._database.catch_up()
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
        database, names = self._database, sorted(others - {name})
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
                rows = f"SELECT DISTINCT CAST(? AS BIGINT), {columns} FROM {table} {theirs}"
                query = f"INSERT INTO {table} {rows} ON CONFLICT DO NOTHING"
                await database.run(query, heir.id, names)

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
                self._database.announce("sessions")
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
                        query = f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT DO NOTHING"
                        await self._database.run_each(query, rows)

    async def riders(self, session: Session) -> list[RecordId]:
        query = f"SELECT record FROM riders WHERE session {AMONG}"
        return await self._database.column(query, session.stands_for)

    async def knows_of(self, session: Session, record: RecordId) -> bool:
        query = f"SELECT 1 FROM mentions WHERE session {AMONG} AND record = ?"
        return record in session.holds or bool(
            await self._database.value(query, session.stands_for, record)
        )

    async def reset(self, session: Session) -> list[Session]:
        """Gives those that end when this is committed: it, and the joint ones that it is in."""
        database = self._database
        async with database.transaction():
            ending = self._with_joints(session)
            await database.run("UPDATE sessions SET name = NULL WHERE id = ?", session.id)
            await database.run("DELETE FROM tokens WHERE session = ? AND NOT roams", session.id)
            query = "UPDATE tokens SET session = ? WHERE session = ?"
            await database.run(query, await self._make(session.name), session.id)
            if session.name == DEFAULT:
                await self._conversations.delete_nameless()
            await self._questions.drop_of(session.id)
            await self.delete_ended(ending)
            database.announce("sessions")
            database.after_commit(lambda: self._end(session))
        return ending

    def _with_joints(self, session: Session) -> list[Session]:
        return [session, *(one for one in self._joints.values() if session in one.members)]

    def _end(self, session: Session) -> list[Session]:
        self._loaded.pop(session.name, None)
        for one in (ending := self._with_joints(session)):
            one.ended = True
            self._kept.discard(one)
        homes.remove(self._folder, session.id)
        return ending

    async def delete_ended(self, ending: Container[Session] = ()) -> None:
        async with self._database.transaction():
            joints = (one for one in self._joints.values() if not (one.ended or one in ending))
            await self._database.run(
                f"DELETE FROM sessions WHERE name IS NULL AND NOT id {AMONG} "
                "AND id NOT IN (SELECT session FROM deposits) AND (host IN ('', ?) OR used < ?)",
                [one.id for one in joints],
                *(self._database.sharing.host, time.time() - _ORPHANED_SECONDS),
            )

    async def delete_unused(self, before: float) -> None:
        """Those that hold nothing and have no token, so that nothing is lost with them."""
        lacks = "NOT EXISTS (SELECT 1 FROM {} WHERE session = sessions.id)".format
        tables = "taint", "tokens", "blocks", "question_sessions", "deposits"
        kept = " AND ".join(map(lacks, tables))
        async with self._database.transaction():
            spared = [*(one.id for one in self._loaded.values()), *homes.sessions(self._folder)]
            await self._database.run(
                f"DELETE FROM sessions WHERE name IS NOT NULL AND used < ? AND NOT id {AMONG} "
                f"AND {kept}",
                *(before, spared),
            )
            self._database.announce("sessions")

    async def remove_stale_homes(self) -> None:
        """Of the sessions that were reset at another broker."""
        if homed := homes.sessions(self._folder):
            query = f"SELECT id FROM sessions WHERE name IS NOT NULL AND id {AMONG}"
            for number in set(homed).difference(await self._database.column(query, homed)):
                homes.remove(self._folder, number)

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
        query = "SELECT name FROM sessions WHERE name IS NOT NULL AND used > ? ORDER BY used DESC"
        for name in await self._database.column(f"{query} LIMIT ?", since, most):
            (await self.open(name)).is_awake = True

    @property
    def awake(self) -> list[Session]:
        return [one for one in self._kept if one.is_awake]

    def private_taint(self) -> set[RecordId]:
        """What the sessions in use hold, and their next checks will need."""
        return {record for session in self.awake for record in session.private}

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
        """A joint one is only its own broker's to delete."""
        query = "INSERT INTO sessions (name, made, used, host) VALUES (?1, ?2, ?2, ?3)"
        host = "" if name else self._database.sharing.host
        return await self._database.insert(query, name, time.time(), host)

    def _keep(self, session: Session) -> None:
        self._loaded[session.name] = session
        self._kept.add(session)
