"""A broker's lease on the database, and the turns that go with it.

The lease is a row that expires by the database's clock. Its holder counts from before it asked, and
for a tenth less, so it stops before any other broker can delete the row and take over its turns.
A lease is never resumed. Who loses one ends all that ran under it, and then takes another.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.state.database import StateError
from flowseal.state.postgres.connections import FAILURES, LOCKS, Connection, away, cause_of, connect
from flowseal.state.postgres.pool import Pool
from flowseal.state.sharing import Sharing
from flowseal.state.sqlite.migrations import FORMAT_VERSION

SECONDS = 10.0
_RENEWALS = 5  # in one lease's time
_EDIT_SECONDS = 2.5  # for the other brokers to notice that their policy files have changed

_LATER = "clock_timestamp() + make_interval(secs => $2)"
# It is flushed, or a crash of the database could shorten a lease that its holder relies on.
_RENEW = (
    f"UPDATE brokers SET expires = {_LATER} WHERE id = $1 AND is_held($1, {FORMAT_VERSION}) "
    "RETURNING EXISTS (SELECT FROM brokers WHERE expires < clock_timestamp()), "
    "set_config('synchronous_commit', 'on', true)"
)
# A broker that was paused within a transaction would hold that person's lock.
_CUT_OFF = """
WITH gone AS (DELETE FROM brokers WHERE expires < clock_timestamp() OR claim = $1 RETURNING id)
SELECT pg_terminate_backend(pid) FROM gone JOIN pg_stat_activity
ON application_name = 'flowseal ' || id AND datname = current_database() AND usename = current_user
"""
_AT_WORK = (
    "SELECT FROM pg_stat_activity WHERE pid = ANY($1) AND (state NOT LIKE 'idle%' "
    "OR state_change > clock_timestamp() - make_interval(secs => $2))"
)
_RIVALS = "SELECT id, expires FROM brokers WHERE expires > clock_timestamp() AND id != $1 AND "
_OTHER_POLICY = (
    "Another broker on this database serves a different policy. Give every broker the same file, "
    "and then run `flowseal reload` on one, or stop them all first."
)
_COPIED = (
    "Another broker on this database has a copy of this state folder. Give each broker an empty "
    "folder of its own."
)


def lease_seconds() -> float:
    with suppress(ValueError):
        if 1 <= (seconds := float(os.environ.get("FLOWSEAL_LEASE_SECONDS") or SECONDS)) <= 600:
            return seconds
    raise UsageError("FLOWSEAL_LEASE_SECONDS must be a number from 1 to 600.")


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # which also runs while the machine sleeps


class Lease(Sharing):
    """With no `host` it only lends connections, for reading.

    `claim` names a lock that we hold, so an earlier lease with the same one is of a dead broker.
    """

    is_shared = True

    def __init__(self, url: str, database: str = "", host: str = "", claim: str = "") -> None:
        super().__init__()
        self._database = database  # its id
        self.host, self._url, self._claim, self._seconds = host, url, claim, lease_seconds()
        self.number = 0
        self.on_renewal: Callable[[], Awaitable[None]] | None = None
        self._own: Connection | None = None
        self._speaking = asyncio.Lock()  # on our own connection, in order
        self.pool = Pool(url, self._seconds, self.check)
        self._fenced: set[asyncio.Timeout] = set()
        self._renewing: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._policy = self._offered = ""

    def check(self) -> None:
        if _now() > self.deadline:
            self.lose("this broker was paused or cut off, and its lease ran out")
        if self.trouble:
            raise StateError(self.trouble)

    @asynccontextmanager
    async def fence(self) -> AsyncIterator[None]:
        self.check()
        number = self.number
        try:
            async with asyncio.timeout(None) as ending:
                self._fenced.add(ending)
                try:
                    yield
                finally:
                    self._fenced.discard(ending)
        except TimeoutError:
            if not ending.expired():
                raise
        self.check()
        if number != self.number:
            raise StateError(away("the connection was lost"))

    def lose(self, why: str) -> None:
        if not self.trouble:
            self.trouble = away(why)
            self._hold_until(0)
            self.lost.set()
            if self._renewing:
                self._renewing.cancel()
            while self._fenced:
                self._fenced.pop().reschedule(0)
            self.pool.empty()
            if self._own:
                self._own.terminate()

    async def rejoin(self) -> None:
        # Turns need no flush: the one before a dispatch covers them.
        own = None
        try:
            own = await connect(self._url, min(self._seconds, 5), synchronous_commit="off")
            async with asyncio.timeout(self._seconds):
                found = tuple((await own.fetch("SELECT version, id FROM format"))[0])
                if found != (FORMAT_VERSION, self._database):
                    raise UsageError("The database has another format, or is another. Restart.")
                await own.execute(_CUT_OFF, self._claim)
            await self._outlast(own, "host = $2", self.host, _COPIED)
            async with asyncio.timeout(self._seconds):
                asked = _now()
                async with own.transaction():  # flushed, so that no number is given out twice
                    await own.execute("SET LOCAL synchronous_commit TO on")
                    query = f"INSERT INTO brokers (host, expires, claim) VALUES ($1, {_LATER}, $3)"
                    values = self.host, self._seconds, self._claim
                    number = await own.fetchval(f"{query} RETURNING id", *values)
                await own.execute(f"SET application_name TO 'flowseal {number:d}'")
        except BaseException as error:
            if own:
                own.terminate()
            if isinstance(error, FAILURES):
                raise StateError(away(cause_of(error))) from None
            raise
        self._own, self.number = own, number
        self.pool.settings = {
            "application_name": f"flowseal {number}",
            # For a paused broker that has another role, and so cannot be cut off.
            "idle_in_transaction_session_timeout": f"{2000 * self._seconds:.0f}",
        }
        self.trouble = self._policy = self._offered = ""
        self._hold_until(asked + 0.9 * self._seconds)
        self.lost.clear()
        own.add_termination_listener(self._hung_up)
        self._renewing = asyncio.create_task(self._renew())

    async def close(self) -> None:
        with suppress(FlowsealError, TimeoutError):
            if self._own:
                async with asyncio.timeout(2):
                    await self.ask("DELETE FROM brokers WHERE id = $1", self.number)
        self.lose("this broker has stopped")

    def _hold_until(self, deadline: float) -> None:
        self.deadline = deadline
        for tell in list(self.on_deadline):
            tell()

    def _hung_up(self, connection: object) -> None:
        if connection is self._own:
            self.lose("the connection was lost")

    async def _renew(self) -> None:
        with suppress(StateError):
            while True:
                await asyncio.sleep(self._seconds / _RENEWALS)
                asked = _now()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self.deadline - asked):
                        if not (renewed := await self.ask(_RENEW, self.number, self._seconds)):
                            self.lose("its lease ran out, or another policy was put in force")
                        self.check()
                        self._hold_until(asked + 0.9 * self._seconds)
                        if renewed[0][0]:
                            await self.ask(_CUT_OFF, None)
                        if await self._has_a_silent_connection():
                            raise TimeoutError
                        if self.on_renewal:
                            await self.on_renewal()
                        continue
                self.lose("it does not answer")

    async def _has_a_silent_connection(self) -> bool:
        """A firewall may drop one alone, and our turns would then be held while it is awaited."""
        late = self.pool.overdue(self._seconds)
        return bool(late) and len(await self.ask(_AT_WORK, late, self._seconds)) < len(late)

    # Statements about the brokers.

    def ask(self, sql: str, *values: object) -> Awaitable[list[Any]]:
        """It is run in its turn, even if nobody waits for it."""
        return asyncio.shield(self.start(self._ask(self._own, sql, values)))

    def start(self, work: Any) -> asyncio.Task[Any]:
        """For work whose failure is also the lease's, and so is reported anyway."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _ask(self, own: Connection | None, sql: str, values: tuple[object, ...]) -> list[Any]:
        async with self._speaking:
            self.check()
            try:
                if own and own is self._own:
                    return await own.fetch(sql, *values)
            except FAILURES as error:
                if own is self._own:
                    self.lose(cause_of(error))
            raise StateError(self.trouble or away("the connection was lost"))

    @asynccontextmanager
    async def _among_brokers(self, name: str) -> AsyncIterator[None]:
        number, pause = self.number, 0.002
        first = "SELECT broker FROM turns WHERE name = $1 ORDER BY id LIMIT 1"
        try:
            found = await self.ask("SELECT queue_for($1, $2)", name, number)
            while not found or found[0][0] != number:
                await asyncio.sleep(pause := min(pause * 1.5, 0.05))
                found = await self.ask(first, name)
                if not found or number != self.number:
                    raise StateError(away("its lease ran out"))
            yield
        finally:
            query = "DELETE FROM turns WHERE name = $1 AND broker = $2"
            self.start(self._ask(self._own, query, (name, number)))

    async def hosts(self) -> set[str]:
        rows = await self.ask("SELECT host FROM brokers WHERE expires > clock_timestamp()")
        return {host for (host,) in rows}

    async def offer(self, policy: str) -> None:
        if policy != self._offered:
            await self.ask("UPDATE brokers SET offered = $2 WHERE id = $1", self.number, policy)
            self._offered = policy

    async def agree(self, policy: str) -> None:
        """Brokers whose files have this policy too are ousted, and so start again with it."""
        if policy == self._policy:
            return
        rival = "NOT is_ousted AND policy != $2 AND offered IS DISTINCT FROM $2"
        own = await self.pool.lend(0)
        try:
            while True:
                await self._outlast(own, rival, policy, _OTHER_POLICY)
                async with own.transaction():
                    await own.execute(f"SELECT pg_advisory_xact_lock({LOCKS + 2}, 1)")
                    if not await own.fetch(_RIVALS + rival, self.number, policy):
                        query = "UPDATE brokers SET policy = $2 WHERE id = $1"
                        await own.execute(query, self.number, policy)
                        query = "UPDATE brokers SET is_ousted = true WHERE policy != $1"
                        await own.execute(query, policy)
                        break
        except FAILURES as error:
            self.lose(cause_of(error))
        except asyncio.CancelledError:
            own.terminate()  # It may have begun a transaction, which may even have been committed.
            self._policy = ""
            raise
        finally:
            self.pool.take_back(own)
        self.check()
        self._policy = policy

    async def _outlast(self, own: Connection, condition: str, value: str, refusal: str) -> None:
        """Waits for the leases of such brokers to expire. One that is renewed is a refusal."""
        first: dict[int, object] = {}
        patience = _now() + _EDIT_SECONDS
        while rivals := await own.fetch(
            _RIVALS + condition, self.number, value, timeout=self._seconds
        ):
            renewed = [first.setdefault(number, expires) != expires for number, expires in rivals]
            if any(renewed) and _now() > patience:
                raise UsageError(refusal)
            await asyncio.sleep(0.1)
