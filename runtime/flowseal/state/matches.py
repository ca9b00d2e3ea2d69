"""What each block matched. Only places in records are kept, so the words go when a record does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flowseal.flow import RecordId
from flowseal.state.database import Database
from flowseal.state.records import Records, read_id


@dataclass(frozen=True, slots=True)
class Match:
    """For the operator alone. `nearest` is a sentence, given if the call shared no `words`."""

    record: RecordId
    origin: str
    source: str
    words: tuple[str, ...]
    nearest: str


class Matches:
    def __init__(self, database: Database, records: Records) -> None:
        self._database, self._records = database, records

    async def add(self, decision: str, places: Iterable[tuple[RecordId, int, int, bool]]) -> None:
        """Part of the block's transaction. A place is a record, a start, an end and if shared."""
        rows = ((read_id(decision, "d"), *place) for place in places)
        query = "INSERT INTO matches VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        await self._database.run_each(query, rows)

    async def of(self, decision: int, named: Iterable[RecordId]) -> list[Match]:
        """The records with words, then the others that are named, less those since deleted."""
        query = "SELECT DISTINCT record FROM matches WHERE decision = ? ORDER BY record"
        async with self._database.snapshot():
            records = dict.fromkeys([*await self._database.column(query, decision), *named])
            return [match for one in records if (match := await self.find(decision, one))]

    async def latest(self, session: str, record: RecordId) -> int:
        """The session's last decision that has words of this record, or 0."""
        query = (
            "SELECT max(decision) FROM matches JOIN log ON log.id = decision "
            "WHERE record = ? AND session = ?"
        )
        return int(await self._database.value(query, record, session) or 0)

    async def find(self, decision: int, record: RecordId) -> Match | None:
        query = "SELECT record, start, stop, shared FROM matches WHERE decision = ? AND record = ?"
        return await self.at(record, await self._database.run(query, decision, record))

    async def at(self, record: RecordId, among: Iterable[Sequence[int]]) -> Match | None:
        """The record, with its words at those of the places that are in it."""
        known = await self._database.run("SELECT origin, source FROM records WHERE id = ?", record)
        if not known:
            return None
        places = sorted(tuple(place[1:]) for place in among if place[0] == record)
        text = (await self._records.contents([record]))[record].text if places else ""
        found = [(text[start:stop], shared) for start, stop, shared in places if text[start:stop]]
        words = tuple(excerpt for excerpt, shared in found if shared)
        nearest = next((excerpt for excerpt, shared in found if not shared), "")
        [(origin, source)] = known
        return Match(record, origin, source, words, nearest)
