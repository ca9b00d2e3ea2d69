"""The addresses and ports at which egress takes a sandbox's connections.

A door permits nothing: each connection is checked once taken. Keeping doors narrow only lets the
kernel refuse the rest, so that `connect` itself fails, and leaves other ports to the tool.
"""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from socket import AF_INET, AF_INET6

from flowseal.flow.hosts import literal_address
from flowseal.flow.parties import ANYONE, Host
from flowseal.policy.addresses import Address
from flowseal.policy.routes import LOOPBACK_NAMES, WEB_PORTS, Routes
from flowseal.sandbox.network.stubs import Stubs

LOOPBACK: dict[int, Address] = {AF_INET: IPv4Address("127.0.0.1"), AF_INET6: IPv6Address("::1")}
_EVERY_IPV4, _EVERY_IPV6 = IPv4Address(0), IPv6Address(0)
_MAX_NARROW_DOORS = 32


@dataclass(frozen=True, slots=True)
class Door:
    """One port of one address; or, with the unspecified address, of all outside loopback."""

    address: Address
    port: int

    @property
    def family(self) -> int:
        return AF_INET if self.address.version == 4 else AF_INET6

    @property
    def wide(self) -> bool:
        return self.address.is_unspecified

    def widened(self) -> "Door":
        return Door(type(self.address)(0), self.port)


def doors_for(routes: Routes, stubs: Stubs) -> tuple[Door, ...]:
    """Doors that between them take every connection that `routes` might permit."""
    doors = {Door(_EVERY_IPV4, port) for port in routes.wildcard_ports()}
    if ANYONE in routes.allowed:
        doors |= {Door(_EVERY_IPV6, port) for port in WEB_PORTS}
    for host in routes.allowed:
        if not isinstance(host, Host):
            continue
        if host.name in LOOPBACK_NAMES:
            doors |= {Door(address, host.port) for address in LOOPBACK.values()}
        else:
            doors.add(Door(literal_address(host.name) or stubs.listed[host.name], host.port))
    if len(doors) > _MAX_NARROW_DOORS:
        doors = {door if door.address.is_loopback else door.widened() for door in doors}
    return tuple(sorted(doors, key=lambda door: (door.family, door.port, int(door.address))))


def bindable(doors: tuple[Door, ...]) -> tuple[Door, ...]:
    """The doors to listen at directly: a wide listener shares its port with no other."""
    return tuple(door for door in doors if door.wide or door.widened() not in doors)
