"""Notices what the kernel refuses inside a sandbox, so that it can be reported.

Every address is local there. A connection that meets no door is answered with a reset, and a
datagram with "port unreachable"; raw sockets get a copy of each. Nothing is enforced here.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address

from flowseal.policy.addresses import Address

_HEADERS = 160
_PORT_UNREACHABLE = {socket.AF_INET: b"\x03\x03", socket.AF_INET6: b"\x01\x04"}
_ICMP_HEADER, _IPV6_HEADER = 8, 40


@dataclass(frozen=True, slots=True)
class Refusal:
    """Where a tool tried to connect, or to send a datagram."""

    address: Address
    port: int
    tcp: bool


@contextmanager
def next_of(sock: socket.socket) -> Iterator[Refusal | None]:
    """The refusal in a raw socket's next packet, if it holds one.

    The packet is taken only afterwards: the broker counts an empty socket as fully reported.
    """
    packet, sender = sock.recvfrom(_HEADERS, socket.MSG_PEEK)
    try:
        yield _refusal_in(sock, packet, sender[0])
    finally:
        sock.recv(1)


def _refusal_in(sock: socket.socket, packet: bytes, sender: str) -> Refusal | None:
    ipv4 = sock.family == socket.AF_INET
    body = _after_ipv4_header(packet) if ipv4 else packet
    if sock.proto == socket.IPPROTO_TCP:
        return Refusal(ip_address(sender.partition("%")[0]), int.from_bytes(body[:2]), tcp=True)
    quoted = body[_ICMP_HEADER:]
    datagram = _after_ipv4_header(quoted) if ipv4 else quoted[_IPV6_HEADER:]
    if not body.startswith(_PORT_UNREACHABLE[sock.family]) or len(quoted) < 20 or not datagram:
        return None
    address = ip_address(quoted[16:20] if ipv4 else quoted[24:40])
    if address.is_loopback:
        return None
    return Refusal(address, int.from_bytes(datagram[2:4]), tcp=False)


def _after_ipv4_header(packet: bytes) -> bytes:
    return packet[4 * (int.from_bytes(packet[:1]) & 0xF) :]
