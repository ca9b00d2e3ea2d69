"""Which session each of a client's conversations lives in (flow rule 2)."""

from dataclasses import astuple, dataclass

from flowseal.state.database import Database


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    session: str  # a name, so that it outlasts a reset
    client: str
    folder: str
    is_hooked: bool  # whether a hook has spoken for it
    seen: float


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, conversation: str) -> Conversation | None:
        return next(iter(await self._where("id = ?", conversation)), None)

    async def seen_since(self, moment: float) -> list[Conversation]:
        return await self._where("seen >= ?", moment)

    async def in_folder(self, folder: str) -> list[Conversation]:
        return await self._where("folder = ?", folder) if folder else []

    async def save(self, conversation: Conversation) -> None:
        async with self._database.transaction():
            await self._database.run("DELETE FROM conversations WHERE id = ?", conversation.id)
            await self._database.run(
                "INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?)", *astuple(conversation)
            )

    async def _where(self, condition: str, value: object) -> list[Conversation]:
        rows = await self._database.run(f"SELECT * FROM conversations WHERE {condition}", value)
        return [Conversation(*row) for row in rows]
