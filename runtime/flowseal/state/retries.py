"""The declassifier's recent blocks, so that it cannot be probed until it errs (flow rule 4)."""

import hashlib
import json
import time
from collections.abc import Iterable, Set

from flowseal.flow import RecordId, fold
from flowseal.flow.retries import Below, Blocked, Destination
from flowseal.state.database import AMONG, Database
from flowseal.state.sessions import Session
from flowseal.state.spelling import spell_party

WINDOW_SECONDS = 3600


class Retries:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def count(self, session: Session, to: Set[Destination], records: Set[RecordId]) -> float:
        """A row for each destination, the first with the records. Gives the time that ties them."""
        now, digests = time.time(), set(map(digest, to))
        async with self._database.transaction():
            await self._database.run("DELETE FROM blocks WHERE at < ?", now - WINDOW_SECONDS)
            rows = (
                (number, one, now, "[]" if place else json.dumps(sorted(records)))
                for place, one in enumerate(digests)
                for number in session.stands_for
            )
            await self._database.run_each("INSERT INTO blocks VALUES (?, ?, ?, ?)", rows)
        return now

    async def refund(self, times: Iterable[float]) -> None:
        """Part of a transaction."""
        await self._database.run_each("DELETE FROM blocks WHERE at = ?", ((at,) for at in times))

    async def recent(self, session: Session) -> list[Blocked]:
        now = time.time()
        rows = await self._database.run(
            "SELECT group_concat(member, ','), max(nullif(records, '[]')), at FROM blocks "
            f"WHERE session {AMONG} AND at >= ? GROUP BY at",
            *(session.stands_for, now - WINDOW_SECONDS),
        )
        return [
            Blocked(frozenset(members.split(",")), frozenset(json.loads(records or "[]")), now - at)
            for members, records, at in rows
        ]


def digest(to: Destination) -> str:
    """The leak that was blocked may have been the recipient's name."""
    if isinstance(to, Below):
        spelling = f"all below {to.name}"
    else:
        spelling = f"by way of {to}" if isinstance(to, str) else fold(spell_party(to))
    return hashlib.sha256(spelling.encode()).hexdigest()
