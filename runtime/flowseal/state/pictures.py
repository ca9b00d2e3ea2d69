"""The pictures that the user has cleared. Each is known by its hash, and so outlasts its record."""

import json
from collections.abc import Iterable

from flowseal.flow import RecordId
from flowseal.flow.images import is_picture
from flowseal.state.database import Database
from flowseal.state.records import Records

SETTING = "'cleared ' || text"  # its name, from a row of `records`


class Pictures:
    def __init__(self, database: Database, records: Records) -> None:
        self._database, self._records = database, records

    async def among(self, records: Iterable[RecordId]) -> dict[RecordId, bool]:
        """Those that are pictures, and whether each is cleared."""
        rows = await self._database.run(
            f"SELECT id, {SETTING} IN (SELECT name FROM settings) FROM records "
            "WHERE id IN (SELECT value FROM json_each(?)) AND NOT readable",
            json.dumps(list(records)),
        )
        contents = await self._records.contents(record for record, _ in rows)
        return {record: bool(cleared) for record, cleared in rows if is_picture(contents[record])}

    async def clear(self, record: RecordId) -> bool:
        """False, and nothing is changed, unless the record is a picture."""
        async with self._database.transaction():
            if found := await self.among([record]):
                query = f"REPLACE INTO settings SELECT {SETTING}, 1 FROM records WHERE id = ?"
                await self._database.run(query, record)
        return bool(found)
