"""Keeps one sandbox for each session and server, and replaces any that fails."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet

from flowseal.broker.calls.channels import Call
from flowseal.broker.journal import Journal
from flowseal.broker.servers.footing import Footing
from flowseal.broker.servers.running import Denied, Fault, Running
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.specs import for_view, specs_for
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.flow import RecordId, Trust
from flowseal.messages.errors import FlowsealError, SessionRevoked
from flowseal.places.folders import StateFolder
from flowseal.policy.model import Policy, Server
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.fence import Fence
from flowseal.sandbox.network.network import Egress
from flowseal.sandbox.spec import Spec
from flowseal.state.log import Entry
from flowseal.state.sessions import Session

RECOVERY_SECONDS = 1.0  # for a server to answer again after a call is cancelled
MOST_PASSING = 16  # idle sandboxes of conversations, for each server
SESSION_WAS_RESET = "This session was reset. Start a new conversation, and connect again."
CLOSED = "The broker is stopping or changing its policy, so the call was not made."


class Supervisor:
    """It starts nothing until it has adopted a policy."""

    _policy: Policy
    _launcher: Launcher

    def __init__(
        self,
        folder: StateFolder,
        secrets: Secrets,
        files: FileHoldings,
        journal: Journal,
        everybodys: "WeakSet[Supervisor]",
        fence: Fence,
    ) -> None:
        """`everybodys` are all in this process, to which the cap on sandboxes applies together."""
        self._everybodys, self._fence = everybodys, fence
        everybodys.add(self)
        self._specs: dict[str, Spec] = {}
        self.egress: dict[str, Egress] = {}
        self._secrets, self._files = secrets, files
        self._starting: set[asyncio.Timeout] = set()
        self._closed = True
        self._folder = folder
        self._journal = journal
        self._current: dict[tuple[Session, str], asyncio.Task[Running]] = {}
        # Sandboxes that have been told nothing, so any session may take one.
        self._spare: dict[str, Running] = {}
        self._watched: dict[Running, asyncio.Task[None]] = {}
        self.on_list_changed: Callable[[Running], None] = lambda running: None
        # Gives a new sandbox that a session may use: one whose definitions have been read.
        self.start_inspected: Callable[[Server], Awaitable[Running]] = self.start
        self._reaper: asyncio.Task[None] | None = None

    async def adopt(self, policy: Policy, launcher: Launcher) -> None:
        """While it is paused. Keeps only the sandboxes that this policy would start as they are."""
        specs = specs_for(policy, self._folder)
        footings = {
            name: Footing(policy.servers[name], specs[name], self._secrets)
            for name in policy.servers.keys() & {one.server.name for one in self._watched}
        }
        kept = [
            one
            for one in self._watched
            if one.usable
            and launcher is self._launcher
            and one.server.name in footings
            and one.footing.matches(footings[one.server.name])
            and not _could_tell_one_no_longer_trusted(one, self._policy.trust, policy.trust)
        ]
        await self._end([], [one for one in self._watched if one not in kept])
        self.egress = {
            name: Egress(launcher, spec.hidden, self._fence) for name, spec in specs.items()
        } | {one.server.name: self.egress[one.server.name] for one in kept}
        self._policy, self._launcher, self._specs = policy, launcher, specs
        self._closed = False
        self._reaper = asyncio.create_task(self._reap())

    async def pause(self) -> None:
        """Ends all that is under way, since it was allowed by a policy that is about to go."""
        self._closed = True
        if self._reaper is not None:
            self._reaper.cancel()
        for start in self._starting:
            if not start.expired():
                start.reschedule(0)
        starts = [self._current.pop(key) for key, t in list(self._current.items()) if not t.done()]
        at_rest = {
            *self._spare.values(),
            *(t.result() for t in self._current.values() if _usable(t)),
        }
        await self._end(starts, [one for one in self._watched if one.calls or one not in at_rest])

    @property
    def running(self) -> list[Running]:
        return list(self._watched)

    @property
    def holds_any(self) -> bool:
        return any(running.holder.records for running in self._watched)

    def login_trouble(self, server: Server) -> str:
        lender = self._secrets.lender(server)
        return lender.trouble if lender else ""

    def serves(self, session: Session, server: str) -> bool:
        return (session, server) in self._current

    def holds(self, call: Call) -> set[RecordId]:
        """The records in the sandbox that the call would get."""
        task = None if call.is_alone else self._current.get((call.session, call.server.name))
        return task.result().holder.records if task and task.done() and _usable(task) else set()

    async def sandbox_for(self, call: Call) -> Running:
        session, server = call.session, call.server
        if session.ended:
            raise SessionRevoked(SESSION_WAS_RESET)
        if call.is_alone:
            alone_with = replace(server, routes=replace(server.routes, only=call.only))
            running = await self._claim(session, alone_with)
            if not session.ended:
                return running
            running.end()
            raise SessionRevoked(SESSION_WAS_RESET)
        key = session, server.name
        if (task := self._current.get(key)) and task.done() and _usable(task):
            running = task.result()
            # A cancelled call may still be running there, and a write must be alone in its sandbox.
            if call.writes_to_custodian and running.upstream.abandoned:
                await running.end()
            elif await running.upstream.is_stuck(RECOVERY_SECONDS):
                running.log.note("flowseal: replaced, since it is still busy with a cancelled call")
                running.retire()
            if session.ended:
                raise SessionRevoked(SESSION_WAS_RESET)
        task = self._current.get(key)
        if task is None or (task.done() and not _usable(task)):
            task = self._current[key] = asyncio.create_task(self._claim(session, server))
            task.add_done_callback(_usable)  # reads the failure, in case every caller gave up
        # Other calls may be waiting for the same start, so one caller's cancellation spares it.
        if not task.done():
            await asyncio.wait([task])
        if task.cancelled():
            raise SessionRevoked(SESSION_WAS_RESET) if session.ended else Fault(CLOSED)
        return task.result()

    async def start(self, server: Server) -> Running:
        """A new sandbox that belongs to no session."""
        self._make_room()
        egress, spec = self.egress[server.name], self._specs[server.name]
        footing = Footing(server, spec, self._secrets)
        running = Running(server, footing, egress, self._secrets, self._files, self._denied)
        log = self._folder.server_log(server.name)

        def list_changed() -> None:
            running.announced_a_change = True
            self.on_list_changed(running)

        try:
            async with asyncio.timeout(None) as start:
                self._starting.add(start)
                await running.start(self._launcher, for_view(spec, server), log, list_changed)
        except TimeoutError:
            raise Fault(CLOSED) from None
        finally:
            self._starting.discard(start)
        if start.when() is not None:
            await running.end()
            raise Fault(CLOSED)
        self._watched[running] = asyncio.create_task(self._watch(running))
        return running

    def keep_spare(self, running: Running) -> None:
        if (old := self._spare.get(running.server.name)) is not None:
            old.end()
        self._spare[running.server.name] = running
        running.awaited = False

    async def end_session(self, session: Session) -> None:
        starts = [self._current.pop(key) for key in list(self._current) if key[0] is session]
        await self._end(starts, [r for r in self._watched if r.session == session.name])

    async def close(self) -> None:
        await self.pause()
        await self._end([], self.running)

    async def _end(self, starts: list[asyncio.Task[Running]], running: list[Running]) -> None:
        for task in starts:
            task.cancel()
        await asyncio.gather(*starts, *(one.end() for one in running), return_exceptions=True)

    def _idle(self) -> list[Running]:
        """Longest idle first. One that has only just started is about to get its first call."""
        idle = (r for r in self._watched if not (r.calls or r.retired or r.awaited))
        return sorted(idle, key=lambda running: running.last_used)

    def _make_room(self) -> None:
        if self._closed:
            raise Fault(CLOSED)
        most = self._policy.broker.max_sandboxes
        held = {
            one: len(one._starting) + sum(not running.retired for running in one._watched)
            for one in self._everybodys
        }
        if not self._policy.people.allowed and sum(held.values()) < most:
            return
        idle = {one: one._idle() for one in held}
        free = most - sum(held[one] - len(idle[one]) for one in held)
        # Nobody keeps more busy than they leave, so there is room for whoever comes next.
        if free <= (held[self] - len(idle[self]) if self._policy.people.allowed else 0):
            which = (
                f"Your share of the {most} sandboxes is"
                if free > 0
                else f"All {most} sandboxes are"
            )
            raise Fault(
                f"{which} busy (broker.max_sandboxes), so the call was not made. Try again soon."
            )
        if sum(held.values()) >= most:
            idle[max(filter(idle.__getitem__, held), key=held.__getitem__)][0].end()

    def _end_earlier(self, server: Server) -> None:
        """Nobody says when a conversation ends, so only the latest keep a sandbox."""
        theirs = {
            task.result()
            for (session, name), task in self._current.items()
            if session.is_passing and name == server.name and task.done() and _usable(task)
        }
        for running in [one for one in self._idle() if one in theirs][: 1 - MOST_PASSING]:
            running.end()

    async def _reap(self) -> None:
        seconds = self._policy.broker.idle_seconds
        while True:
            await asyncio.sleep(min(seconds / 2, 30))
            for running in self._idle():
                if time.monotonic() - running.last_used > seconds:
                    running.end()
            for key, task in list(self._current.items()):
                if task.done() and not _usable(task):
                    del self._current[key]

    async def _claim(self, session: Session, server: Server) -> Running:
        if session.is_passing:
            self._end_earlier(server)
        is_special = server.routes.only or server.view != "usual"
        running = None if is_special else self._spare.pop(server.name, None)
        if running is not None and (running.holder.records or running.holder.deposits):
            running.end()  # it was starting, and so is blamed for a file that anybody opened
        if running is None or not running.usable:
            running = await self.start_inspected(server)
        running.session = session.name
        running.last_used = time.monotonic()
        running.awaited = True
        asyncio.get_running_loop().call_later(1, setattr, running, "awaited", False)
        return running

    async def _watch(self, running: Running) -> None:
        try:
            ended = await running.sandbox.wait()
            if not running.retired:
                running.log.note(f"flowseal: the server {ended.cause}")
            running.retire()
        finally:
            del self._watched[running]

    def _denied(self, running: Running, denied: Denied) -> None:
        calls = ", ".join(sorted({title for title, _ in running.calls.values()}))
        place = running.session, running.server.name, calls
        note = self._secrets.masked(denied.text)
        self._journal.note(Entry("denial", *place, denied.layer, note=note))


def _could_tell_one_no_longer_trusted(running: Running, old: Trust, new: Trust) -> bool:
    """What a sandbox holds, it can give its hosts and its folders' readers without a call."""
    hearers = running.server.reach.audience(frozenset())
    has_lost = any(old.reads_everything(one) and not new.reads_everything(one) for one in hearers)
    return has_lost and bool(running.holder.records or running.holder.deposits)


def _usable(start: asyncio.Task[Running]) -> bool:
    with suppress(FlowsealError, asyncio.CancelledError):
        running = start.result()
        if not running.usable:
            running.retire()
        return running.usable
    return False
