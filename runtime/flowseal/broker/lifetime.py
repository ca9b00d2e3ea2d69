"""Holds the running broker, admits work to it, and replaces it when the policy changes.

A call runs under one policy from start to finish. A reload lets the calls in flight end, holds new
ones back, and replaces all but the `Lasting` parts. Of those it ends each sandbox that the new
policy would not start as it is, so nothing that only the old one allowed is left running.

A person who signs in has one of their own, a guest, which ends whenever the broker's is replaced.
"""

import asyncio
import hashlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from flowseal.broker.assembly import Broker, Variation, open_broker
from flowseal.broker.journal import Journal
from flowseal.broker.lasting import Lasting
from flowseal.broker.servers.notices import ANYTHING, Notice
from flowseal.broker.sessions.conversations import Conversations
from flowseal.messages.errors import FlowsealError, PolicyRefused, UsageError
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.policy.model import Policy
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State

DRAIN_SECONDS = 10.0

_REFUSED = (
    "The edited policy was refused. Clients that are connected stay under the old one, "
    "and no other can connect until this is fixed:"
)
_OTHER_POLICY = "other brokers there have another policy or format"


class Lifetime:
    broker: Broker
    _lasting: Lasting

    def __init__(
        self,
        folder: StateFolder,
        state: State,
        variation: Variation,
        first: "Lifetime | None" = None,
    ) -> None:
        """`first` is the broker's own, if this is a guest."""
        self.folder, self.state, self._variation, self._first = folder, state, variation, first
        self.guests: set[Lifetime] = set()
        self.closed = asyncio.Event()
        self.conversations = Conversations(state)
        self.stopping = asyncio.Event()
        self.woken = asyncio.Event()  # set when a session comes into use
        self.lost: FlowsealError | None = None  # why no policy could be put back in force
        self.refused = ""  # why the policy file is not the one in force
        self.watchers: set[Callable[[Notice], None]] = set()
        self.in_flight: Counter[Session | None] = Counter()  # with those held back by a reload
        self._working = 0
        self._journal = Journal(state.log)
        self._parts = AsyncExitStack()
        self._lasting = Lasting(folder, state, variation.without, first._lasting if first else None)
        self._seen = self._in_force = ""  # fingerprints of the policy file
        # An edit that loads but cannot start holds up every call, so only `reload` tries it again.
        self._unstartable: str | None = None
        self._changing = asyncio.Lock()
        self._admitting, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()
        self._is_starting_again = False
        self._edited: tuple[str, Policy] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        state.sessions.on_ended_elsewhere = lambda one: self.soon(self._lasting.end_sandboxes(one))

    def guest(self, folder: StateFolder, state: State) -> "Lifetime":
        self.guests.add(guest := Lifetime(folder, state, self._variation, self))
        return guest

    @property
    def trouble(self) -> str:
        """Why no call can be made now."""
        return (
            self.state.sharing.trouble or "The broker is starting again." * self._is_starting_again
        )

    async def open(self, policy: Policy) -> None:
        self._seen = self._first._in_force if self._first else _fingerprint(policy)
        await self._agree(policy)
        await self.state.sessions.wake_latest(time.time() - policy.broker.idle_seconds, 4)
        await self._open(policy, partial(self._put_in_force, policy))
        self._admitting.set()

    async def close(self, seconds: float | None = None) -> None:
        """Calls in flight get so long."""
        self.stopping.set()
        async with self._changing:
            await asyncio.gather(self._drain(seconds), self._close_guests(seconds))
            self._admitting.set()  # those still waiting are then refused
            try:
                await self._close_guests()  # any that were opening
                await self._parts.aclose()
            finally:
                await self._lasting.close()
                self.closed.set()
                if self._first:
                    self._first.guests.discard(self)

    async def _close_guests(self, seconds: float | None = None) -> None:
        await asyncio.gather(*(guest.close(seconds) for guest in self.guests))

    async def start_again(self) -> None:
        """After the lease is lost. Raises a FlowsealError if it must be tried again later."""
        sharing = self.state.sharing
        async with self._changing:
            if self.stopping.is_set():
                return
            self._is_starting_again = True
            self._admitting.clear()
            try:
                await asyncio.gather(*(one._halt() for one in (self, *self.guests)))
                await sharing.rejoin()
                # Only now can what the sandboxes left be saved, and not be taken for a crash.
                await self._close_guests()
                await self._lasting.close()
                policy = self.broker.policy
                with suppress(FlowsealError):  # It stays refused, as it was.
                    policy = self.edited_policy()
                await self._open_either(policy, self.broker.policy)
            except Exception as error:
                sharing.lose(_OTHER_POLICY if isinstance(error, UsageError) else "it cannot start")
                raise _worded(error) from None
            finally:
                self._admitting.set()
            self._is_starting_again = False
        for watcher in self.watchers:
            watcher(ANYTHING)

    async def _halt(self) -> None:
        """Its calls have been ended already. Afterwards nothing of it runs."""
        if self._first:
            self.stopping.set()
        await self._drain()
        await self._parts.aclose()
        await self._lasting.end_sandboxes()
        self.state.forget()

    async def _open_either(self, edited: Policy, old: Policy) -> None:
        """Whichever the other brokers serve."""
        try:
            await self._agree(edited)
            self._seen, self.refused = _fingerprint(edited), self.refused * (edited is old)
        except UsageError:
            await self._agree(edited := old)
        await self._open(edited, None if edited is old else partial(self._put_in_force, edited))

    def edited_policy(self) -> Policy:
        """As the file has it now. Raises a FlowsealError if that is refused."""
        if (seen := _fingerprint(self.broker.policy)) == self._in_force:
            return self.broker.policy
        if self._edited is None or self._edited[0] != seen:
            self._edited = seen, load_policy(self.broker.policy.path, self.folder)
        return self._edited[1]

    def soon(self, work: Coroutine[None, None, None]) -> None:
        """For what another broker's news asks of this one."""

        async def logged() -> None:
            try:
                await work
            except FlowsealError as error:
                logging.getLogger("flowseal").error("%s", error)

        self._tasks.add(task := asyncio.create_task(logged()))
        task.add_done_callback(self._tasks.discard)

    @asynccontextmanager
    async def use(
        self, session: Session | None = None, *, is_capped: bool = True
    ) -> AsyncIterator[Broker]:
        """`session` is given for an agent's call, which counts towards the caps."""
        if session is not None and is_capped:
            self._refuse_beyond_caps(session)
        self.in_flight[session] += 1
        try:
            async with self.state.sharing.fence():
                while not self._admitting.is_set():
                    await self._admitting.wait()
                if self.stopping.is_set():
                    raise FlowsealError("The broker is stopping, so the call was not made.")
                self._working += 1
                self._idle.clear()
                try:
                    await self.state.catch_up()
                    if session is not None and await self.state.sessions.use(session):
                        self.broker.declassifier.prepare(() if session.members else session.private)
                        self.woken.set()
                    yield self.broker
                finally:
                    self._working -= 1
                    if not self._working:
                        self._idle.set()
        finally:
            self.in_flight[session] -= 1
            if not self.in_flight[session]:
                del self.in_flight[session]

    async def reload(self) -> None:
        """Raises a FlowsealError, and leaves the old policy in force, if the new one is refused."""
        async with self._changing:
            await self._reload()

    async def admit_client(self) -> None:
        """Applies an edit of the policy. Raises PolicyRefused if it cannot: it may be stricter."""
        self.state.sharing.check()
        if self._first:
            await self._first.admit_client()
        elif self._is_edited():
            async with self._changing:
                if self._is_edited() and _fingerprint(self.broker.policy) != self._unstartable:
                    with suppress(FlowsealError):
                        await self._reload()
                if self._is_edited() and self.refused:
                    raise PolicyRefused(self.refused)
        elif self._seen != self._in_force:  # The edit was undone.
            self._seen, self.refused = self._in_force, ""

    def _is_edited(self) -> bool:
        return _fingerprint(self.broker.policy) != self._in_force

    async def restart(self, meanwhile: Callable[[], Awaitable[None]]) -> None:
        """Runs `meanwhile` with no call in flight, and no sandbox or declassifier alive."""
        async with self._changing:
            await self._replace(self.broker.policy, meanwhile)

    async def _reload(self) -> None:
        self._seen = _fingerprint(self.broker.policy)
        try:
            policy = load_policy(self.broker.policy.path, self.folder)
            # On a full disk this fails, and so could putting the old policy back.
            await self._journal.record(
                Entry("reload", note=f"sha256 {self._seen} is being applied")
            )
            self._unstartable = self._seen
            await self._replace(policy)
        except FlowsealError as error:
            before, self.refused = self.refused, f"{_REFUSED}\n{error}"
            if self.refused != before:
                self._journal.note(Entry("fault", note="the edited policy was refused"))
            raise
        self.refused, self._unstartable = "", None

    async def _agree(self, policy: Policy) -> None:
        if not self._first:
            await self.state.sharing.agree(policy.digest)

    async def _put_in_force(self, policy: Policy) -> None:
        await self._agree(policy)
        async with self.state.transaction():
            await self.state.questions.drop_unless_under(policy.digest)
            await self._journal.record(Entry("policy", note=f"sha256 {self._seen} is in force"))
        self._in_force = self._seen

    async def _replace(
        self, policy: Policy, meanwhile: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        if self.stopping.is_set():
            raise FlowsealError("The broker is stopping.")
        old = self.broker.policy
        self._admitting.clear()
        try:
            await self._drain()
            await self._close_guests()
            await self._parts.aclose()
            await self._drain()  # calls that lost their sandboxes now report it
            if meanwhile is not None:
                await self._lasting.close()
                await meanwhile()
            await self._open(policy, None if policy is old else partial(self._put_in_force, policy))
        except Exception as error:
            try:
                await self._parts.aclose()
                await self._open(old)
            except Exception as another:
                if not self.state.sharing.trouble:  # or it starts again with the database
                    self.lost = _worded(another)
                    self.stopping.set()
            raise _worded(error) from None
        finally:
            self._admitting.set()
        for watcher in self.watchers:
            watcher(ANYTHING)

    async def _open(
        self, policy: Policy, last_step: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        parts = open_broker(
            policy, self.folder, self.state, self._variation, self._lasting, last_step
        )
        self.broker = await self._parts.enter_async_context(parts)
        self.broker.catalog.watchers = self.watchers

    async def _drain(self, seconds: float | None = None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), seconds or DRAIN_SECONDS)

    def _refuse_beyond_caps(self, session: Session) -> None:
        caps = self.broker.policy.broker
        if self.in_flight[session] >= caps.max_session_calls:
            cause = f"This session has {caps.max_session_calls} calls in flight"
            key = "max_session_calls"
        elif self.in_flight.total() - self.in_flight[None] >= caps.max_calls:
            cause, key = f"The broker has {caps.max_calls} calls in flight", "max_calls"
        else:
            return
        raise FlowsealError(f"{cause} (broker.{key}), so this one was not made. Try again soon.")


def _worded(error: Exception) -> FlowsealError:
    if isinstance(error, FlowsealError):
        return error
    return FlowsealError(f"The broker's parts could not be started: {error!r}")


def _fingerprint(policy: Policy) -> str:
    try:
        with policy.path.open("rb") as file:
            return hashlib.sha256(file.read(2 << 20)).hexdigest()
    except OSError:
        return ""
