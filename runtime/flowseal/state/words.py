"""The user's own words in each session (flow rule 11). They are no records, and go to nobody."""

import json
import time

from flowseal.state.database import Database
from flowseal.state.sessions import AMONG, Session

MOST_PROMPTS = 1000  # the latest of a session
LONGEST_PROMPT = 100_000  # characters; of a longer one, the start and the end are kept


class Words:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, session: Session, text: str, *, is_typed: bool = True) -> None:
        """Unless typed, it is a value that the user has allowed, and says nothing of the client."""
        if len(text) > LONGEST_PROMPT:
            # A word that is cut short could pass for another address.
            start, end = text[: LONGEST_PROMPT // 2].split(" "), text[-LONGEST_PROMPT // 2 :]
            text = " ".join([*start[:-1], "\n\n", *end.split(" ")[1:]])
        text = text.encode(errors="replace").decode().replace("\0", " ")
        database, own = self._database, "FROM words WHERE session = ? AND is_typed = ?"
        async with database.transaction():
            for one in session.stands_for:
                query = "INSERT INTO words VALUES (?, ?, ?, ?)"
                await database.run(query, one, time.time(), is_typed, text)
                oldest = f"SELECT at {own} ORDER BY at DESC LIMIT 1 OFFSET {MOST_PROMPTS}"
                await database.run(f"DELETE {own} AND at <= ({oldest})", *(one, is_typed) * 2)

    async def of(self, session: Session) -> tuple[list[str] | None, list[str]]:
        """What the user typed, or None if no client has told; and what the user allowed."""
        query = f"SELECT DISTINCT is_typed, text FROM words WHERE session {AMONG}"
        rows = await self._database.run(query, json.dumps(session.stands_for))
        typed = [text for is_typed, text in rows if is_typed]
        return typed or None, [text for is_typed, text in rows if not is_typed]
