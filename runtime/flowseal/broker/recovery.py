"""Keeps a broker in step with the others on its database, and brings it back when it is not.

Once its lease is lost, others may have taken its turns, and the database may have gone back in
time. So it ends all that runs, and starts again from the database.
"""

import asyncio
import logging
from contextlib import suppress

from flowseal.broker.lifetime import Lifetime
from flowseal.messages.errors import FlowsealError

_LOOK_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0

log = logging.getLogger("flowseal")


async def keep_in_step(lifetime: Lifetime) -> None:
    sharing = lifetime.state.sharing
    while sharing.is_shared and not lifetime.stopping.is_set():
        try:
            await asyncio.wait_for(sharing.lost.wait(), _LOOK_SECONDS)
        except TimeoutError:
            with suppress(FlowsealError):
                await sharing.offer(lifetime.edited_policy().digest)
        else:
            await _recover(lifetime)


async def _recover(lifetime: Lifetime) -> None:
    log.error("%s", said := lifetime.trouble)
    pause = _FIRST_PAUSE_SECONDS
    while not lifetime.stopping.is_set():
        try:
            await asyncio.shield(lifetime.start_again())
        except FlowsealError as error:
            if str(error) != said:
                log.error("%s", said := str(error))
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
        else:
            log.info("serving again")
            return
