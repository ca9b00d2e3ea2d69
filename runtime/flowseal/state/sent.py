"""What the declassifier has let through to each party, so that slices add up (flow rule 5).

It is kept across sessions and resets, because the recipient forgets nothing at either.
"""

import json
import time
from collections.abc import Sequence

from flowseal.flow import Parties, enclosing
from flowseal.state.damage import texts_in
from flowseal.state.database import Database, damaged
from flowseal.state.spelling import read_party, spell_party

MAX_CALLS = 2000
MAX_CHARACTERS = 1 << 20


class Sent:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, members: Parties, texts: Sequence[str]) -> None:
        database = self._database
        # The flush before the dispatch covers this too.
        async with database.transaction(flush=False):
            encoded = json.dumps(texts, ensure_ascii=False)
            query = "INSERT INTO sent (at, size, texts) VALUES (?, ?, ?)"
            number = await database.insert(query, time.time(), len(encoded), encoded)
            rows = ((spell_party(member), number) for member in members)
            await database.run_each("INSERT INTO sent_to VALUES (?, ?)", rows)

    async def last(self) -> int:
        return int(await self._database.value("SELECT max(id) FROM sent") or 0)

    async def latest(self, members: Parties | None = None) -> dict[int, Parties]:
        """The latest calls, oldest first, with who heard each: all, or those that these heard."""
        if members is None:
            query = "SELECT sent, member FROM sent_to WHERE sent > ?"
            rows = await self._database.run(query, await self.last() - MAX_CALLS)
        else:
            query = "SELECT sent, member FROM sent_to WHERE member = ? ORDER BY sent DESC LIMIT ?"
            hearers = {spell_party(wider) for one in members for wider in enclosing(one)}
            rows = [
                row for one in hearers for row in await self._database.run(query, one, MAX_CALLS)
            ]
        calls: dict[int, list[str]] = {}
        for call, member in sorted(rows):
            calls.setdefault(call, []).append(member)
        return {call: frozenset(map(read_party, calls[call])) for call in list(calls)[-MAX_CALLS:]}

    async def texts(self, calls: Sequence[int]) -> tuple[tuple[str, ...], ...]:
        """Oldest first. The shortest are kept, so that a few long calls cannot push slices out."""
        rows = await self._database.run(
            "SELECT CAST(texts AS BLOB) FROM sent WHERE id IN (SELECT id FROM ("
            "  SELECT id, sum(size) OVER (ORDER BY size, id DESC) AS total FROM sent"
            "  WHERE id IN (SELECT value FROM json_each(?))"
            ") WHERE total <= ?) ORDER BY id",
            *(json.dumps(calls), MAX_CHARACTERS),
        )
        found = tuple(texts for (stored,) in rows if (texts := texts_in(stored)) is not None)
        if len(found) < len(rows):
            raise damaged(
                self._database.name, "the history of what was sent is not as it was stored"
            )
        return found
