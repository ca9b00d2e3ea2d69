"""Takes all that one sandbox sends: answers its lookups, and serves or refuses its connections."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from ipaddress import ip_address
from typing import TYPE_CHECKING

from flowseal.egress import refusals
from flowseal.egress.custody import Custody
from flowseal.egress.nameserver import MAX_QUERY, Nameserver
from flowseal.egress.outlet import Outlet
from flowseal.egress.pacing import PacedReader
from flowseal.egress.relay import relay
from flowseal.egress.sockets import reset_on_close
from flowseal.flow.parties import Host
from flowseal.policy.addresses import Address
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.messages import MAX_CONNECTIONS
from flowseal.sandbox.network.stubs import Stubs
from flowseal.sandbox.network.unreached import Unreached

if TYPE_CHECKING:
    from flowseal.egress.web.serve import Web

_SO_ORIGINAL_DST = 80


class Connections:
    """It owns the sockets. The parsers are slow to load, so each is imported when first needed."""

    def __init__(
        self,
        sockets: Iterable[socket.socket],
        outlet: Outlet,
        custody: Custody,
        report: Callable[[Denial], None],
        *,
        redirected: bool,
    ) -> None:
        self.custody = custody
        self._outlet, self._routes, self._report = outlet, outlet.routes, report
        self._redirected = redirected
        self._stubs = Stubs(self._routes)
        self._nameserver = Nameserver(self._routes, self._stubs, report)
        self._open: set[asyncio.Task[None]] = set()
        takers = {
            socket.SOCK_DGRAM: self._answer,
            socket.SOCK_RAW: self._notice,
            socket.SOCK_STREAM: self._accept,
        }
        self._readers = [PacedReader(sock, takers[sock.type]) for sock in sockets]

    def catch_up(self) -> None:
        """Takes what is waiting now, as far as the pace allows."""
        for reader in self._readers:
            reader.catch_up()

    async def close(self) -> None:
        """Resets every connection."""
        for reader in self._readers:
            reader.close()
        for connection in self._open:
            connection.cancel()
        if self._open:
            await asyncio.wait(self._open)

    def _answer(self, sock: socket.socket) -> None:
        query, asker = sock.recvfrom(MAX_QUERY)
        if reply := self._nameserver.answer(query):
            sock.sendto(reply, asker)

    def _notice(self, sock: socket.socket) -> None:
        with refusals.next_of(sock) as refusal:
            if refusal is None:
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
            address, port = _dialled(tool, redirected=self._redirected)
        except OSError:
            tool.close()
            return
        host = self._routes.loopback_host(self._stubs.host_at(address, port))
        denial = self._routes.check_host(host)
        if denial is None and len(self._open) >= MAX_CONNECTIONS:
            reason = f"the tool already has {MAX_CONNECTIONS} connections open"
            denial = Denial(str(host), reason, "have the tool close some")
        if denial:
            self._report(denial)
            tool.close()
            return
        connection = asyncio.create_task(self._serve(tool, host))
        self._open.add(connection)
        # A task that is cancelled before its first step runs none of its own clean-up.
        connection.add_done_callback(partial(self._finish, tool))

    async def _serve(self, tool: socket.socket, host: Host) -> None:
        """Every permitted connection is handed to its handler here."""
        try:
            match self.custody.terms.protocol(host):
                case "web":
                    await self._web.serve(tool, host)
                case "mail":
                    from flowseal.egress.mail.serve import serve_mail

                    await serve_mail(tool, host, self._outlet, self.custody, self._report)
                case "database":
                    from flowseal.egress.databases.serve import serve_database

                    await serve_database(tool, host, self._outlet, self.custody, self._report)
                case None:
                    await relay(tool, host, self._outlet)
        except Unreached as error:
            self._report(error.denial)
        except Exception as error:
            # Only the type: an exception's message may quote a secret.
            reason = f"flowseal's egress failed with {type(error).__name__}"
            self._report(Denial(str(host), reason, "try again, and report this as a bug"))

    @cached_property
    def _web(self) -> "Web":
        from flowseal.egress.web.serve import Web

        return Web(self._outlet, self.custody, self._report)

    def _finish(self, tool: socket.socket, connection: asyncio.Task[None]) -> None:
        self._open.discard(connection)
        tool.close()


def _dialled(tool: socket.socket, *, redirected: bool) -> tuple[Address, int]:
    """The address and port that the tool connected to."""
    if not redirected:
        address, port, *_ = tool.getsockname()
        return ip_address(address.partition("%")[0]), port
    if tool.family == socket.AF_INET:
        name = tool.getsockopt(socket.IPPROTO_IP, _SO_ORIGINAL_DST, 16)
        return ip_address(name[4:8]), int.from_bytes(name[2:4])
    name = tool.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
    return ip_address(name[8:24]), int.from_bytes(name[2:4])
