"""A sandbox's network, from the broker's side.

The broker sets up the namespace, and hands its listening sockets to the server's egress process
when there is first a need. Egress reads what the tool sends. It has no network of its own: for
each connection it asks the broker, which checks that sandbox's routes for itself.
"""

import asyncio
import itertools
import select
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cached_property

from flowseal.flow.hosts import canonical_host
from flowseal.flow.parties import Host
from flowseal.messages.errors import FlowsealError, SandboxError
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network import trust
from flowseal.sandbox.network.dialling import Dialler
from flowseal.sandbox.network.fence import Fence, NoFence
from flowseal.sandbox.network.messages import (
    MAX_CONNECTIONS,
    Borrow,
    Dialled,
    Grant,
    Join,
    Keys,
    Leave,
    Lent,
    Settle,
)
from flowseal.sandbox.network.namespace import RESOLV_CONF, Kind, Namespace
from flowseal.sandbox.network.process import LEASE_LOST, EgressFailed, EgressProcess, egress_spec
from flowseal.sandbox.network.reports import PacedReports
from flowseal.sandbox.network.terms import Permit, Terms
from flowseal.sandbox.network.unreached import Unreached
from flowseal.sandbox.spec import Spec, Usage

_ENDED = "the sandbox was ended while it was starting"

_numbers = itertools.count()  # of sandboxes and calls


class Egress:
    """One server's egress process and authority. The process ends with its last sandbox."""

    def __init__(
        self, launcher: Launcher, hidden: tuple[str, ...] = (), fence: Fence | None = None
    ) -> None:
        self.fence = fence or NoFence()
        self._launcher, self._hidden = launcher, hidden
        self._process: EgressProcess | None = None
        self.networks: set[SandboxNetwork] = set()

    @cached_property
    def authority(self) -> bytes:
        """The key and certificate, as PEM."""
        from flowseal.sandbox.network.authority import new_authority

        return new_authority()

    def spec(self) -> Spec:
        return egress_spec(self._launcher, self._hidden)

    def process(self) -> EgressProcess:
        if self._process is None or self._process.ending.is_set():
            self._process = EgressProcess(self._launcher, self.spec(), self.fence)
        return self._process

    def usage(self) -> Usage | None:
        """None if no process runs."""
        process = self._process
        if process is None or process.sandbox is None or process.ending.is_set():
            return None
        return process.sandbox.usage()

    async def release(self, network: "SandboxNetwork") -> None:
        self.networks.discard(network)
        if not self.networks and (process := self._process):
            process.end("was stopped")
            await process.gone()


