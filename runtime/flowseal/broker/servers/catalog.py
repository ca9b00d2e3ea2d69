"""What the servers offer now, kept up to date as they start, fail and change.

A server that last offered just what is pinned is listed from the pins, and started by a call.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain

from flowseal.broker.calls.channels import BadCall
from flowseal.broker.journal import Journal
from flowseal.broker.servers.drift import Drift, Rechecks
from flowseal.broker.servers.footing import digest_of
from flowseal.broker.servers.listings import SLOW, Offer
from flowseal.broker.servers.names import Listed, Names
from flowseal.broker.servers.notices import ALL_KINDS, Notice, kinds_that_differ
from flowseal.broker.servers.offers import INSTRUCTIONS, LISTS, Kind, Offered, start_and_ask
from flowseal.broker.servers.pins import Change, Pins
from flowseal.broker.servers.running import Fault, NeedsLogin, Running
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.flow.integrity.tracing import Text
from flowseal.flow.values import strings
from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable
from flowseal.policy.model import Policy, Server
from flowseal.state.database import StateError
from flowseal.state.definitions import Key
from flowseal.state.log import Entry
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire.json import JsonObject

LISTING_WAIT_SECONDS = 10.0  # after which a list leaves out the servers that are still starting
CLASH_WAIT_SECONDS = 3.0  # after which a first call no longer waits for a rival claim to its name
RELOAD_PAUSE_SECONDS = 2.0
ASKING_ALL_SECONDS = 45.0


class Catalog:
    def __init__(
        self, policy: Policy, supervisor: Supervisor, state: State, journal: Journal
    ) -> None:
        self.offers = {name: Offer(server) for name, server in policy.servers.items()}
        self.watchers: set[Callable[[Notice], None]] = set()
        self.pins = Pins(state, journal, policy.servers)
        self._names = Names(state, policy.servers, self.pins)
        self._supervisor, self._state, self._journal = supervisor, state, journal
        self._rechecks = Rechecks(self._rechecked, self._tell)
        self._indexed: dict[str, dict[Key, JsonObject]] = {}
        self._began = time.monotonic()
        self._was_shown = False
        self._described: dict[str, Text] = {}
        self._room = asyncio.Semaphore(policy.broker.max_sandboxes)

    @property
    def listed(self) -> Mapping[Key, Listed]:
        return self._names.listed

    async def recall(self, secrets: Secrets) -> None:
        for offer in self.offers.values():
            offer.digest = digest_of(offer.server, secrets)
        async with self._state.snapshot():
            self._state.followers["pins"] = self._follow
            for name, offer in self.offers.items():
                offer.recall(await self._state.definitions.listing(name, offer.digest))
            await self._follow()
        await self._index()

    async def _follow(self) -> None:
        """Takes in what any broker has pinned, accepted or claimed."""
        for server, key in await self.pins.read():
            self.offers[server].accept(key)
        await self._names.read()
        self._settle()
        for server in {change.server for change in self.pins.changes if change.is_overtaken}:
            self._reload(self.offers[server])

    def start(self) -> None:
        self._began = time.monotonic()
        self._supervisor.on_list_changed = self._rechecks.heard
        self._supervisor.start_inspected = self._start_inspected
        for offer in self.offers.values():
            if not offer.is_recalled:
                self._reload(offer)
        for running in self._supervisor.running:
            if running.announced_a_change and not running.retired:
                running.upstream.changed |= ALL_KINDS
                self._rechecks.heard(running)

    def resources_known(self, offer: Offer, session: Session) -> list[JsonObject] | None:
        """Its resources, where they can be told without starting it."""
        if self._supervisor.serves(session, offer.server.name):
            return None
        has_no_source = offer.server.reach.own_label() is None
        return offer.fixed_resources if offer.is_recalled or has_no_source else None

    async def settled(self, session: Session | None) -> None:
        """Precedes any list that the session is given."""
        await self.ready()
        names = ("", session.name) if session else ("",)
        await self._rechecks.settled([r for r in self._supervisor.running if r.session in names])
        self._was_shown = True

    def view(self, session: Session | None) -> dict[str, tuple[Running | None, list[Key]]]:
        """Each server's definitions, with the session's sandbox if that has made them differ."""
        view: dict[str, tuple[Running | None, list[Key]]] = {
            name: (None, list(shown)) for name, shown in self._indexed.items()
        }
        for running in self._rechecks.drifts:
            if session and running.session == session.name and not running.retired:
                keys = [k for k in self._seen_in(running) if self.shown(running.server.name, k)]
                if set(keys) != set(view[running.server.name][1]):
                    view[running.server.name] = running, keys
        return view

    def shown(self, server: str, key: Key) -> JsonObject | None:
        """The definition as clients see it, unless it is withheld."""
        if key[0] == "resourceTemplates":
            return self.pins.usable(server, key)
        listed = self.listed.get((key[0], self.offers[server].server.prefix + key[1]))
        return listed.shown if listed and listed.server.name == server else None

    async def instructions(self, seconds: float) -> list[tuple[Server, str]]:
        """Each server's. Waits at most so long for those that are starting."""
        await self._wait(min(LISTING_WAIT_SECONDS, time.monotonic() - self._began + seconds))
        return [
            (offer.server, pinned["instructions"])
            for name, offer in self.offers.items()
            if (offer.keys is None or INSTRUCTIONS in offer.keys)
            and (pinned := self.pins.usable(name, INSTRUCTIONS))
        ]

    def described(self) -> Mapping[str, Text]:
        """All that each server tells every agent of itself."""
        for name in self.offers.keys() - self._described.keys():
            offer = self.offers[name]
            said = [*(item for _, item in self._usable(offer)), *(offer.fixed_resources or ())]
            # A conversation keeps the instructions that it was given, though they are withheld now.
            said.append(self.pins.pinned(name).get(INSTRUCTIONS, {}))
            self._described[name] = Text("\n".join(strings(said)))
        return self._described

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
    def logins_needed(self) -> list[str]:
        return [str(o.fault) for o in self.offers.values() if isinstance(o.fault, NeedsLogin)]

    @property
    def withheld(self) -> list[str]:
        return [
            *(one for offer in self.offers.values() if not offer.fault for one in offer.problems),
            *filter(None, map(self.pins.explain, self.offers)),
            *self._names.clashes.values(),
        ]

    async def ready(self) -> None:
        """Waits for servers that are starting, and gives those that failed another try."""
        retries = []
        for offer in self.offers.values():
            if offer.fault or offer.lacks_tools:
                rested = time.monotonic() - offer.loaded_at > RELOAD_PAUSE_SECONDS
                self._reload(offer)
                # Its cause may have been put right since, but one that hangs must delay nobody.
                if rested and offer.took < LISTING_WAIT_SECONDS / 2 and offer.loading:
                    retries.append(offer.loading)
        await self._wait(LISTING_WAIT_SECONDS)
        for offer in self.offers.values():
            if offer.state == "starting" and not offer.is_slow:
                offer.is_slow = True
                await self._note(offer, SLOW)
        if retries:
            await asyncio.wait(retries, timeout=LISTING_WAIT_SECONDS)

    async def ask_all(self) -> None:
        """For the operator, who may have been told of a change that only another broker saw."""
        is_shared = self._state.sharing.is_shared
        await self._ask([one for one in self.offers.values() if is_shared or one.is_recalled])

    async def _ask(self, offers: list[Offer]) -> None:
        """As `ready`, but also waits for these to be asked, and for any that have just failed."""
        for offer in offers:
            self._reload(offer)
        failed = [o for o in self.offers.values() if o.fault and o.took < RELOAD_PAUSE_SECONDS]
        await self.ready()
        if asking := [offer.loading for offer in (*offers, *failed) if offer.loading]:
            await asyncio.wait(asking, timeout=ASKING_ALL_SECONDS)

    async def find(self, kind: Kind, name: str) -> Listed:
        key = kind, name
        if key not in self._names.claims:
            await self._wait(CLASH_WAIT_SECONDS)
        while key not in self.listed and (starting := self._starting()):
            await asyncio.wait(starting, return_when=asyncio.FIRST_COMPLETED)
        if key not in self.listed:
            recalled = [offer for offer in self.offers.values() if offer.is_recalled]
            await (self.ready() if self._why_withheld(key) else self._ask(recalled))
        await self._names.claim([key])  # Another broker may have given it to another server.
        if key not in self.listed:
            unknown = f"Unknown {kind[:-1]}: {printable(name[:200])}."
            raise BadCall(self._why_withheld(key) or " ".join([unknown, *self.problems[:20]]))
        return self.listed[key]

    async def accept(self, ids: Collection[str]) -> list[Change]:
        if self._state.sharing.is_shared and set(ids) - {one.id for one in self.pins.changes}:
            await self.ask_all()
        accepted = await self.pins.accept(ids)
        for change in accepted:
            self.offers[change.server].accept(change.key)
        for name in {change.server for change in accepted}:
            await self._note_listing(self.offers[name])
        await self._index()
        return accepted

    async def close(self) -> None:
        self._supervisor.on_list_changed = lambda running: None
        self._state.followers.pop("pins", None)
        tasks = [o.loading for o in self.offers.values() if o.loading]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self._rechecks.close(), return_exceptions=True)

    def _why_withheld(self, key: Key) -> str:
        for change in self.pins.changes:
            if key == (change.key[0], self.offers[change.server].server.prefix + change.key[1]):
                return self.pins.explain(change.server)
        return self._names.clashes.get(key, "")

    def _starting(self) -> list[asyncio.Task[None]]:
        return [o.loading for o in self.offers.values() if o.loading and o.state == "starting"]

    async def _wait(self, seconds_from_start: float) -> None:
        left = self._began + seconds_from_start - time.monotonic()
        slow = {offer.loading for offer in self.offers.values() if offer.is_slow}
        if left > 0 and (starting := set(self._starting()) - slow):
            await asyncio.wait(starting, timeout=left)

    def _reload(self, offer: Offer) -> None:
        if offer.loading is None:
            offer.loading = asyncio.create_task(self._load(offer))

    async def _load(self, offer: Offer) -> None:
        """Asks a new sandbox, since one that a session has used could echo what it was told."""
        if offer.loaded_at:
            await asyncio.sleep(offer.loaded_at + RELOAD_PAUSE_SECONDS - time.monotonic())
        began = time.monotonic()
        offer.avoided.clear()
        try:
            async with self._room:
                self._supervisor.keep_spare(await self._list(offer))
        except FlowsealError:
            pass  # the offer has it
        finally:
            offer.loading, offer.loaded_at = None, time.monotonic()
            offer.took = offer.loaded_at - began
        await self._index()

    async def _list(self, offer: Offer) -> Running:
        try:
            return await self._inspect(offer.server, LISTS)
        except FlowsealError as error:
            offer.fault = error if isinstance(error, Fault) else Fault(str(error))
            offer.is_recalled = False
            self._journal.note(Entry("fault", server=offer.server.name, note=str(error)))
            if not offer.is_slow:
                await self._note(offer, None)
            raise

    async def _start_inspected(self, server: Server) -> Running:
        offer = self.offers[server.name]
        if server is offer.server and (offer.is_recalled or offer.fault):
            return await self._list(offer)
        return await self._inspect(server, [kind for kind in LISTS if kind != "resources"])

    async def _inspect(self, server: Server, kinds: Collection[str]) -> Running:
        """A new sandbox, whose definitions have been compared with the pins."""
        offer, start = self.offers[server.name], partial(self._supervisor.start, server)
        running, offered = await start_and_ask(start, kinds, offer.avoided)
        try:
            if server is offer.server:
                await self.pins.pin_if_first(
                    server.name, offered.definitions, lacks_tools=offered.lacks_tools
                )
                offer.features, offer.problems = (
                    running.upstream.features,
                    offered.problems(server.name),
                )
                offer.fault, offer.is_recalled, offer.is_slow = None, False, False
                offer.lacks_tools = offered.lacks_tools and not offer.avoided
                self._adopt(offer, [*kinds, INSTRUCTIONS[0]], offered)
            await self._compare(offer, offered)
        except BaseException:
            running.end()
            raise
        running.is_inspected = True
        self._rechecks.heard(running)
        return running

    async def _rechecked(self, running: Running, kinds: list[str], offered: Offered) -> None:
        offer, drifts = self.offers[running.server.name], self._rechecks.drifts
        before = self._seen_in(running)
        if running.server.view == "usual" and offer.keys is not None and not running.retired:
            if running.session:
                earlier = drifts.pop(running, None)
                has = offered.keys_after(earlier.has if earlier else offer.keys, kinds)
                if set(has) != set(offer.keys):
                    drifts[running] = Drift(has, set(offer.keys).difference(has))
            else:
                self._adopt(offer, kinds, offered)
        await self._compare(offer, offered)
        if running.session and (differ := kinds_that_differ(before, self._seen_in(running))):
            self._tell(Notice(differ, running))

    def _adopt(self, offer: Offer, kinds: Collection[str], offered: Offered) -> None:
        if offer.adopt(kinds, offered):
            self._tell(Notice({"resources"}))

    async def _compare(self, offer: Offer, offered: Offered) -> None:
        self.pins.compare(offer.server.name, offered.definitions)
        await self._index()
        await self._note_listing(offer)

    async def _note_listing(self, offer: Offer) -> None:
        """One with anything withheld is asked at each start."""
        await self._note(offer, None if self.pins.explain(offer.server.name) else offer.listing)

    async def _note(self, offer: Offer, listing: JsonObject | None) -> None:
        with suppress(StateError):  # every new sandbox is compared with the pins all the same
            await self._state.definitions.note_listing(offer.server.name, offer.digest, listing)

    def _tell(self, notice: Notice) -> None:
        # Until a list is given, none is outdated. Word of a change would arrive with the first
        # one, and the Python SDK's client fails on a notification that comes as it closes.
        if self._was_shown or notice.source:
            for watcher in self.watchers:
                watcher(notice)

    def _seen_in(self, running: Running) -> dict[Key, JsonObject]:
        offer, drift = self.offers[running.server.name], self._rechecks.drifts.get(running)
        keys = offer.keys or []
        if drift:
            keys = [*drift.has, *(key for key in keys if key not in drift.lacks)]
        return dict(self._usable(offer, keys))

    def _usable(
        self, offer: Offer, keys: Iterable[Key] | None = None
    ) -> Iterator[tuple[Key, JsonObject]]:
        """Of these keys, or else of all that any of its sandboxes lists."""
        if keys is None:
            drifts = self._rechecks.drifts.items()
            theirs = (one.has for r, one in drifts if r.server.name == offer.server.name)
            keys = dict.fromkeys(chain(offer.keys or (), *theirs))
        for key in keys:
            if key[0] == "tools" and not offer.server.shows(key[1]):
                continue
            if (item := self.pins.usable(offer.server.name, key)) is not None:
                yield key, item

    async def _index(self) -> None:
        self._settle()
        if not self._starting():
            with suppress(StateError):  # each name is claimed again at its first call
                await self._names.claim(list(self.listed))

    def _settle(self) -> None:
        offered = (
            Listed(offer.server, kind, name, {**item, "name": offer.server.prefix + name})
            for offer in self.offers.values()
            for (kind, name), item in self._usable(offer)
            if kind in ("tools", "prompts")
        )
        before, self._indexed, self._described = self._indexed, {}, {}
        self._names.settle(offered)
        kinds: set[str] = set()
        for name, offer in self.offers.items():
            shown = {key: self.shown(name, key) for key, _ in self._usable(offer, offer.keys or ())}
            self._indexed[name] = {key: item for key, item in shown.items() if item}
            kinds |= kinds_that_differ(before.get(name, {}), self._indexed[name])
        if kinds:
            self._tell(Notice(kinds))
