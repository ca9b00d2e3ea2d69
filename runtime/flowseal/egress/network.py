"""One sandbox's network: loopback alone, with the broker listening on it.

What holds a tool in is that its namespace has no other interface. The sockets here were made
inside that namespace, so whatever arrives on them comes from this sandbox and no other.
"""

import asyncio
import errno
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from ipaddress import ip_address
from socket import AF_INET, AF_INET6, AF_NETLINK, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

from flowseal.egress import handlers, refusals
from flowseal.egress.aliases import Resolver
from flowseal.egress.custody import Custody, Terms
from flowseal.egress.doors import LOOPBACK, Door, bindable, doors_for
from flowseal.egress.nameserver import MAX_QUERY, Nameserver
from flowseal.egress.pacing import PacedReader, PacedReports
from flowseal.egress.sockets import reset_on_close
from flowseal.egress.stubs import Stubs
from flowseal.egress.upstream import Dialler, Unreached, system_resolver
from flowseal.flow.parties import Host
from flowseal.messages.errors import SandboxError
from flowseal.policy.addresses import Address
from flowseal.policy.routes import Denial, Routes

MAX_CONNECTIONS = 256
MAX_LISTENERS = 64

_NETLINK_NETFILTER = 12
_IP_FREEBIND, _SO_ORIGINAL_DST = 15, 80
# A tool has no capability to listen below port 1024, so these take nothing from it.
_DNS_PORT, _REDIRECT_PORT = 53, 1

_Kind = tuple[int, int, int]
_ROUTE = (AF_NETLINK, SOCK_RAW, socket.NETLINK_ROUTE)
_NETFILTER = (AF_NETLINK, SOCK_RAW, _NETLINK_NETFILTER)
_DNS = (AF_INET, SOCK_DGRAM, 0)


