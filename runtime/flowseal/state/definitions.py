"""The accepted definitions, what each server last offered, and who has answered to each name."""

import json
import time
from collections.abc import Mapping

from flowseal.state.database import Database
from flowseal.wire.json import JsonObject

# A kind of definition, and a name among those.
Key = tuple[str, str]

MOST_LISTINGS = 64  # the latest of one server, whose digest differs from host to host


class Definitions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def pinned(self, server: str) -> dict[Key, JsonObject] | None:
        """None for a server that has never been seen."""
        if (
            await self._database.value("SELECT 1 FROM pinned_servers WHERE name = ?", server)
            is None
        ):
            return None
        query = "SELECT kind, name, definition FROM pins WHERE server = ? ORDER BY rowid"
        return {
            (kind, name): json.loads(d) for kind, name, d in await self._database.run(query, server)
        }

    async def pin(self, server: str, definitions: Mapping[Key, JsonObject]) -> None:
        async with self._database.transaction():
            query = "INSERT INTO pinned_servers VALUES (?) ON CONFLICT DO NOTHING"
            await self._database.run(query, server)
            query = "DELETE FROM pins WHERE server = ? AND kind = ? AND name = ?"
            await self._database.run_each(query, ((server, *key) for key in definitions))
            rows = ((server, *key, json.dumps(item)) for key, item in definitions.items())
            await self._database.run_each("INSERT INTO pins VALUES (?, ?, ?, ?)", rows)
            # They were compared with the pins as those were.
            await self._database.run("DELETE FROM listings WHERE server = ?", server)
            self._database.announce("pins")

    async def listing(self, server: str, digest: str) -> JsonObject | None:
        """What was noted of the server, if it had this digest then."""
        query = "SELECT listing FROM listings WHERE server = ? AND digest = ?"
        noted: JsonObject | None = json.loads(
            await self._database.value(query, server, digest) or "null"
        )
        return noted

    async def note_listing(self, server: str, digest: str, listing: JsonObject | None) -> None:
        database, own = self._database, "FROM listings WHERE server = ?1"
        async with database.transaction(flush=False):
            await database.run(f"DELETE {own} AND digest = ?2", server, digest)
            query = "INSERT INTO listings VALUES (?, ?, ?, ?)"
            await database.run(query, server, digest, json.dumps(listing), time.time())
            oldest = f"SELECT at {own} ORDER BY at DESC LIMIT 1 OFFSET {MOST_LISTINGS}"
            await database.run(f"DELETE {own} AND at <= ({oldest})", server)

    async def claims(self) -> dict[Key, str]:
        rows = await self._database.run("SELECT kind, name, server FROM claims")
        return {(kind, name): server for kind, name, server in rows}

    async def claim(self, claims: Mapping[Key, str]) -> None:
        async with self._database.transaction():
            await self._database.run_each("DELETE FROM claims WHERE kind = ? AND name = ?", claims)
            rows = ((*key, server) for key, server in claims.items())
            await self._database.run_each("INSERT INTO claims VALUES (?, ?, ?)", rows)
            self._database.announce("pins")
