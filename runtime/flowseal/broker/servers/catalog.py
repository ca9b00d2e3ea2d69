"""What the servers offer now, kept up to date as they start, fail and change."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from flowseal.broker.calls.channels import BadCall
from flowseal.broker.journal import Journal
from flowseal.broker.servers.names import Listed, settle
from flowseal.broker.servers.offers import Kind, definitions_of, fixed_resources_of
from flowseal.broker.servers.pins import Change, Pins
from flowseal.broker.servers.running import Fault, Running
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable
from flowseal.policy.model import Policy, Server
from flowseal.state.database import StateError
from flowseal.state.definitions import Definitions, Key
from flowseal.state.log import Entry
from flowseal.wire.json import JsonObject

LISTING_WAIT_SECONDS = 10.0  # after which a list leaves out the servers that are still starting
CLASH_WAIT_SECONDS = 3.0  # after which a first call no longer waits for a rival claim to its name
RELOAD_PAUSE_SECONDS = 2.0


@dataclass(eq=False)
class Offer:
    """The definitions that one server has, by its own names. Their text is in the pins."""

    server: Server
    keys: list[Key] | None = None
    has_resources: bool = False
    fixed_resources: list[JsonObject] = field(default_factory=list)
    fault: Fault | None = None
    loading: asyncio.Task[None] | None = None
    loaded_at: float = 0.0
    took: float = 0.0

    @property
    def state(self) -> str:
        return "ready" if self.keys is not None else "failed" if self.fault else "starting"


class Catalog:
    def __init__(
        self,
        policy: Policy,
        supervisor: Supervisor,
        pins: Pins,
        table: Definitions,
        claims: Mapping[Key, str],
        journal: Journal,
    ) -> None:
        self.offers = {name: Offer(server) for name, server in policy.servers.items()}
        self.listed: dict[Key, Listed] = {}
        self.watchers: set[Callable[[], None]] = set()
        self.pins = pins
        self._supervisor, self._table, self._journal = supervisor, table, journal
        self._clashes: dict[Key, str] = {}
        self._claims = {key: s for key, s in claims.items() if self._still_has(s, key)}
        self._rechecks: dict[Running, asyncio.Task[None]] = {}
        self._began = time.monotonic()
        self._was_shown = False
        self._room = asyncio.Semaphore(policy.broker.max_sandboxes)
        supervisor.on_list_changed = self._list_changed
        supervisor.inspect = self._inspect
        for offer in self.offers.values():
            self._reload(offer)

    def shown(self, kind: Kind) -> list[JsonObject]:
        self._was_shown = True
        if kind == "resourceTemplates":
            return [item for offer in self.offers.values() for item in self.templates(offer)]
        return [one.shown for one in self.listed.values() if one.kind == kind]

    def templates(self, offer: Offer) -> list[JsonObject]:
        return [item for (kind, _), item in self._usable(offer) if kind == "resourceTemplates"]

    @property
    def problems(self) -> list[str]:
        offers = self.offers.values()
        waiting = (o.server.name for o in offers if o.state == "starting")
        return [
            *(str(offer.fault) for offer in offers if offer.fault),
            *(f"Server {name} is still starting." for name in waiting),
            *self.withheld,
        ]

    @property
    def withheld(self) -> list[str]:
        return [*filter(None, map(self.pins.explain, self.offers)), *self._clashes.values()]

    async def ready(self) -> None:
        """Waits for servers that are starting, and gives those that failed another try."""
        retries = []
        for offer in self.offers.values():
            if offer.state == "failed":
                rested = time.monotonic() - offer.loaded_at > RELOAD_PAUSE_SECONDS
                self._reload(offer)
                # Its cause may have been put right since, but one that hangs must delay nobody.
                if rested and offer.took < LISTING_WAIT_SECONDS / 2 and offer.loading:
                    retries.append(offer.loading)
        await self._wait(LISTING_WAIT_SECONDS)
        if retries:
            await asyncio.wait(retries, timeout=LISTING_WAIT_SECONDS)

    async def find(self, kind: Kind, name: str) -> Listed:
        key = kind, name
        if key not in self._claims:
            await self._wait(CLASH_WAIT_SECONDS)
        while key not in self.listed and (starting := self._starting()):
            await asyncio.wait(starting, return_when=asyncio.FIRST_COMPLETED)
        if key not in self.listed:
            await self.ready()
        if key not in self.listed:
            for change in self.pins.changes:
                if key == (change.key[0], self.offers[change.server].server.prefix + change.key[1]):
                    raise BadCall(self.pins.explain(change.server))
            unknown = f"Unknown {kind[:-1]}: {printable(name[:200])}."
            raise BadCall(self._clashes.get(key) or " ".join([unknown, *self.problems[:20]]))
        found = self.listed[key]
        await self._claim([key])
        return found

    async def accept(self, ids: Collection[str]) -> list[Change]:
        accepted = await self.pins.accept(ids)
        for change in accepted:
            keys = self.offers[change.server].keys
            if keys is not None and change.key not in keys:
                keys.append(change.key)
        await self._index()
        return accepted

    async def close(self) -> None:
        self._supervisor.on_list_changed = lambda running: None
        tasks = [o.loading for o in self.offers.values() if o.loading] + [*self._rechecks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _still_has(self, server: str, key: Key) -> bool:
        """A claim lapses when its server leaves the policy or is given another prefix."""
        kind, name = key
        prefix = self.offers[server].server.prefix if server in self.offers else None
        if prefix is None or not name.startswith(prefix):
            return False
        return (kind, name.removeprefix(prefix)) in self.pins.pinned(server)

    async def _claim(self, keys: Collection[Key]) -> None:
        if new := {key: self.listed[key].server.name for key in keys if key not in self._claims}:
            await self._table.claim(new)
            self._claims |= new

    def _starting(self) -> list[asyncio.Task[None]]:
        return [o.loading for o in self.offers.values() if o.loading and o.state == "starting"]

    async def _wait(self, seconds_from_start: float) -> None:
        left = self._began + seconds_from_start - time.monotonic()
        if left > 0 and (starting := self._starting()):
            await asyncio.wait(starting, timeout=left)

    def _reload(self, offer: Offer) -> None:
        if offer.loading is None:
            offer.loading = asyncio.create_task(self._load(offer))

    async def _load(self, offer: Offer) -> None:
        """Asks a new sandbox, since one that a session has used could echo what it was told."""
        if offer.loaded_at:
            await asyncio.sleep(offer.loaded_at + RELOAD_PAUSE_SECONDS - time.monotonic())
        began = time.monotonic()
        try:
            async with self._room:
                await self._list(offer)
        except FlowsealError as error:
            offer.fault = error if isinstance(error, Fault) else Fault(str(error))
            self._journal.note(Entry("fault", server=offer.server.name, note=str(error)))
        finally:
            offer.loading, offer.loaded_at = None, time.monotonic()
            offer.took = offer.loaded_at - began
        # Until a list is given, none is outdated. Word of a change would arrive with the first
        # one, and the Python SDK's client fails on a notification that comes as it closes.
        await self._index(announce=self._was_shown)

    async def _list(self, offer: Offer) -> None:
        running = await self._supervisor.start(offer.server)
        try:
            definitions = await definitions_of(running)
            offer.fixed_resources = await fixed_resources_of(running)
            await self.pins.compare(offer.server.name, definitions)
        except BaseException:
            running.end()
            raise
        offer.keys, offer.fault = list(definitions), None
        offer.has_resources = "resources" in running.upstream.capabilities
        self._supervisor.keep_spare(running)

    async def _inspect(self, running: Running) -> None:
        await self.pins.compare(running.server.name, await definitions_of(running))
        await self._index()

    def _list_changed(self, running: Running) -> None:
        async def recheck() -> None:
            try:
                await self._inspect(running)
            except FlowsealError:
                running.retire()
            finally:
                del self._rechecks[running]

        # Until a server is pinned, its first listing is still to come, from an unused sandbox.
        if self.offers[running.server.name].keys is not None and running not in self._rechecks:
            self._rechecks[running] = asyncio.create_task(recheck())

    def _usable(self, offer: Offer) -> Iterator[tuple[Key, JsonObject]]:
        for key in offer.keys or ():
            if (item := self.pins.usable(offer.server.name, key)) is not None:
                yield key, item

    async def _index(self, *, announce: bool = True) -> None:
        offered = (
            Listed(offer.server, kind, name, {**item, "name": offer.server.prefix + name})
            for offer in self.offers.values()
            for (kind, name), item in self._usable(offer)
            if kind != "resourceTemplates"
        )
        before = self.listed
        servers = (offer.server for offer in self.offers.values())
        self.listed, self._clashes = settle(offered, servers, self._claims)
        if announce and self.listed != before:
            for watcher in self.watchers:
                watcher()
        if not self._starting():
            with suppress(StateError):  # each name is claimed again at its first call
                await self._claim(self.listed)
