"""Single values, by name. Text may come back as bytes."""

from typing import Any

from flowseal.state.database import Database


class Settings:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, name: str) -> Any:
        return await self._database.value("SELECT value FROM settings WHERE name = ?", name)

    async def put(self, name: str, value: str | bytes) -> None:
        async with self._database.transaction():
            await self._database.run("DELETE FROM settings WHERE name = ?", name)
            await self._database.run("INSERT INTO settings VALUES (?, ?)", name, value)
