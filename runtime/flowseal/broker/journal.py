"""Writes the log, and repeats on the broker's standard error what an operator would want to see."""

import asyncio
import logging

from flowseal.state.database import StateError
from flowseal.state.log import Entry, Log

_stderr = logging.getLogger("flowseal")
_noting: set[asyncio.Task[None]] = set()


class Journal:
    def __init__(self, log: Log) -> None:
        self._log = log

    async def record(self, entry: Entry) -> str:
        """For a decision: if it cannot be logged, StateError stops the call. Gives its id."""
        decision = await self._log.add(entry)
        if entry.event not in ("allow", "read") and entry.rule != "routine":
            _stderr.info("%s %s", decision, entry)
        return decision

    def note(self, entry: Entry) -> None:
        """For what has already happened, so nothing waits for it to be logged."""
        _noting.add(task := asyncio.create_task(self._note(entry)))
        task.add_done_callback(_noting.discard)

    async def _note(self, entry: Entry) -> None:
        try:
            await self.record(entry)
        except StateError as error:
            _stderr.error("%s (not logged: %s)", entry, error)
