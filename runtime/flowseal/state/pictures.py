"""The pictures that the user has cleared. Each is known by its hash, and so outlasts its record."""

from collections.abc import Iterable

from flowseal.flow import RecordId
from flowseal.flow.images import is_picture
from flowseal.state.database import AMONG, Database
from flowseal.state.records import Records

SETTING = "'cleared ' || text"  # its name, from a row of `records`


class Pictures:
    def __init__(self, database: Database, records: Records) -> None:
        self._database, self._records = database, records

    async def among(self, records: Iterable[RecordId]) -> dict[RecordId, bool]:
        """Those that are pictures, and whether each is cleared."""
        rows = await self._database.run(
            f"SELECT id, {SETTING} IN (SELECT name FROM settings) FROM records "
            f"WHERE id {AMONG} AND NOT readable",
            list(records),
        )
        contents = await self._records.contents(record for record, _ in rows)
        return {record: bool(cleared) for record, cleared in rows if is_picture(contents[record])}

    async def clear(self, record: RecordId) -> bool:
        """False, and nothing is changed, unless the record is a picture."""
        async with self._database.transaction():
            if found := await self.among([record]):
                query = f"INSERT INTO settings SELECT {SETTING}, '1' FROM records WHERE id = ?"
                await self._database.run(f"{query} ON CONFLICT DO NOTHING", record)
        return bool(found)
