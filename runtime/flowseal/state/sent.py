"""What the declassifier has let through to each party, so that slices add up (flow rule 5).

It is kept across sessions and resets, because the recipient forgets nothing at either. A check
reads only the latest calls. Of all the others it reads the traces that they left in records.
"""

import json
import time
from collections.abc import Iterable, Sequence

from flowseal.flow import Parties, RecordId, enclosing, fold
from flowseal.state.damage import texts_in
from flowseal.state.database import AMONG, Database, damaged
from flowseal.state.spelling import read_party, spell_party

MAX_CALLS = 64
MAX_ALIKE = 32  # calls of each manner
MAX_CHARACTERS = 1 << 20
ALLOWED = -1  # the manner of the calls that were blocked, and that the user then allowed


class Sent:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self,
        members: Parties,
        texts: Sequence[str],
        traces: Iterable[tuple[RecordId, str]] = (),
        manners: Iterable[int] = (),
    ) -> None:
        database = self._database
        # The flush before the dispatch covers this too.
        async with database.transaction(flush=False):
            encoded = json.dumps(texts, ensure_ascii=False)
            query = "INSERT INTO sent (at, size, texts) VALUES (?, ?, ?)"
            number = await database.insert(query, time.time(), len(encoded), encoded)
            rows = ((spell_party(member), number) for member in members)
            await database.run_each("INSERT INTO sent_to VALUES (?, ?)", rows)
            await database.run_each(
                "DELETE FROM traces WHERE digest = (SELECT digest FROM records WHERE id = ?) "
                "AND trace = ?",
                traces := set(traces),
            )
            await database.run_each(
                "INSERT INTO traces SELECT digest, ?, ? FROM records WHERE id = ? AND text != ''",
                ((trace, number, record) for record, trace in traces),
            )
            alike = ((manner, number) for manner in manners)
            await database.run_each("INSERT INTO manners VALUES (?, ?)", alike)

    async def traces(self) -> dict[RecordId, str]:
        """Those in each record that has any, with spaces between them."""
        query = (
            "SELECT id, found FROM (SELECT digest, group_concat(trace, ' ') AS found FROM traces "
            "GROUP BY digest) AS traced CROSS JOIN records WHERE records.digest = traced.digest"
        )
        return dict(await self._database.run(query))

    async def last(self) -> int:
        return int(await self._database.value("SELECT max(id) FROM sent") or 0)

    async def latest(self, members: Parties) -> dict[int, Parties]:
        """The latest calls that these heard, oldest first, with which of them heard each."""
        query = (
            "SELECT sent, member FROM sent_to WHERE lower(member) = ? ORDER BY sent DESC LIMIT ?"
        )
        hearers = {fold(spell_party(wider)) for one in members for wider in enclosing(one)}
        rows = [row for one in hearers for row in await self._database.run(query, one, MAX_CALLS)]
        return dict(list(_heard(rows).items())[-MAX_CALLS:])

    async def to_anybody(self, manners: Iterable[int]) -> dict[int, Parties]:
        """The latest calls of all, and the latest in each of these manners."""
        query = "SELECT id FROM sent ORDER BY id DESC LIMIT ?"
        calls = set(await self._database.column(query, MAX_CALLS))
        query = "SELECT sent FROM manners WHERE manner = ? ORDER BY sent DESC LIMIT ?"
        for manner in manners:
            calls.update(await self._database.column(query, manner, MAX_ALIKE))
        query = f"SELECT sent, member FROM sent_to WHERE sent {AMONG}"
        return _heard(await self._database.run(query, list(calls)))

    async def allowed(self, calls: Iterable[int]) -> list[int]:
        query = f"SELECT sent FROM manners WHERE manner = ? AND sent {AMONG}"
        return await self._database.column(query, ALLOWED, list(calls))

    async def texts(self, calls: Sequence[int]) -> tuple[tuple[str, ...], ...]:
        """Oldest first. The shortest are kept, so that a few long calls cannot push slices out."""
        rows = await self._database.run(
            "SELECT CAST(texts AS BLOB) FROM sent WHERE id IN (SELECT id FROM ("
            "  SELECT id, sum(size) OVER (ORDER BY size, id DESC) AS total FROM sent"
            f"  WHERE id {AMONG}"
            ") AS sized WHERE total <= ?) ORDER BY id",
            *(list(calls), MAX_CHARACTERS),
        )
        found = tuple(texts for (stored,) in rows if (texts := texts_in(stored)) is not None)
        if len(found) < len(rows):
            raise damaged(
                self._database.name, "the history of what was sent is not as it was stored"
            )
        return found


def _heard(rows: Iterable[tuple[int, str]]) -> dict[int, Parties]:
    calls: dict[int, list[str]] = {}
    for call, member in sorted(rows):
        calls.setdefault(call, []).append(member)
    return {call: frozenset(map(read_party, members)) for call, members in calls.items()}
