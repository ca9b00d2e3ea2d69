"""Runs the tables' statements on PostgreSQL, for one person.

A transaction that may write holds that person's lock, and begins by taking in what other brokers
have changed. So within it, as with SQLite, the copies in memory are as the database is.
"""

import asyncio
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from flowseal.state.database import AMONG, Database, Mode, StateError
from flowseal.state.postgres.connections import (
    FAILURES,
    OUTAGES,
    Connection,
    cause_of,
    to_its_end,
)
from flowseal.state.postgres.lease import Lease
from flowseal.state.postgres.schema import TABLES
from flowseal.state.sqlite.migrations import FORMAT_VERSION


@lru_cache(maxsize=1024)
def translated(sql: str) -> str:
    """The tables' statements are in SQLite's spelling, and their texts hold no value."""
    numbers = itertools.count(1)
    sql = sql.replace(AMONG, "= ANY(?)").replace("group_concat(", "string_agg(")
    sql = re.sub(r"CAST\((\w+) AS BLOB\)", r"bytes_of(\1)", sql)
    return re.sub(r"\?(\d*)", lambda found: f"${found[1] or next(numbers)}", sql)


class Postgres(Database):
    def __init__(self, lease: Lease, person: int = 0, first: "Postgres | None" = None) -> None:
        """`first` is the one for the policy's user, which this is unless it is given."""
        super().__init__("The database", lease)
        self._lease, self.person = lease, person
        self._connection: Connection | None = None
        self._mode: Mode = "snapshot"
        self._has_written = False
        self._just_caught_up: asyncio.Task[Any] | None = None  # until it next waits
        self._version = -1
        self._news: dict[str, int] = {}
        self._everybodys: WeakValueDictionary[int, Postgres] = (
            first._everybodys if first else WeakValueDictionary()
        )
        self._everybodys[person] = self
        if first is None:
            lease.on_renewal = self._look_for_news

    async def of_person(self, name: str) -> Database:
        query = "SELECT id FROM people WHERE name = ?"
        if (person := await self.value(query, name)) is None and self._lease.host:
            await self.run("INSERT INTO people (name) VALUES (?) ON CONFLICT DO NOTHING", name)
            person = await self.value(query, name)
        if person is None:
            raise StateError(f"Nobody has signed in as {name}.")
        return Postgres(self._lease, person, self)

    async def people(self) -> list[str]:
        return await self.column("SELECT name FROM people WHERE id != 0 ORDER BY name")

    # News.

    async def catch_up(self) -> None:
        query = "SELECT version FROM people WHERE id = ?"
        if self.is_in_transaction or self._just_caught_up is asyncio.current_task():
            return
        if await self.value(query, self.person) != self._version:
            async with self.snapshot():
                await self._follow()
        self._just_caught_up = asyncio.current_task()
        asyncio.get_running_loop().call_soon(setattr, self, "_just_caught_up", None)

    async def _look_for_news(self) -> None:
        """So that a broker with no calls also ends the sandboxes of a session that was reset."""
        query = "SELECT id, version FROM people WHERE id = ANY($1)"
        for person, version in await self._lease.ask(query, list(self._everybodys)):
            if (one := self._everybodys.get(person)) and one._version != version:
                self._lease.start(one.catch_up())

    async def _follow(self) -> None:
        query = "SELECT version, news FROM people WHERE id = ?"
        [(version, stored)] = await self._run(query, [self.person])
        for topic, changed in json.loads(stored).items():
            is_news = self._version >= 0 and changed != self._news.get(topic)
            if is_news and (follower := self.followers.get(topic)):
                await follower()
            self._news[topic] = changed
        self._version = version

    # Statements.

    async def _run(self, sql: str, values: Sequence[object]) -> list[Any]:
        self._has_written |= not sql.startswith("SELECT")
        connection = self._connection or await self._lease.pool.lend(self.person)
        try:
            return await connection.fetch(translated(sql), *values)
        except FAILURES as error:
            self._fail(connection, error)
        finally:
            if connection is not self._connection:
                self._lease.pool.take_back(connection)

    async def _run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        if len(rows := list(rows)) < 2 or self._connection is None:
            for row in rows:
                await self._run(sql, row)
            return
        self._has_written = True
        try:
            await self._connection.executemany(translated(sql), rows)
        except FAILURES as error:
            self._fail(self._connection, error)

    async def _insert(self, sql: str, values: Sequence[object]) -> int:
        return int((await self._run(f"{sql} RETURNING id", values))[0][0])

    async def _script(self, sql: str) -> str:
        """Several statements in one exchange. Gives the last one's status."""
        assert self._connection
        try:
            return await self._connection.execute(sql)
        except FAILURES as error:
            self._fail(self._connection, error)

    def _fail(self, connection: Connection, error: Exception) -> NoReturn:
        is_away = isinstance(error, OUTAGES) or connection.is_closed()
        if is_away and self._lease.pool.has_lent(connection):
            self._lease.lose(cause_of(error))
        self._lease.check()
        raise StateError(f"The database refused a statement: {cause_of(error)}.") from None

    # Transactions.

    async def _begin(self, mode: Mode) -> None:
        self._connection, self._mode = await self._lease.pool.lend(self.person), mode
        self._has_written = False
        if mode == "snapshot":
            await self._script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if self._version < 0:
                await self._follow()
            return
        held = f"is_held({self._lease.number}, {FORMAT_VERSION})"
        status = await self._script(
            f"BEGIN; SELECT WHERE CASE enter({self.person}) WHEN {self._version} THEN {held} END"
        )
        if status != "SELECT 1":
            if await self._script(f"SELECT WHERE {held}") != "SELECT 1":
                self._lease.lose("its lease ran out, or another policy was put in force")
                self._lease.check()
            await self._follow()

    async def _commit(self) -> None:
        """What is announced is always flushed, since a broker may outlive the database's crash."""
        if self._connection and not (self._has_written or self._announced):
            self._lease.check()
            self._lease.start(self._let_go(self._connection))
            self._connection = None
            return
        news: dict[str, int] = dict.fromkeys(self._announced, self._version + 1)
        if news:
            first = (
                f"UPDATE people SET version = version + 1, news = news || '{json.dumps(news)}' "
                f"WHERE id = {self.person};"
            )
        else:
            first = "SET LOCAL synchronous_commit TO off;" * (self._mode == "unflushed")
        if await to_its_end(self._script(f"{first} COMMIT")) != "COMMIT":
            raise StateError("The database refused a statement, so nothing was stored.")
        self._version += bool(news)
        self._news |= news
        self._end()

    async def _let_go(self, connection: Connection) -> None:
        """Ends a transaction that only read, for which nobody need wait."""
        try:
            await connection.execute("COMMIT")
        except FAILURES:
            connection.terminate()
        finally:
            self._lease.pool.take_back(connection)

    async def _roll_back(self) -> None:
        if self._connection is not None:
            try:
                await to_its_end(self._script("ROLLBACK"))
            except StateError:
                self._connection.terminate()
            finally:
                self._end()

    def _end(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            self._lease.pool.take_back(connection)

    # Space is the database's own business.

    async def tidy(self) -> bool:
        return True

    async def size(self) -> int:
        return int(await self.value("SELECT pg_database_size(current_database())"))

    async def rewrite(self) -> bool:
        return True

    async def scrub(self) -> None:
        """Frees the old rows for reuse. The write-ahead log and backups keep their copies."""
        with suppress(StateError):
            await self.run(f"VACUUM {', '.join(f'all_{name}' for name in TABLES)}")

    async def aclose(self) -> None:
        if self.person == 0:
            await self._lease.close()
