"""Compresses the text of records that were not read lately. Their digests stay as they were."""

import zlib

from flowseal.state.database import Database
from flowseal.state.settings import Settings

_MARK = b"\xff"  # which starts no UTF-8
# As in the index `records_to_pack`. A picture is known by its text, and a short one gains nothing.
_PLAIN = "typeof(text) = 'text' AND readable AND length(CAST(text AS BLOB)) >= 256"
_BATCH_BYTES = 1 << 19


def unpacked(stored: bytes | None) -> bytes | None:
    """A record's text, however it is stored, or None if it is damaged."""
    if stored is None or not stored.startswith(_MARK):
        return stored
    try:
        return zlib.decompress(stored[1:])
    except zlib.error:
        return None


class Packing:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def pack_some(self, before: float) -> bool:
        """Of those last read before then, so few that no call waits long. False if none is left."""
        database, taken, saved = self._database, 0, 0
        query = f"SELECT id FROM records WHERE {_PLAIN} AND last_read < ? LIMIT 100"
        async with database.transaction(flush=False):
            for record in await database.column(query, before):
                query = "SELECT CAST(text AS BLOB) FROM records WHERE id = ?"
                text = await database.value(query, record)
                packed = _MARK + zlib.compress(text, 1 if len(text) > _BATCH_BYTES else 6)
                await database.run("UPDATE records SET text = ? WHERE id = ?", packed, record)
                taken, saved = taken + len(text), saved + len(text) - len(packed)
                if taken > _BATCH_BYTES:
                    break
            if taken:
                await self._note_slack(await self._slack() + saved)
        return bool(taken)

    async def shrink(self) -> None:
        """Rewrites the database once packing has freed a quarter of it, so that this is rare."""
        if (slack := await self._slack()) and 4 * slack > await self._database.size():
            async with self._database.transaction():  # first, so that a full disk is tried once
                await self._note_slack(0)
            await self._database.rewrite()

    async def _slack(self) -> int:
        return int(await Settings(self._database).get("slack") or 0)

    async def _note_slack(self, size: int) -> None:
        await Settings(self._database).put("slack", str(size))
