"""Gives each person who signs in a broker of their own within this process.

It has their policy, their state, their folder and their sandboxes, so no flow rule needs to know
that there are others: to each other, two people are outsiders. They share only the launcher, the
declassifier's process, the cap on sandboxes and the order of writes to a custodian.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.sessions import retention
from flowseal.flow import Person, includes
from flowseal.messages.errors import FlowsealError
from flowseal.policy.load import load_policy
from flowseal.state.folder import make_private

_LOOK_SECONDS = 30


class _NoPolicy(FlowsealError):
    """The policy does not list the person, or cannot be applied to them."""


class People:
    def __init__(self, lifetime: Lifetime) -> None:
        self._own = lifetime
        self._opening: dict[Person, asyncio.Task[Lifetime]] = {}  # also once it is open
        self._visits: Counter[Person] = Counter()
        self._left: dict[Person, float] = {}
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def lifetimes(self) -> list[Lifetime]:
        return list(self._own.guests)

    @asynccontextmanager
    async def visit(self, person: Person) -> AsyncIterator[Lifetime]:
        """Theirs is not put away meanwhile, unless the policy changes or the database is lost."""
        if person in self._own.broker.policy.trust.user:
            yield self._own
            return
        self._visits[person] += 1
        try:
            if (opening := self._opening.get(person)) is None or _has_ended(opening):
                opening = self._opening[person] = asyncio.create_task(self._open(person, opening))
                opening.add_done_callback(_has_ended)  # reads the failure, if nobody waits for it
            yield await asyncio.shield(opening)
        finally:
            self._visits -= Counter([person])
            self._left[person] = time.monotonic()
            self._forget_if_gone(person)

    async def erase(self, person: Person, owner: Person) -> int:
        """In the person's state, even if they can no longer sign in."""
        own = self._own
        try:
            async with self.visit(person) as lifetime:
                return await retention.erase(lifetime, owner)
        except _NoPolicy:
            if str(person) not in await own.state.people.names():
                raise
        async with own.use() as broker, self._one_at_a_time:
            folder = own.folder.of_person(person)
            state = await own.state.of_person(str(person), folder)
            is_user = owner == person
            return await retention.erase_at_rest(broker, state, folder, owner, is_user=is_user)

    def _forget_if_gone(self, person: Person) -> None:
        if self._visits[person] or not ((last := self._opening.get(person)) and last.done()):
            return
        if last.cancelled() or last.exception() or last.result().closed.is_set():
            del self._opening[person], self._left[person]

    async def _open(self, person: Person, last: "asyncio.Task[Lifetime] | None") -> Lifetime:
        own = self._own
        async with own.use() as broker, self._one_at_a_time:
            if last and not (last.cancelled() or last.exception()):
                await asyncio.shield(last.result().close())  # or two would follow the same files
            if not includes(broker.policy.people.allowed, person):
                raise _NoPolicy(f"{person} may not use this broker (people.allowed).")
            await self._make_room(broker.policy.people.max_people)
            folder = own.folder.of_person(person)
            state = await own.state.of_person(str(person), folder)
            make_private(folder.path)
            try:
                policy = load_policy(broker.policy.path, folder, broker.policy.text, person=person)
            except FlowsealError as error:
                logging.getLogger("flowseal").error(
                    "the policy of %s is refused:\n%s", person, error
                )
                raise _NoPolicy(
                    "The policy cannot be applied to you. The broker's log says why."
                ) from None
            lifetime = own.guest(folder, state)
            try:
                await lifetime.open(policy)
            except BaseException:
                await lifetime.close()
                raise
        self._tasks.add(task := asyncio.create_task(self._keep(person, lifetime)))
        task.add_done_callback(self._tasks.discard)
        return lifetime

    async def _make_room(self, most: int) -> None:
        present = {one: task for one, task in self._opening.items() if task.done()}
        present = {one: task for one, task in present.items() if not _has_ended(task)}
        if len(present) >= most:
            if not (idle := [one for one in present if not self._visits[one]]):
                raise FlowsealError(
                    f"{most} people are connected to this broker (people.max_people). "
                    "Connect again, to reach another."
                )
            await asyncio.shield(present[min(idle, key=self._left.__getitem__)].result().close())

    async def _keep(self, person: Person, lifetime: Lifetime) -> None:
        idle_seconds = lifetime.broker.policy.broker.idle_seconds
        upkeep = asyncio.create_task(retention.keep_up(lifetime, sweeps_first=True))
        try:
            while not lifetime.stopping.is_set() and (
                self._visits[person] or time.monotonic() < self._left[person] + idle_seconds
            ):
                with suppress(TimeoutError):
                    seconds = min(idle_seconds / 2, _LOOK_SECONDS)
                    await asyncio.wait_for(lifetime.stopping.wait(), seconds)
        finally:
            upkeep.cancel()
        if not lifetime.stopping.is_set():
            await lifetime.close()
        await lifetime.closed.wait()
        self._forget_if_gone(person)


def _has_ended(opening: "asyncio.Task[Lifetime]") -> bool:
    return opening.done() and bool(
        opening.cancelled() or opening.exception() or opening.result().stopping.is_set()
    )
