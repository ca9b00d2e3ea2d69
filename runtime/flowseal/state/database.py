"""What the tables need from a database engine, and the transactions that they share.

An engine may suspend its caller at any statement. So a transaction has the database to itself
until it ends, and whatever must be checked and then changed is done within one.

Other brokers may share the database. So whatever is copied in memory has a topic: who changes it
announces that, and the others' followers read it again before their next transaction or call.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import Any, Literal

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.state.sharing import Sharing

# Every commit survives the broker's death, and a flushed one survives a power cut too.
Mode = Literal["flushed", "unflushed", "snapshot"]
Topic = Literal[
    "sessions",
    "conversations",
    "holdings",
    "stores",
    "pins",
    "questions",
    "links",
    "erased",
    "expired",
]

AMONG = "IN (SELECT value FROM json_each(?))"  # its value is a list

RESTORE = "Use `flowseal state restore` with a backup, or choose another --state folder."


class StateError(FlowsealError):
    """The state cannot be read or written, so nothing that depends on it may go ahead."""


class NoState(UsageError):
    """No broker has run yet."""


def damaged(where: object, cause: str) -> StateError:
    return StateError(f"{where} is damaged: {cause}. {RESTORE}")


class Database(ABC):
    """An engine fills in the abstract methods, and raises StateError for every failure."""

    person = 0  # the policy's user

    def __init__(self, name: str, sharing: Sharing | None = None) -> None:
        self.name, self.sharing = name, sharing or Sharing()
        # They may read the state, and may be run twice for one change.
        self.followers: dict[Topic, Callable[[], Awaitable[None]]] = {}
        self._announced: set[Topic] = set()
        self._turn = asyncio.Lock()
        self._owner: asyncio.Task[Any] | None = None
        self._after_commit: list[Callable[[], object]] = []

    def transaction(self, *, flush: bool = True) -> AbstractAsyncContextManager[None]:
        """All or nothing. An inner one joins the outer one. Await only the state within it."""
        return self._within("flushed" if flush else "unflushed")

    def snapshot(self) -> AbstractAsyncContextManager[None]:
        """Reads within it see one moment, whatever another process writes meanwhile."""
        return self._within("snapshot")

    def after_commit(self, action: Callable[[], object]) -> None:
        """Copies in memory change here, so that they never run ahead of the disk."""
        self._after_commit.append(action)

    def announce(self, topic: Topic) -> None:
        """Part of the transaction that changes it."""
        self._announced.add(topic)

    async def catch_up(self) -> None:  # noqa: B027
        """Runs the followers of what other brokers have announced."""

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """One of this person's at a time, at all brokers. Not within a transaction."""
        async with self.sharing.turn(f"{self.person} {name}"):
            yield

    async def of_person(self, name: str) -> "Database":
        """The same tables, with only the rows of somebody who has signed in."""
        raise UsageError("People other than the policy's `user` need FLOWSEAL_DATABASE.")

    async def people(self) -> list[str]:
        """All who have signed in."""
        return []

    @property
    def is_in_transaction(self) -> bool:
        return self._owner is asyncio.current_task()

    async def run(self, sql: str, *values: object) -> list[Any]:
        async with self._alone():
            return await self._run(sql, values)

    async def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        async with self._alone():
            await self._run_each(sql, rows)

    async def insert(self, sql: str, *values: object) -> int:
        """Runs an INSERT and gives the new row's id."""
        async with self._alone():
            return await self._insert(sql, values)

    async def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in await self.run(sql, *values)]

    async def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = await self.run(sql, *values)
        return rows[0][0] if rows else None

    def _alone(self) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self.is_in_transaction else self._turn

    def _within(self, mode: Mode) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self.is_in_transaction else self._outermost(mode)

    @asynccontextmanager
    async def _outermost(self, mode: Mode) -> AsyncIterator[None]:
        async with self._turn:
            self._owner, self._after_commit, self._announced = asyncio.current_task(), [], set()
            try:
                await self._begin(mode)
                yield
                await self._commit()
            except BaseException:
                await self._roll_back()
                raise
            finally:
                self._owner = None
            for action in self._after_commit:
                action()

    @abstractmethod
    async def _run(self, sql: str, values: Sequence[object]) -> list[Any]: ...

    @abstractmethod
    async def _run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    @abstractmethod
    async def _insert(self, sql: str, values: Sequence[object]) -> int: ...

    @abstractmethod
    async def _begin(self, mode: Mode) -> None: ...

    @abstractmethod
    async def _commit(self) -> None:
        """Raises only if nothing was committed, so a cancellation must not cut it short."""

    @abstractmethod
    async def _roll_back(self) -> None: ...

    @abstractmethod
    async def tidy(self) -> bool:
        """Drops the copies of deleted text that are cheap to drop. False if that must wait."""

    @abstractmethod
    async def size(self) -> int:
        """In bytes."""

    @abstractmethod
    async def rewrite(self) -> bool:
        """Gives back the space that is free. False if a part of that must wait."""

    @abstractmethod
    async def scrub(self) -> None:
        """Leaves no deleted text in the engine's files."""

    @abstractmethod
    async def aclose(self) -> None: ...
