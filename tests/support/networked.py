"""Runs Python in a real sandbox with a network, against listeners on this host's loopback."""

import asyncio
import json
import socket
import sys
import textwrap
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from ipaddress import ip_address
from types import SimpleNamespace

from flowseal.egress.connections import Connections
from flowseal.egress.custody import Custody
from flowseal.egress.outlet import Outlet
from flowseal.flow.hosts import parse_endpoint
from flowseal.flow.parties import ANYONE
from flowseal.policy.routes import Routes
from flowseal.sandbox.network import trust
from flowseal.sandbox.network.authority import new_authority
from flowseal.sandbox.network.dialling import Dialler
from flowseal.sandbox.network.messages import Keys
from flowseal.sandbox.network.network import SandboxNetwork
from flowseal.sandbox.spec import Spec

AUTHORITY = new_authority()

_PRELUDE = """
import json, socket, sys
def say(value):
    print(json.dumps(value), flush=True)
def dial(host, port):
    return socket.create_connection((host, port), 20)
def hear(host, port):
    try:
        with dial(host, port) as sock:
            return sock.makefile().read()
    except OSError as error:
        return type(error).__name__
"""


def routes(*allowed, private=(), refused=()):
    def parties(texts):
        return frozenset(ANYONE if text == "*" else parse_endpoint(text) for text in texts)

    return Routes(parties(allowed), parties(private), parties(refused))


class ObservedNetwork(SandboxNetwork):
    """Keeps its denials and outside lookups. Names outside `zone` resolve to loopback."""

    def __init__(
        self, egress, routes, nftables=True, addresses=("127.0.0.1",), zone=None, terms=None
    ):
        dialler = Dialler(routes, self._resolve)
        super().__init__(egress, routes, self._denied, terms=terms, dialler=dialler)
        self.denials, self.lookups = [], []
        self._nftables, self._addresses, self._zone = nftables, addresses, zone or {}

    @property
    def targets(self):
        return [denial.target for denial in self.denials]

    async def attach(self, sockets):
        for index, (family, _, protocol) in enumerate(self.sockets):
            if not self._nftables and family == socket.AF_NETLINK and protocol:
                sockets[index].close()
                sockets[index] = None
        await super().attach(sockets)

    def _denied(self, denial):
        self.denials.append(denial)

    async def _resolve(self, name):
        self.lookups.append(name)
        if name in self._zone:
            *names, address = self._zone[name]
            return [*names, ip_address(address)]
        if not self._addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [ip_address(address) for address in self._addresses]


class InProcess(SandboxNetwork):
    """Egress's own code, run in the test's process, where its permits and limits can be seen."""

    def __init__(self, routes, on_denial, custody):
        self._dialler = Dialler(routes, loopback)
        owner = SimpleNamespace(authority=custody.keys.authority)
        super().__init__(owner, routes, on_denial, terms=custody.terms, dialler=self._dialler)
        self._custody = custody

    async def attach(self, sockets):
        self.namespace.set_up(sockets)
        self._connections = Connections(
            self.namespace.listening,
            Outlet(self._routes, self._dialler.connect),
            self._custody,
            self.report,
            redirected=self.namespace.fallback is None,
        )

    async def settle(self, in_doubt):
        self._connections.catch_up()

    async def close(self):
        await self._connections.close()


class Held(Custody):
    """A custody with keys, whose permits a test opens by itself."""

    def __init__(self, terms):
        super().__init__(terms, Keys(AUTHORITY, trust.authorities(terms.ca_file)))

    @contextmanager
    def opened(self, permit):
        self.permits.append(permit)
        try:
            yield
        finally:
            self.permits.remove(permit)


async def loopback(name):
    return [ip_address("127.0.0.1")]


@dataclass
class Tool:
    stdin: object
    stdout: object
    stderr: object

    async def said(self):
        line = await asyncio.to_thread(self.stdout.readline)
        assert line, self.stderr.read()
        return json.loads(line)

    async def asked(self, line=""):
        """What a script that waits in `input()` says next."""
        print(line, file=self.stdin, flush=True)
        return await self.said()


@asynccontextmanager
async def tool(launcher, network, script):
    command = (sys.executable, "-I", "-S", "-c", _PRELUDE + textwrap.dedent(script))
    try:
        sandbox = await launcher.launch(Spec("egress-test", command), network)
        with (
            open(sandbox.stdin, "w") as into,
            open(sandbox.stdout) as out,
            open(sandbox.stderr) as err,
        ):
            try:
                yield Tool(into, out, err)
            finally:
                await sandbox.kill()
    finally:
        await network.close()


async def run(launcher, network, script):
    """The first value that the script gives to `say`."""
    async with tool(launcher, network, script) as running:
        said = await running.said()
        await network.settle(in_doubt=False)
        return said


@dataclass
class Site:
    port: int = 0
    visits: list = field(default_factory=list)


async def greet(reader, writer):
    writer.write(b"hello")


@asynccontextmanager
async def site(handle=greet, address="127.0.0.1", port=0):
    found = Site()

    async def visit(reader, writer):
        found.visits.append(asyncio.current_task())
        try:
            await handle(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(visit, address, port, backlog=512) as server:
        found.port = server.sockets[0].getsockname()[1]
        try:
            yield found
        finally:
            for task in found.visits:
                task.cancel()
            await asyncio.gather(*found.visits, return_exceptions=True)