class SandboxNetwork:
    """Answers a sandbox's lookups, relays what its routes permit, and reports the rest."""

    def __init__(
        self,
        routes: Routes,
        on_denial: Callable[[Denial], None],
        *,
        resolver: Resolver = system_resolver,
        custody: Custody | None = None,
    ) -> None:
        self._custody = custody or Custody(Terms())
        self._routes = routes
        self._report = PacedReports(on_denial)
        self._stubs = Stubs(routes)
        self._doors = doors_for(routes, self._stubs)
        self._nameserver = Nameserver(routes, self._stubs, self._report)
        self._handlers = handlers.Handlers(
            routes, Dialler(routes, resolver), self._custody, self._report
        )
        self._unused: list[tuple[_Kind, socket.socket]] = []
        self._readers: dict[socket.socket, PacedReader] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._configuring: asyncio.Future[tuple[Door, ...]] | None = None
        self._closed = False
        self.used = False
        """Whether the tool has ever been connected to a host."""
        self.fallback: str | None = None
        """After `attach`: why the nftables redirect is not in use, if it was needed and is not."""

    @property
    def sockets(self) -> Sequence[_Kind]:
        kinds: list[_Kind] = [_ROUTE, _DNS, *refusals.SOCKETS]
        if self._doors:
            # No socket can be made later, so there are enough for doing without the redirect.
            kinds.append(_NETFILTER)
            for family in (AF_INET, AF_INET6):
                count = sum(door.family == family for door in bindable(self._doors))
                kinds += [(family, SOCK_STREAM, 0)] * min(count, MAX_LISTENERS)
        return kinds

    @property
    def files(self) -> Mapping[str, bytes]:
        # A burst of queries can overflow the socket's queue, so a lost one is soon sent again.
        text = f"nameserver {LOOPBACK[AF_INET]}\noptions timeout:2 attempts:5\n"
        files = {"/etc/resolv.conf": text.encode()}
        if handlers.needs_authorities(self._custody.terms):
            from flowseal.egress import trust

            files.update(trust.files(self._custody.terms.ca_file))
        return files

    @property
    def env(self) -> Mapping[str, str]:
        if handlers.needs_authorities(self._custody.terms):
            from flowseal.egress import trust

            return trust.ENV
        return {}

    async def attach(self, sockets: list[socket.socket | None]) -> None:
        """Takes the sockets that `sockets` asked for, and returns when the tool may start."""
        self._unused = [(k, s) for k, s in zip(self.sockets, sockets, strict=True) if s is not None]
        try:
            self._check_open()
            self._configuring = asyncio.get_running_loop().run_in_executor(None, self._configure)
            doors = await asyncio.shield(self._configuring)
            self._check_open()
            self._listen(doors)
        except BaseException as error:
            await self.close()
            if isinstance(error, OSError):
                raise SandboxError(
                    f"the sandbox's network could not be set up ({error.strerror}). "
                    "Run `flowseal doctor` to see what this host lacks."
                ) from error
            raise
        self._close_unused()

    async def close(self) -> None:
        """Resets every connection and closes every socket. It may be called more than once."""
        self._closed = True
        while self._readers:
            sock, reader = self._readers.popitem()
            reader.stop()
            sock.close()
        for connection in self._connections:
            connection.cancel()
        if self._configuring and not self._configuring.done():
            await asyncio.wait([self._configuring])
        self._close_unused()
        if self._connections:
            await asyncio.wait(self._connections)

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxError("the sandbox was ended while it was starting")

    def _close_unused(self) -> None:
        while self._unused:
            self._unused.pop()[1].close()

    def _take(self, kind: _Kind) -> socket.socket:
        for index, (other, _) in enumerate(self._unused):
            if other == kind:
                return self._unused.pop(index)[1]
        raise OSError(errno.EAFNOSUPPORT, "the kernel offers no such socket")

    def _configure(self) -> tuple[Door, ...]:
        """Runs in a thread. Gives the doors whose address family this kernel has."""
        from flowseal.egress import netlink

        doors = self._doors
        with self._take(_ROUTE) as route:
            netlink.raise_loopback(route)
            netlink.claim_every_address(route, AF_INET, resolvable=bool(doors))
            try:
                netlink.claim_every_address(route, AF_INET6, resolvable=bool(doors))
            except OSError:
                doors = tuple(door for door in doors if door.family == AF_INET)
        if doors:
            try:
                with self._take(_NETFILTER) as netfilter:
                    netlink.redirect(netfilter, doors, _REDIRECT_PORT)
            except OSError as error:
                self.fallback = f"nftables cannot redirect here ({error.strerror})"
        return doors

    def _listen(self, doors: tuple[Door, ...]) -> None:
        self._read(_DNS, self._answer).bind((str(LOOPBACK[AF_INET]), _DNS_PORT))
        for kind in refusals.SOCKETS:
            if any(other == kind for other, _ in self._unused):
                refusals.watch(self._read(kind, self._notice))
        if self.fallback is None:
            places = {Door(LOOPBACK[door.family], _REDIRECT_PORT) for door in doors}
        else:
            places = set(bindable(doors))
        if len(places) > MAX_LISTENERS:
            raise SandboxError(
                f"{self.fallback}, and without it a server can list at most {MAX_LISTENERS} "
                "ports. List fewer, or load the kernel's nft_redir and nft_chain_nat modules."
            )
        for door in places:
            listener = self._read((door.family, SOCK_STREAM, 0), self._accept)
            # An address that is local only by a route cannot otherwise be bound.
            listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            if door.family == AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            listener.bind((str(door.address), door.port))
            listener.listen(MAX_CONNECTIONS)

    def _read(self, kind: _Kind, take: Callable[[socket.socket], None]) -> socket.socket:
        sock = self._take(kind)
        self._readers[sock] = PacedReader(sock, take)
        return sock

    def _answer(self, sock: socket.socket) -> None:
        query, asker = sock.recvfrom(MAX_QUERY)
        if reply := self._nameserver.answer(query):
            sock.sendto(reply, asker)

    def _notice(self, sock: socket.socket) -> None:
        if (refusal := refusals.receive(sock)) is None:
            return
        host = self._stubs.host_at(refusal.address, refusal.port)
        if not refusal.tcp:
            self._report(Denial(str(host), "UDP is never relayed", "have the tool use TCP"))
        elif denial := self._routes.check_host(host) or self._routes.check_addresses(
            host, [refusal.address], ()
        ):
            self._report(denial)

    def _accept(self, listener: socket.socket) -> None:
        tool, _ = listener.accept()
        try:
            tool.setblocking(False)
            reset_on_close(tool)
            address, port = _dialled(tool, redirected=self.fallback is None)
        except OSError:
            tool.close()
            return
        host = self._routes.loopback_host(self._stubs.host_at(address, port))
        denial = self._routes.check_host(host)
        if denial is None and len(self._connections) >= MAX_CONNECTIONS:
            reason = f"the tool already has {MAX_CONNECTIONS} connections open"
            denial = Denial(str(host), reason, "have the tool close some")
        if denial:
            self._report(denial)
            tool.close()
            return
        self.used = True
        connection = asyncio.create_task(self._serve(tool, host))
        self._connections.add(connection)
        # A task that is cancelled before its first step runs none of its own clean-up.
        connection.add_done_callback(partial(self._finish, tool))

    async def _serve(self, tool: socket.socket, host: Host) -> None:
        """Every permitted connection is handed to its handler here."""
        try:
            await self._handlers.serve(tool, host)
        except Unreached as error:
            self._report(error.denial)

    def _finish(self, tool: socket.socket, connection: asyncio.Task[None]) -> None:
        self._connections.discard(connection)
        tool.close()


def _dialled(tool: socket.socket, *, redirected: bool) -> tuple[Address, int]:
    """The address and port that the tool connected to."""
    if not redirected:
        address, port, *_ = tool.getsockname()
        return ip_address(address.partition("%")[0]), port
    if tool.family == AF_INET:
        name = tool.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
        return ip_address(name[4:8]), int.from_bytes(name[2:4])
    name = tool.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
    return ip_address(name[8:24]), int.from_bytes(name[2:4])
