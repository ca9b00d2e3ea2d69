"""What other brokers have pledged to the stores that this one can read (flow rule 6).

Only the broker that was given a call's arguments can clear them. A reader here waits for that, as
it would for one of our own, and then assumes the worst. Nobody waits for a broker that has gone.
"""

import asyncio
import os
import stat
import time
from collections.abc import Collection

from flowseal.broker.sessions.clearing import PATIENCE_SECONDS
from flowseal.broker.sessions.file_events import changed_at
from flowseal.flow import RecordId
from flowseal.flow.stores import FILES, Store, path_of, sharing_data_with
from flowseal.state.sessions import Session
from flowseal.state.stores import Pledge
from flowseal.state.tables import State

_PAUSE_SECONDS = 0.02


class Elsewhere:
    def __init__(self, state: State) -> None:
        self._state = state
        self._pledged: dict[Pledge, set[RecordId]] = {}
        self._gone: dict[str, int] = {}  # hosts, and until when each had accounted for all changes

    async def follow(self) -> None:
        stores = self._state.stores
        self._pledged = {
            one: self._pledged.get(one) or await stores.at_stake(one)
            for one in await stores.pledged_elsewhere()
        }
        self._gone.clear()  # It may be back.

    def at_stake(self, sources: Collection[Store]) -> set[RecordId]:
        """As after a crash here, a host that has gone pledges only the files that have changed."""
        return set[RecordId]().union(
            *(
                self._pledged[one]
                for one in self._near(sources)
                if one.store != FILES
                or one.host not in self._gone
                or any(_may_have_changed(store, self._gone[one.host]) for store in sources)
            )
        )

    async def wait_for(self, sources: Collection[Store], but: Session | None) -> None:
        """A session holds all that its own pledges do, so it need not wait for those."""
        await self._state.catch_up()
        awaited = {one for one in self._near(sources) if not but or one.session != but.id}
        hosts = await self._state.sharing.hosts() if awaited else set()
        for host in {one.host for one in awaited} - hosts:
            _, self._gone[host], _ = await self._state.stores.watched(host)
        awaited = {one for one in awaited if one.host in hosts}
        until = time.monotonic() + PATIENCE_SECONDS
        while (awaited := awaited & self._pledged.keys()) and time.monotonic() < until:
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._state.catch_up()

    def _near(self, sources: Collection[Store]) -> list[Pledge]:
        is_near = sharing_data_with(sources if self._pledged else ())
        return [one for one in self._pledged if is_near(one.store)]


def _may_have_changed(store: Store, since: int) -> bool:
    if not store.startswith(FILES):
        return False
    try:
        status = os.lstat(path_of(store))
    except OSError:
        return True
    return not stat.S_ISREG(status.st_mode) or changed_at(status) >= since
