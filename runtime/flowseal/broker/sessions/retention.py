"""Puts idle sessions away, and erases private text: hourly by the policy, or when told to."""

import asyncio
import logging
import shutil
import time
from contextlib import suppress
from functools import partial

from flowseal.broker.assembly import Broker
from flowseal.broker.calls.blocks import user_name
from flowseal.broker.hooks import unrecorded
from flowseal.broker.journal import Journal
from flowseal.broker.lifetime import Lifetime
from flowseal.flow import Person
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.log import Entry
from flowseal.state.tables import State

PERIOD_SECONDS = 3600
MOST_CONVERSATIONS = 32  # in memory
_PAUSE_SECONDS = 0.5
_DAY = 24 * 3600


async def sweep(lifetime: Lifetime) -> None:
    state, kept, now = lifetime.state, lifetime.broker.policy.broker, time.time()
    try:
        await state.sessions.remove_stale_homes()
        await state.questions.drop_expired()
        await state.log.drop_before(now - kept.log_days * _DAY)
        await state.retention.drop_history_before(now - kept.history_days * _DAY)
        if kept.record_days:
            await _expire(lifetime, now - kept.record_days * _DAY)
        if not lifetime.in_flight:
            await lifetime.broker.files.prune()
        async with state.transaction():  # a call that comes meanwhile waits for it
            if not lifetime.in_flight:
                await _drop_unused(lifetime.broker, now - _DAY)
        await free_memory(lifetime)
        await state.retention.tidy()  # or else the next sweep will
    except FlowsealError as error:
        logging.getLogger("flowseal").error("retention was not applied: %s", error)


async def free_memory(lifetime: Lifetime, *, erased: bool = False) -> None:
    """Lets the declassifier drop the text that no session in use holds, and any that was erased."""
    needed = lifetime.state.sessions.private_taint()
    lifetime.broker.declassifier.trim(needed, erased=erased)
    if erased:
        await lifetime.broker.images.forget()


async def _drop_unused(broker: Broker, before: float) -> None:
    state = broker.state
    await state.sessions.delete_ended()
    await state.sessions.delete_unused(before)
    if broker.holdings.is_settled and not broker.supervisor.holds_any:
        await state.retention.drop_unheld()
        state.records.forget_labels()


async def _expire(lifetime: Lifetime, moment: float) -> None:
    async with lifetime.state.transaction():
        if count := await lifetime.state.retention.erase_before(moment):
            await lifetime.broker.journal.record(
                Entry("erased", note=f"{count} records, by their age")
            )
    if count:
        await _after_expiry(lifetime)


async def _after_expiry(lifetime: Lifetime) -> None:
    _remove_unlabelled(lifetime.folder)
    await free_memory(lifetime, erased=True)


async def _after_erasure(broker: Broker, folder: StateFolder) -> None:
    """While nothing runs of the person whose folder it is."""
    _remove_unlabelled(folder)
    homes.remove(folder)
    broker.declassifier.trim(frozenset(), erased=True)  # in case others use it too


async def erase(lifetime: Lifetime, owner: Person) -> int:
    """Gives how many of the owner's records had text."""
    trust, count = lifetime.broker.policy.trust, 0
    is_user = owner in trust.user or str(owner) == user_name(trust)

    async def while_nothing_runs() -> None:
        nonlocal count
        count = await erase_at_rest(
            lifetime.broker, lifetime.state, lifetime.folder, owner, is_user=is_user
        )

    await lifetime.restart(while_nothing_runs)
    return count


async def erase_at_rest(
    broker: Broker, state: State, folder: StateFolder, owner: Person, *, is_user: bool
) -> int:
    """In a state that nothing here is using, which need not be this broker's."""
    async with state.transaction():
        count = await state.retention.erase(owner, is_user)
        entry = Entry("erased", note=f"{count} records", owners=(str(owner),))
        await Journal(state.log).record(entry)
    await _after_erasure(broker, folder)
    await state.retention.scrub()
    return count


def _remove_unlabelled(folder: StateFolder) -> None:
    """A server may have printed anything that it read, and a damaged event may hold anything."""
    unrecorded.remove_set_aside(folder)
    shutil.rmtree(folder.server_log("any").parent, ignore_errors=True)


async def _follow(lifetime: Lifetime) -> None:
    """What another broker has erased must leave this one's memory and files too."""
    if await lifetime.state.retention.is_new_here("expired"):
        await _after_expiry(lifetime)
    if await lifetime.state.retention.is_new_here("erased"):
        await lifetime.restart(partial(_after_erasure, lifetime.broker, lifetime.folder))


async def keep_up(lifetime: Lifetime, *, sweeps_first: bool = False) -> None:
    async def on_news() -> None:
        lifetime.soon(_follow(lifetime))

    lifetime.state.followers.update({"erased": on_news, "expired": on_news})
    await on_news()
    due = time.monotonic() + (0 if sweeps_first else PERIOD_SECONDS)
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(lifetime.broker.policy.broker.idle_seconds / 2, 30)):
                await lifetime.woken.wait()
        lifetime.woken.clear()
        if lifetime.trouble:
            continue
        try:
            await _put_away(lifetime)
        except FlowsealError as error:
            logging.getLogger("flowseal").error("idle sessions were not put away: %s", error)
        if time.monotonic() > due:
            await sweep(lifetime)
            due = time.monotonic() + PERIOD_SECONDS
        await asyncio.sleep(_PAUSE_SECONDS)


async def _put_away(lifetime: Lifetime) -> None:
    """Idle sessions leave memory, and what only they have read is compressed."""
    state, broker = lifetime.state, lifetime.broker
    before = time.time() - broker.policy.broker.idle_seconds
    if resting := state.sessions.rest(before, MOST_CONVERSATIONS, lifetime.in_flight):
        state.records.forget_labels()
        await free_memory(lifetime)
    broker.holdings.clearing.let_go()
    # Those that were pushed out by newer ones are as old as they will get.
    before = max([before, *(one.used for one in resting)])
    while await state.packing.pack_some(before):
        await asyncio.sleep(_PAUSE_SECONDS / 20)
    if not lifetime.in_flight:
        await state.packing.shrink()