class SandboxNetwork:
    """Lets a sandbox reach what its routes permit, and reports the rest."""

    def __init__(
        self,
        egress: Egress,
        routes: Routes,
        on_denial: Callable[[Denial], None],
        *,
        terms: Terms | None = None,
        dialler: Dialler | None = None,
        lend: Borrow | None = None,
    ) -> None:
        self._egress, self._routes, self._terms = egress, routes, terms or Terms()
        self._loop = asyncio.get_running_loop()
        self._number = next(_numbers)
        # Settled here, because `files` is read in a thread, and by several sandboxes at once.
        self._authority = egress.authority if self._terms.needs_authorities else b""
        self._dialler = dialler or Dialler(routes, fence=egress.fence)
        self._lend = lend
        self._dials: set[asyncio.Task[None]] = set()
        self._unread = select.poll()
        self._process: EgressProcess | None = None
        self._setting_up: asyncio.Future[None] | None = None
        self._closing: asyncio.Task[None] | None = None
        self._keys = Keys()
        self.namespace = Namespace(routes)
        self.report = PacedReports(on_denial)
        self.used = False
        """Whether a connection to a host has ever been asked for."""
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """How the egress process failed. The sandbox reaches nothing after that."""

    @property
    def sockets(self) -> Sequence[Kind]:
        return self.namespace.kinds

    @property
    def files(self) -> Mapping[str, bytes]:
        bundles = trust.files(self._authority, self._terms.ca_file) if self._authority else {}
        return {"/etc/resolv.conf": RESOLV_CONF, **bundles}

    @property
    def env(self) -> Mapping[str, str]:
        return trust.ENV if self._authority else {}

    async def attach(self, sockets: list[socket.socket | None]) -> None:
        """Takes the sockets that `sockets` asked for, and returns when the tool may start."""
        if self._closing:
            for sock in filter(None, sockets):
                sock.close()
            raise SandboxError(_ENDED)
        self._egress.networks.add(self)
        self._setting_up = self._loop.run_in_executor(None, self._set_up, sockets)
        try:
            await asyncio.shield(self._setting_up)
            if self._closing:
                raise SandboxError(_ENDED)
        except BaseException:
            await self.close()
            raise
        for sock in self.namespace.listening:
            self._unread.register(sock, select.POLLIN)
            self._loop.add_reader(sock.fileno(), self._join)

    def warm(self) -> None:
        """Spares a tool that has hosts the wait for egress at its first connection."""
        if self._routes.allowed:
            self._join()

    @asynccontextmanager
    async def permitting(self, permit: Permit) -> AsyncIterator[None]:
        """The permit is in force inside, and gone after. Raises EgressFailed."""
        if not self._terms.heed(permit):
            yield
            return
        call = next(_numbers)
        try:
            await self._order(Grant(self._number, call, permit))
            self._check()
            yield
        finally:
            await self._order(Settle(self._number, call))

    async def settle(self, *, in_doubt: bool) -> None:
        """Returns when all that the tool has tried so far is reported. Raises EgressFailed.

        Egress reports a refusal before it takes it from the socket. So with nothing unread there
        is no need to ask, unless `in_doubt` of whether egress still works.
        """
        if self._unread.poll(0) or (in_doubt and self._process):
            await self._order(Settle(self._number, next(_numbers)))
        elif self._process:
            self._process.channel.read()
        if self._process and self._process.ending.is_set() and not self._closing:
            await self._process.gone()
        self._check()

    async def close(self) -> None:
        """Resets every connection and closes every socket. It may be called more than once."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    def dial(self, ticket: int, name: str, port: int) -> None:
        """For egress, which is not trusted to have checked anything."""
        assert self._process
        try:
            host = Host(canonical_host(name), port)
        except ValueError:
            denial = Denial(name, "it is not a host name", "correct the name that the tool uses")
        else:
            if len(self._dials) < MAX_CONNECTIONS:
                self.used = True
                self._dials.add(task := asyncio.create_task(self._dial(ticket, host)))
                task.add_done_callback(self._dials.discard)
                return
            reason = f"the tool is already waiting for {MAX_CONNECTIONS} connections"
            denial = Denial(str(host), reason, "have it open fewer at once")
        self._process.channel.send(Dialled(ticket, denial))

    def borrow(self, ticket: int, rejected: str) -> None:
        """A connection waits for one dial or one token at a time, so more is not honest."""
        if self._lend is None or len(self._dials) >= 2 * MAX_CONNECTIONS:
            raise ValueError
        self._dials.add(task := asyncio.create_task(self._borrow(self._lend, ticket, rejected)))
        task.add_done_callback(self._dials.discard)

    def lose(self, cause: str) -> None:
        """No other process takes over, since it would not know which permits were spent."""
        self._shut()
        if not self._closing:
            self.lost.set_result(f"lost its network, because its egress process {cause}")

    async def _dial(self, ticket: int, host: Host) -> None:
        assert self._process
        try:
            with await self._dialler.connect(host) as upstream:
                self._process.connect(ticket, upstream)
        except Unreached as error:
            self._process.channel.send(Dialled(ticket, error.denial))
        except FlowsealError:
            self._process.end(LEASE_LOST)

    async def _borrow(self, lend: Borrow, ticket: int, rejected: str) -> None:
        assert self._process
        try:
            self._egress.fence.check()  # A renewal would reach the login's host.
        except FlowsealError:
            self._process.end(LEASE_LOST)
        else:
            self._process.channel.send(Lent(ticket, await lend(rejected)))

    def _set_up(self, sockets: list[socket.socket | None]) -> None:
        self.namespace.set_up(sockets)
        if self._authority:
            ca_file = self._terms.ca_file
            self._keys = Keys(self._authority, trust.authorities(ca_file), trust.listed_in(ca_file))

    def _join(self) -> None:
        if self._process or self._closing:
            return
        for sock in self.namespace.listening:
            self._loop.remove_reader(sock.fileno())
        self._process = self._egress.process()
        self._process.served[self._number] = self
        redirected = self.namespace.fallback is None
        join = Join(self._number, self._routes, self._terms, self._keys, redirected)
        self._process.order(join, self.namespace.listening)

    async def _order(self, what: Grant | Settle) -> None:
        self._join()
        if self._closing:
            await self.close()
        elif self._process:
            await self._process.order(what)

    def _check(self) -> None:
        if self.lost.done():
            raise EgressFailed(self.lost.result())

    def _shut(self) -> None:
        for sock in self.namespace.listening:
            self._loop.remove_reader(sock.fileno())
        self._unread = select.poll()
        self.namespace.close()
        for dial in self._dials:
            dial.cancel()

    async def _close(self) -> None:
        if self._setting_up:
            await asyncio.wait([self._setting_up])
        if process := self._process:
            process.channel.read()
            del process.served[self._number]
        self._shut()
        if process and self._egress.networks != {self}:
            await process.order(Leave(self._number))
        await self._egress.release(self)
        await asyncio.gather(*self._dials, return_exceptions=True)
        if process and process.ending.is_set():
            await process.gone()
