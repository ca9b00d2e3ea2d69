"""Relays a tool's progress, labelled like any other thing that it says (flow rule 8)."""

import asyncio
from collections import deque
from functools import partial

from flowseal.broker.calls.channels import Call
from flowseal.broker.servers.running import Running
from flowseal.broker.sessions.labelling import Labelling
from flowseal.flow.provenance import records_of_parts, uncovered_label
from flowseal.wire.upstream import OnProgress

MAX_QUEUED = 256  # further reports are dropped while so many wait to be labelled
MAX_MESSAGES = 100  # a call; each may be a record, so later reports carry only their numbers


class ProgressRelay:
    def __init__(
        self, call: Call, running: Running, labelling: Labelling, send: OnProgress
    ) -> None:
        self._call, self._running, self._labelling, self._send = call, running, labelling, send
        self._queue: deque[tuple[float, float | None, str | None, list[str]]] = deque()
        self._began = False
        self._messages = 0
        self._task: asyncio.Task[None] | None = None

    def report(self, progress: float, total: float | None, message: str | None) -> None:
        message = self._running.masked(message)
        said = [message] if message and self._messages < MAX_MESSAGES else []
        self._messages += len(said)
        message = message if said else None
        if not self._began:
            # Numbers can spell something too, so from here on the session has read from the tool.
            self._began = True
            said.append(f"progress: {progress:.15g} of {total or 0:.15g}")
        if len(self._queue) < MAX_QUEUED or said:
            self._queue.append((progress, total, message, said))
        if self._task is None:
            self._task = asyncio.create_task(self._relay())

    async def drain(self) -> None:
        """Progress precedes the result. A failure to label it fails the call."""
        if self._task is not None:
            await self._task

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _relay(self) -> None:
        while self._queue:
            progress, total, message, said = self._queue.popleft()
            if said:
                server = self._call.server
                contents = partial(records_of_parts, uncovered_label(server), server.writers, said)
                await self._labelling.taint(self._call, self._running.holder, contents)
            self._send(progress, total, message)
        self._task = None
