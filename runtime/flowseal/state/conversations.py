"""Which session each of a client's conversations lives in (flow rule 2)."""

from dataclasses import astuple

from flowseal.flow.conversations import NAMELESS, Conversation
from flowseal.state.database import Database

_MOST_REMEMBERED = 256


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Every call through a gateway asks, and the answers seldom change.
        self._remembered: dict[tuple[str, object], list[Conversation]] = {}
        database.followers["conversations"] = self._follow

    async def _follow(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._remembered = {}

    def _note_change(self) -> None:
        self._database.announce("conversations")
        self._database.after_commit(self.forget)

    async def find(self, conversation: str) -> Conversation | None:
        return next(iter(await self._where("id = ?", conversation)), None)

    async def seen_since(self, moment: float) -> list[Conversation]:
        """The latest first."""
        found = await self._where("seen >= ? ORDER BY seen DESC", moment - moment % 60)
        return [one for one in found if one.seen >= moment]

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
            self._note_change()

    async def move(self, old: str, new: str) -> None:
        """All that live in one session, to another. Part of a transaction."""
        await self._database.run("UPDATE conversations SET session = ? WHERE session = ?", new, old)
        self._note_change()

    async def delete_nameless(self) -> None:
        """Part of a transaction."""
        await self._database.run("DELETE FROM conversations WHERE id >= ? AND id < ' '", NAMELESS)
        self._note_change()

    async def _where(self, condition: str, value: object) -> list[Conversation]:
        await self._database.catch_up()
        if len(self._remembered) > _MOST_REMEMBERED:
            self.forget()
        # If it is forgotten while we wait, our answer goes with it.
        known = {} if self._database.is_in_transaction else self._remembered
        if (key := (condition, value)) not in known:
            query = f"SELECT * FROM conversations WHERE {condition}"
            known[key] = [Conversation(*row) for row in await self._database.run(query, value)]
        return list(known[key])
