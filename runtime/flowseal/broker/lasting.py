"""The parts that outlast a policy: the sandboxes, and all that follows what they hold."""

from contextlib import AsyncExitStack

from flowseal.broker.declassifier.keeping import Keeper
from flowseal.broker.journal import Journal
from flowseal.broker.servers import homes
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holdings
from flowseal.declassify.shared.interface import Declassifier
from flowseal.flow.integrity.writers import SWAYED
from flowseal.places.folders import StateFolder
from flowseal.policy.limits import Layers
from flowseal.policy.model import Policy
from flowseal.sandbox.launcher import Launcher
from flowseal.state.tables import State


class Lasting:
    holdings: Holdings
    files: FileHoldings
    secrets: Secrets
    supervisor: Supervisor

    def __init__(self, folder: StateFolder, state: State, without: frozenset[str]) -> None:
        self._folder, self._state, self._without = folder, state, without
        self.keeper = Keeper(state.records.contents, without)
        self._launchers: dict[Layers, Launcher] = {}
        self._parts: AsyncExitStack | None = None

    async def launcher(self, layers: Layers) -> Launcher:
        """One for other layers runs beside the last, until a policy is adopted."""
        if layers not in self._launchers:
            launcher = Launcher(layers, without=self._without)
            await launcher.start()
            self._launchers[layers] = launcher
        return self._launchers[layers]

    async def prepare(self, policy: Policy, declassifier: Declassifier) -> None:
        """Gets ready for a policy that may yet fail, so it ends nothing."""
        if self._parts is None:
            stored, swayed = (
                await self._state.stores.load(),
                await self._state.records.find([SWAYED]),
            )
            self.holdings = Holdings(self._state, declassifier, stored, swayed)
            self.files = FileHoldings(self._state, self.holdings)
            await self.files.start()
            self._parts = AsyncExitStack()
            self._parts.push_async_callback(self.files.close)
            self.secrets = Secrets()
            journal = Journal(self._state.log)
            self.supervisor = Supervisor(self._folder, self.secrets, self.files, journal)
            self._parts.push_async_callback(self.supervisor.close)
            await self._state.sessions.delete_ended()
        self.holdings.clearing.declassifier = declassifier
        self.secrets.learn(policy)
        for server in policy.servers.values():
            homes.make(server)
        await self.files.cover(policy.servers.values())

    async def adopt(self, policy: Policy) -> None:
        """Ends every sandbox that this policy would not have started just as it is."""
        await self.supervisor.adopt(policy, self._launchers[policy.layers])
        for layers in self._launchers.keys() - {policy.layers}:
            await self._launchers.pop(layers).close()

    async def close(self) -> None:
        """Ends everything. The next policy begins afresh."""
        async with AsyncExitStack() as ending:
            ending.push_async_callback(self.keeper.close)
            while self._launchers:
                ending.push_async_callback(self._launchers.popitem()[1].close)
            parts, self._parts = self._parts, None
            if parts is not None:
                await parts.aclose()
