"""Erases private text: by the policy's retention, at the start and every hour, or when told to."""

import asyncio
import logging
import shutil
import time

from flowseal.broker.calls.blocks import user_name
from flowseal.broker.lifetime import Lifetime
from flowseal.flow import Person
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.state.log import Entry

PERIOD_SECONDS = 3600
_DAY = 24 * 3600


def sweep(lifetime: Lifetime) -> None:
    state, kept, now = lifetime.state, lifetime.broker.policy.broker, time.time()
    try:
        state.log.drop_before(now - kept.log_days * _DAY)
        state.retention.drop_history_before(now - kept.history_days * _DAY)
        if kept.record_days:
            _expire(lifetime, now - kept.record_days * _DAY)
        if not lifetime.in_flight:
            lifetime.broker.tracing.prune()
            state.sessions.delete_ended()
            state.sessions.delete_unused(now - _DAY)
            if lifetime.broker.holdings.is_settled and not lifetime.broker.supervisor.holds_any:
                state.retention.drop_unheld()
                state.records.forget_labels()
        state.database.empty_journal()  # or else the next sweep will
    except FlowsealError as error:
        logging.getLogger("flowseal").error("retention was not applied: %s", error)


def _expire(lifetime: Lifetime, moment: float) -> None:
    with lifetime.state.transaction():
        if count := lifetime.state.retention.erase_before(moment):
            lifetime.broker.journal.record(Entry("erased", note=f"{count} records, by their age"))
    if count:
        _remove_server_logs(lifetime.folder)


async def erase(lifetime: Lifetime, owner: Person) -> int:
    """Gives how many of the owner's records had text."""
    state, trust, count = lifetime.state, lifetime.broker.policy.trust, 0

    def while_nothing_runs() -> None:
        nonlocal count
        with state.transaction():
            is_user = owner in trust.user or str(owner) == user_name(trust)
            count = state.retention.erase(owner, is_user)
            entry = Entry("erased", note=f"{count} records", owners=(str(owner),))
            lifetime.broker.journal.record(entry)
        _remove_server_logs(lifetime.folder)
        state.database.scrub()

    await lifetime.restart(while_nothing_runs)
    return count


def _remove_server_logs(folder: StateFolder) -> None:
    """A server may have printed anything that it read."""
    shutil.rmtree(folder.server_log("any").parent, ignore_errors=True)


async def keep_up(lifetime: Lifetime) -> None:
    while True:
        await asyncio.sleep(PERIOD_SECONDS)
        sweep(lifetime)
