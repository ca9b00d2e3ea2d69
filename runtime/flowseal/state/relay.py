"""Words that one broker leaves for whichever other waits for them. Each is taken once."""

import time
from collections.abc import Mapping

from flowseal.state.database import AMONG, Database

KEPT_SECONDS = 60


class Relay:
    """Only a shared database has the table."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def leave(self, words: Mapping[bytes, str]) -> None:
        if self._database.sharing.is_shared:
            now = time.time()
            await self._database.run("DELETE FROM relayed WHERE at < ?", now - KEPT_SECONDS)
            for address, word in words.items():
                row = address, word.encode(), now
                await self._database.run("INSERT INTO relayed VALUES (?, ?, ?)", *row)

    async def take(self, addresses: list[bytes]) -> dict[bytes, str]:
        if not self._database.sharing.is_shared:
            return {}
        query = f"DELETE FROM relayed WHERE address {AMONG} AND at > ? RETURNING address, word"
        rows = await self._database.run(query, addresses, time.time() - KEPT_SECONDS)
        return {address: word.decode() for address, word in rows}
