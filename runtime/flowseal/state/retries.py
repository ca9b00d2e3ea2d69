"""Counts the declassifier's blocks, so that it cannot be probed until it errs (flow rule 4)."""

import hashlib
import time
from collections import Counter

from flowseal.flow import Parties, Party, fold
from flowseal.state.database import Database
from flowseal.state.sessions import Session
from flowseal.state.spelling import spell_party

WINDOW_SECONDS = 3600


class Retries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def count(self, session: Session, members: Parties) -> None:
        now = time.time()
        with self._database.transaction():
            self._database.run("DELETE FROM blocks WHERE at < ?", now - WINDOW_SECONDS)
            rows = ((session.id, _digest(member), now) for member in members)
            self._database.run_each("INSERT INTO blocks VALUES (?, ?, ?)", rows)

    def used_up(self, session: Session, members: Parties, allowed: int) -> Parties:
        """The members for whom this session was blocked `allowed` times within the window."""
        query = "SELECT member FROM blocks WHERE session = ? AND at >= ?"
        rows = self._database.run(query, session.id, time.time() - WINDOW_SECONDS)
        blocks = Counter(digest for (digest,) in rows)
        return frozenset(m for m in members if blocks[_digest(m)] >= max(allowed, 1))


def _digest(member: Party) -> str:
    """The leak that was blocked may have been the recipient's name."""
    return hashlib.sha256(fold(spell_party(member)).encode()).hexdigest()
