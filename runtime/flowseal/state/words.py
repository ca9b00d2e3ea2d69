"""The user's own words in each session (flow rule 11). They are no records, and go to nobody."""

import time
from collections.abc import Iterable

from flowseal.state.database import AMONG, Database
from flowseal.state.sessions import Session

MOST_PROMPTS = 1000  # the latest of a session
LONGEST_PROMPT = 100_000  # characters; of a longer one, the start and the end are kept
MOST_MODEL_LINES = 100_000  # the latest of all sessions


def as_kept(text: str) -> str:
    if len(text) > LONGEST_PROMPT:
        # A word that is cut short could pass for another address.
        start, end = text[: LONGEST_PROMPT // 2].split(" "), text[-LONGEST_PROMPT // 2 :]
        text = " ".join([*start[:-1], "\n\n", *end.split(" ")[1:]])
    return text.encode(errors="replace").decode().replace("\0", " ")


class Words:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, session: Session, text: str, *, is_typed: bool = True) -> None:
        """Unless typed, it is a value that the user has allowed, and says nothing of the client."""
        text = as_kept(text)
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
        rows = await self._database.run(query, session.stands_for)
        typed = [text for is_typed, text in rows if is_typed]
        return typed or None, [text for is_typed, text in rows if not is_typed]

    async def note_model_lines(self, digests: Iterable[str], *, is_swayed: bool) -> None:
        """`is_swayed` says that the model had read untrusted text when it wrote them."""
        database, digests = self._database, list(dict.fromkeys(digests))
        async with database.transaction():
            was = await self.model_lines(digests)
            await database.run(f"DELETE FROM model_lines WHERE digest {AMONG}", digests)
            rows = ((digest, is_swayed or was.get(digest, False)) for digest in digests)
            await database.run_each("INSERT INTO model_lines VALUES (?, ?)", rows)
            oldest = "SELECT rowid FROM model_lines ORDER BY rowid DESC LIMIT 1 OFFSET ?"
            query = f"DELETE FROM model_lines WHERE rowid <= ({oldest})"
            await database.run(query, MOST_MODEL_LINES)

    async def model_lines(self, digests: Iterable[str]) -> dict[str, bool]:
        """Those that are noted, each with whether it is swayed."""
        query = f"SELECT digest, is_swayed FROM model_lines WHERE digest {AMONG}"
        rows = await self._database.run(query, list(digests))
        return {digest: bool(is_swayed) for digest, is_swayed in rows}
