"""Which session each of a client's conversations lives in (flow rule 2)."""

from dataclasses import astuple

from flowseal.flow.conversations import NAMELESS, Conversation
from flowseal.state.database import Database


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, conversation: str) -> Conversation | None:
        return next(iter(await self._where("id = ?", conversation)), None)

    async def seen_since(self, moment: float) -> list[Conversation]:
        """The latest first."""
        return await self._where("seen >= ? ORDER BY seen DESC", moment)

    async def maybe_in(self, folder: str) -> list[Conversation]:
        """An empty folder may be any."""
        return await self._where("folder IN (?1, '') OR ?1 = ''", folder)

    async def nameless(self) -> list[Conversation]:
        return await self._where("id >= ? AND id < ' '", NAMELESS)

    async def save(self, conversation: Conversation) -> None:
        async with self._database.transaction():
            await self._database.run("DELETE FROM conversations WHERE id = ?", conversation.id)
            query = "INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            await self._database.run(query, *astuple(conversation))

    async def move(self, old: str, new: str) -> None:
        """All that live in one session, to another. Part of a transaction."""
        await self._database.run("UPDATE conversations SET session = ? WHERE session = ?", new, old)

    async def _where(self, condition: str, value: object) -> list[Conversation]:
        rows = await self._database.run(f"SELECT * FROM conversations WHERE {condition}", value)
        return [Conversation(*row) for row in rows]
