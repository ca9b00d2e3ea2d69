"""Follows a sandbox whose server says that what it offers has changed.

What a sandbox adds or withdraws once a session has spoken to it is for that session alone to see.
"""

import asyncio
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass

from flowseal.broker.servers.notices import ALL_KINDS, Notice
from flowseal.broker.servers.offers import LISTS, Offered
from flowseal.broker.servers.running import Running
from flowseal.messages.errors import FlowsealError
from flowseal.state.definitions import Key

_SETTLING_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Drift:
    """What a used sandbox lists, and what a new one would list that it does not."""

    has: list[Key]
    lacks: Set[Key]


class Rechecks:
    def __init__(
        self,
        take: Callable[[Running, list[str], Offered], Awaitable[None]],
        tell: Callable[[Notice], None],
    ) -> None:
        self.drifts: dict[Running, Drift] = {}
        self._take, self._tell = take, tell
        self._tasks: dict[Running, asyncio.Task[None]] = {}

    def heard(self, running: Running) -> None:
        upstream = running.upstream
        if updated := frozenset(upstream.updated):
            upstream.updated.clear()
            self._tell(Notice(source=running, updated=updated))
        if upstream.closed:
            kinds = ALL_KINDS if self.drifts.pop(running, None) else frozenset()
            if kinds or upstream.subscribed:
                self._tell(Notice(kinds, running, lapsed=bool(upstream.subscribed)))
        elif upstream.changed and running.is_inspected and running not in self._tasks:
            self._tasks[running] = asyncio.create_task(self._recheck(running))

    async def settled(self, sandboxes: list[Running]) -> None:
        """A list that is asked for just after the call that changed it must show the change."""
        for running in sandboxes:
            if running.upstream.changed:
                self.heard(running)
        if tasks := [self._tasks[one] for one in sandboxes if one in self._tasks]:
            await asyncio.wait(tasks, timeout=_SETTLING_SECONDS)

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _recheck(self, running: Running) -> None:
        """A change that is announced meanwhile waits for the next report, which paces a flood."""
        changed, server = set(running.upstream.changed), running.server
        running.upstream.changed.clear()
        if "resources" in changed:
            changed.add("resourceTemplates")
            self._tell(Notice({"resources"}, running if running.session else None))
            if running.session:  # Its resources may be data, so it is the client that asks.
                changed.remove("resources")
        kinds, offered = [kind for kind in LISTS if kind in changed], Offered()
        try:
            for kind in kinds:
                # A server with one thread answers only after the call that it is busy with.
                await offered.ask(running, kind, server.call_seconds + server.start_seconds)
            await self._take(running, kinds, offered)
        except FlowsealError:
            running.retire()
        finally:
            del self._tasks[running]
        if running.upstream.changed:
            running.upstream.report_soon()
