"""What each session holds, counted without loading any."""

from collections import Counter
from dataclasses import dataclass, field

from flowseal.flow import Person
from flowseal.state.database import AMONG, Database
from flowseal.state.spelling import read_label

_HAS_WORDS = "EXISTS (SELECT 1 FROM words WHERE session = sessions.id AND is_typed)"


@dataclass(frozen=True, slots=True)
class Summary:
    name: str
    used: float
    has_words: bool  # the user's
    # Of the conversation that it is named after. None, if there is none.
    client: str | None
    folder: str | None
    owners: Counter[Person | None] = field(default_factory=Counter)  # of its private records


class Overview:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def latest(self, most: int) -> tuple[list[Summary], int]:
        """The sessions that were used last, or with 0 all, and how many there are."""
        database = self._database
        async with database.snapshot():
            rows = await database.run(
                f"SELECT sessions.id, name, used, {_HAS_WORDS}, client, folder FROM sessions "
                "LEFT JOIN conversations ON conversations.id = name WHERE name IS NOT NULL "
                "ORDER BY used DESC, sessions.id DESC LIMIT ?",
                most or 1 << 62,
            )
            found = {number: Summary(*rest) for number, *rest in rows}
            counts = await database.run(
                "SELECT session, spelling, count(*) FROM taint JOIN records ON records.id = record "
                f"JOIN labels ON labels.id = label WHERE session {AMONG} "
                "GROUP BY session, spelling",
                list(found),
            )
            total = int(await database.value("SELECT count(name) FROM sessions"))
        labels = {spelling: read_label(spelling) for spelling in {row[1] for row in counts}}
        for number, spelling, count in counts:
            if not (label := labels[spelling]).public:
                found[number].owners[label.owner] += count
        return list(found.values()), total

    async def without_words(self, most: int) -> tuple[list[str], bool]:
        """The latest sessions that lack the user's words, and whether any other has them.

        If one has, those that have read nothing are left out: a gateway always opens `default`.
        """
        database, named = self._database, "FROM sessions WHERE name IS NOT NULL"
        async with database.snapshot():
            any_has = bool(await database.value(f"SELECT 1 {named} AND {_HAS_WORDS} LIMIT 1"))
            query = (
                f"SELECT name {named} AND NOT {_HAS_WORDS} AND (NOT ? OR EXISTS "
                "(SELECT 1 FROM taint WHERE session = sessions.id)) ORDER BY used DESC LIMIT ?"
            )
            return await database.column(query, any_has, most), any_has
