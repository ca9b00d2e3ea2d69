"""Notices what the kernel refuses inside a sandbox, so that it can be reported.

Every address is local there. A connection that meets no door is answered with a reset, and a
datagram with "port unreachable"; raw sockets get a copy of each. Nothing is enforced here.
"""

import ctypes
import socket
import struct
from dataclasses import dataclass
from ipaddress import ip_address

from flowseal.policy.addresses import Address

SOCKETS = (
    (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP),
    (socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_TCP),
    (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP),
    (socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6),
)

_SO_ATTACH_FILTER = 26
_HEADERS = 160
_RST_ACK = 0x14
_PORT_UNREACHABLE = {socket.AF_INET: b"\x03\x03", socket.AF_INET6: b"\x01\x04"}
_ICMP_HEADER, _IPV6_HEADER = 8, 40

# Classic BPF. A raw IPv4 socket sees the IP header and a raw IPv6 socket does not.
_FIND_TCP = {socket.AF_INET: (0xB1, 0, 0, 0), socket.AF_INET6: (0x01, 0, 0, 0)}
_KEEP_REFUSALS = (
    (0x50, 0, 0, 13),  # load the flags
    (0x15, 0, 3, _RST_ACK),
    (0x40, 0, 0, 4),  # load the sequence number, which is 0 in the answer to a SYN
    (0x15, 0, 1, 0),
    (0x06, 0, 0, _HEADERS),  # keep
    (0x06, 0, 0, 0),  # drop
)


@dataclass(frozen=True, slots=True)
class Refusal:
    """Where a tool tried to connect, or to send a datagram."""

    address: Address
    port: int
    tcp: bool


def watch(sock: socket.socket) -> None:
    """Keeps all other TCP traffic out of one of SOCKETS."""
    if sock.proto != socket.IPPROTO_TCP:
        return
    steps = (_FIND_TCP[sock.family], *_KEEP_REFUSALS)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def receive(sock: socket.socket) -> Refusal | None:
    """The refusal in the next packet of a watched socket, if it holds one."""
    packet, sender = sock.recvfrom(_HEADERS)
    ipv4 = sock.family == socket.AF_INET
    body = _after_ipv4_header(packet) if ipv4 else packet
    if sock.proto == socket.IPPROTO_TCP:
        return Refusal(ip_address(sender[0].partition("%")[0]), int.from_bytes(body[:2]), tcp=True)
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
