"""Lends connections for the tables, each set to one person's rows."""

import asyncio
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from flowseal.state.database import StateError
from flowseal.state.postgres.connections import FAILURES, Connection, away, cause_of, connect

MOST_CONNECTIONS = 8


class Pool:
    def __init__(self, url: str, seconds: float, check: Callable[[], None]) -> None:
        """`check` raises if none may be lent now. Connecting may take so many seconds."""
        self._url, self._seconds, self._check = url, seconds, check
        self.settings = {"application_name": "flowseal reader"}  # of those that it makes next
        self._open: dict[Connection, int | None] = {}  # each with the person that it is set to
        self._idle: list[Connection] = []
        self._lent: dict[Connection, float] = {}  # and since when
        self._backends: WeakKeyDictionary[Connection, int] = WeakKeyDictionary()
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)
        self._emptied = 0

    async def lend(self, person: int) -> Connection:
        await self._room.acquire()
        connection, emptied = None, self._emptied
        try:
            self._check()
            while self._idle and self._idle[-1].is_closed():
                del self._open[self._idle.pop()]
            if self._idle:
                connection = self._idle.pop()
            else:
                connection = await connect(self._url, self._seconds, **self.settings)
            self._lent[connection] = time.monotonic()
            if self._open.get(connection) != person:
                self._open[connection] = None
                query = "SELECT pg_backend_pid(), set_config('flowseal.person', $1, false)"
                self._backends[connection] = await connection.fetchval(query, str(person))
            self._check()
            if emptied != self._emptied:
                raise StateError(away("the connection was lost"))
            self._open[connection] = person
        except BaseException as error:
            self._room.release()
            if connection:
                self._open.pop(connection, None)
                self._lent.pop(connection, None)
                connection.terminate()
            if isinstance(error, FAILURES):
                self._check()
                raise StateError(away(cause_of(error))) from None
            raise
        return connection

    def has_lent(self, connection: Connection) -> bool:
        """Since it was last emptied."""
        return connection in self._open

    def take_back(self, connection: Connection) -> None:
        self._room.release()
        self._lent.pop(connection, None)
        if connection in self._open:
            self._idle.append(connection)

    def overdue(self, seconds: float) -> list[int]:
        """The server's processes for those that have been out for so long."""
        due = time.monotonic() - seconds
        return [self._backends.get(one, 0) for one, since in self._lent.items() if since < due]

    def empty(self) -> None:
        """Ends every connection, also those that are in use."""
        self._emptied += 1
        self._idle.clear()
        while self._open:
            self._open.popitem()[0].terminate()
