"""The parts that outlast a policy: the sandboxes, and all that follows what they hold."""

from contextlib import AsyncExitStack
from weakref import WeakSet

from flowseal.broker.declassifier.keeping import Keeper
from flowseal.broker.journal import Journal
from flowseal.broker.servers import homes
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holdings
from flowseal.declassify.shared.interface import Declassifier
from flowseal.places.folders import StateFolder
from flowseal.policy.limits import Layers
from flowseal.policy.model import Policy
from flowseal.sandbox.launcher import Launcher
from flowseal.state.sessions import Session
from flowseal.state.tables import State


class Lasting:
    keeper: Keeper
    holdings: Holdings
    files: FileHoldings
    secrets: Secrets
    supervisor: Supervisor

    def __init__(
        self,
        folder: StateFolder,
        state: State,
        without: frozenset[str],
        first: "Lasting | None" = None,
    ) -> None:
        """`first` is the broker's own, if this is a signed-in person's."""
        self._folder, self._state, self._without, self._first = folder, state, without, first
        self.keeper = Keeper(state.records.contents, without, first.keeper if first else None)
        self.keeper.needed = state.sessions.private_taint
        self._launchers: dict[Layers, Launcher] = {}
        self._supervisors: WeakSet[Supervisor] = first._supervisors if first else WeakSet()
        self._parts: AsyncExitStack | None = None

    async def launcher(self, layers: Layers) -> Launcher:
        """One for other layers runs beside the last, until a policy is adopted."""
        if self._first:
            return await self._first.launcher(layers)
        if layers not in self._launchers:
            launcher = Launcher(layers, without=self._without)
            await launcher.start()
            self._launchers[layers] = launcher
        return self._launchers[layers]

    async def prepare(self, policy: Policy, declassifier: Declassifier) -> None:
        """Gets ready for a policy that may yet fail, so it ends nothing."""
        if self._parts is None:
            self.holdings = Holdings(self._state, declassifier)
            await self.holdings.load()
            self.files = FileHoldings(self._state, self.holdings)
            await self.files.start(policy.servers.values())
            self._parts = AsyncExitStack()
            self._parts.push_async_callback(self.files.close)
            self.secrets = Secrets()
            journal = Journal(self._state.log)
            self.supervisor = Supervisor(
                self._folder,
                self.secrets,
                self.files,
                journal,
                self._supervisors,
                self._state.sharing,
            )
            self._parts.push_async_callback(self.supervisor.close)
            await self._state.sessions.delete_ended()
        self.holdings.clearing.declassifier = declassifier
        self.secrets.learn(policy)
        for server in policy.servers.values():
            homes.make(server)
        await self.files.cover(policy.servers.values())

    async def adopt(self, policy: Policy) -> None:
        """Ends every sandbox that this policy would not have started just as it is."""
        await self.supervisor.adopt(policy, await self.launcher(policy.layers))
        for layers in self._launchers.keys() - {policy.layers}:
            await self._launchers.pop(layers).close()

    async def end_sandboxes(self, session: Session | None = None) -> None:
        """One session's, or all. What they held is still known, and is saved by `close`."""
        if self._parts is not None:
            await (self.supervisor.end_session(session) if session else self.supervisor.close())

    async def close(self) -> None:
        """Ends everything. The next policy begins afresh."""
        async with AsyncExitStack() as ending:
            ending.push_async_callback(self.keeper.close)
            while self._launchers:
                ending.push_async_callback(self._launchers.popitem()[1].close)
            parts, self._parts = self._parts, None
            if parts is not None:
                await parts.aclose()
