"""What the declassifier has let through to each party, so that slices add up (flow rule 5).

It is kept across sessions and resets, because the recipient forgets nothing at either.
"""

import json
import time
from collections.abc import Iterable, Sequence

from flowseal.flow import Host, Parties, Party, Person, covers, enclosing
from flowseal.state.database import Database
from flowseal.state.spelling import read_party, spell_party

MAX_CALLS = 2000
MAX_CHARACTERS = 1 << 20


class Sent:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, members: Parties, texts: Sequence[str]) -> None:
        database = self._database
        # The flush before the dispatch covers this too.
        with database.transaction(flush=False):
            encoded = json.dumps(texts, ensure_ascii=False)
            query = "INSERT INTO sent (at, size, texts) VALUES (?, ?, ?)"
            number = database.insert(query, time.time(), len(encoded), encoded)
            rows = ((spell_party(member), number) for member in members)
            database.run_each("INSERT INTO sent_to VALUES (?, ?)", rows)

    def calls(self, parties: Iterable[Party]) -> tuple[int, ...]:
        """The latest calls that were sent to one of these, or to a pattern that holds one."""
        numbers: set[int] = set()
        for party in {wider for one in parties for wider in enclosing(one)}:
            query = "SELECT sent FROM sent_to WHERE member = ? ORDER BY sent DESC LIMIT ?"
            numbers.update(n for (n,) in self._database.run(query, spell_party(party), MAX_CALLS))
        return tuple(sorted(numbers)[-MAX_CALLS:])

    def texts(self, calls: Sequence[int]) -> tuple[tuple[str, ...], ...]:
        """Oldest first. The shortest are kept, so that a few long calls cannot push slices out."""
        rows = self._database.run(
            "SELECT texts FROM sent WHERE id IN (SELECT id FROM ("
            "  SELECT id, sum(size) OVER (ORDER BY size, id DESC) AS total FROM sent"
            "  WHERE id IN (SELECT value FROM json_each(?))"
            ") WHERE total <= ?) ORDER BY id",
            *(json.dumps(calls), MAX_CHARACTERS),
        )
        return tuple(tuple(json.loads(texts)) for (texts,) in rows)

    def to(self, members: Parties) -> tuple[tuple[str, ...], ...]:
        return self.texts(self.calls(members))

    def within(self, member: Party) -> list[Party]:
        """Those in a pattern who were sent something by name, the latest first."""
        if isinstance(member, Person | Host):
            return []
        query = "SELECT member FROM sent_to GROUP BY member ORDER BY max(sent) DESC"
        known = (read_party(row) for (row,) in self._database.run(query))
        return [party for party in known if party != member and covers(member, party)]
