"""Makes a sandbox's network namespace lead to a few listening sockets, and nowhere else.

What holds a tool in is that its namespace has no interface but loopback. The sockets here were
made inside that namespace, so whatever arrives on them comes from this sandbox and no other.
"""

import ctypes
import errno
import socket
import struct
from collections.abc import Sequence
from socket import AF_INET, AF_INET6, AF_NETLINK, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM

from flowseal.messages.errors import SandboxError
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.doors import LOOPBACK, Door, bindable, doors_for
from flowseal.sandbox.network.messages import MAX_CONNECTIONS
from flowseal.sandbox.network.stubs import Stubs

MAX_LISTENERS = 64
# A burst of queries can overflow the socket's queue, so a lost one is soon sent again.
RESOLV_CONF = f"nameserver {LOOPBACK[AF_INET]}\noptions timeout:2 attempts:5\n".encode()

_NETLINK_NETFILTER = 12
_IP_FREEBIND, _SO_ATTACH_FILTER = 15, 26
# A tool has no capability to listen below port 1024, so these take nothing from it.
_DNS_PORT, _REDIRECT_PORT = 53, 1

Kind = tuple[int, int, int]
_ROUTE = (AF_NETLINK, SOCK_RAW, socket.NETLINK_ROUTE)
_NETFILTER = (AF_NETLINK, SOCK_RAW, _NETLINK_NETFILTER)
_DNS = (AF_INET, SOCK_DGRAM, 0)
# These get a copy of each reset and "port unreachable", so that it can be reported.
_REFUSALS = (
    (AF_INET, SOCK_RAW, socket.IPPROTO_TCP),
    (AF_INET6, SOCK_RAW, socket.IPPROTO_TCP),
    (AF_INET, SOCK_RAW, socket.IPPROTO_ICMP),
    (AF_INET6, SOCK_RAW, socket.IPPROTO_ICMPV6),
)

# Classic BPF. A raw IPv4 socket sees the IP header and a raw IPv6 socket does not.
_FIND_TCP = {AF_INET: (0xB1, 0, 0, 0), AF_INET6: (0x01, 0, 0, 0)}
_RST_ACK = 0x14
_KEEP_REFUSALS = (
    (0x50, 0, 0, 13),  # load the flags
    (0x15, 0, 3, _RST_ACK),
    (0x40, 0, 0, 4),  # load the sequence number, which is 0 in the answer to a SYN
    (0x15, 0, 1, 0),
    (0x06, 0, 0, 160),  # keep the headers
    (0x06, 0, 0, 0),  # drop
)


class Namespace:
    def __init__(self, routes: Routes) -> None:
        self._doors = doors_for(routes, Stubs(routes))
        self._unused: list[tuple[Kind, socket.socket]] = []
        self.listening: list[socket.socket] = []
        """After `set_up`: a datagram socket for DNS, raw ones for refusals, and the listeners."""
        self.fallback: str | None = None
        """After `set_up`: why the nftables redirect is not in use, if it was needed and is not."""

    @property
    def kinds(self) -> Sequence[Kind]:
        """The sockets that must be made inside."""
        kinds: list[Kind] = [_ROUTE, _DNS, *_REFUSALS]
        if self._doors:
            # No socket can be made later, so there are enough for doing without the redirect.
            kinds.append(_NETFILTER)
            for family in (AF_INET, AF_INET6):
                count = sum(door.family == family for door in bindable(self._doors))
                kinds += [(family, SOCK_STREAM, 0)] * min(count, MAX_LISTENERS)
        return kinds

    def set_up(self, sockets: list[socket.socket | None]) -> None:
        """Takes the sockets that `kinds` asked for. It blocks, so it belongs in a thread."""
        self._unused = [(k, s) for k, s in zip(self.kinds, sockets, strict=True) if s is not None]
        try:
            self._listen(self._route())
        except OSError as error:
            raise SandboxError(
                f"the sandbox's network could not be set up ({error.strerror}). "
                "Run `flowseal doctor` to see what this host lacks."
            ) from error
        finally:
            while self._unused:
                self._unused.pop()[1].close()

    def close(self) -> None:
        while self.listening:
            self.listening.pop().close()

    def _route(self) -> tuple[Door, ...]:
        """Gives the doors whose address family this kernel has."""
        from flowseal.sandbox.network import netlink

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
        self._keep(_DNS).bind((str(LOOPBACK[AF_INET]), _DNS_PORT))
        for kind in [kind for kind, _ in self._unused if kind in _REFUSALS]:
            if (sock := self._keep(kind)).proto == socket.IPPROTO_TCP:
                _hear_only_refusals(sock)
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
            listener = self._keep((door.family, SOCK_STREAM, 0))
            # An address that is local only by a route cannot otherwise be bound.
            listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            if door.family == AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            listener.bind((str(door.address), door.port))
            listener.listen(MAX_CONNECTIONS)

    def _keep(self, kind: Kind) -> socket.socket:
        self.listening.append(self._take(kind))
        return self.listening[-1]

    def _take(self, kind: Kind) -> socket.socket:
        for index, (other, _) in enumerate(self._unused):
            if other == kind:
                return self._unused.pop(index)[1]
        raise OSError(errno.EAFNOSUPPORT, "the kernel offers no such socket")


def _hear_only_refusals(sock: socket.socket) -> None:
    steps = (_FIND_TCP[sock.family], *_KEEP_REFUSALS)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
