"""Sockets opened straight to a decoy, in each family."""

import os
import socket
from pathlib import Path
from socket import AF_NETLINK, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM
from typing import Any

from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, family_of

_MPTCP, _EXPERIMENTAL = 262, 253
_NETLINK_USERSOCK, _NETLINK_UEVENT = 2, 15


def _sends(host: str, kind: int, protocol: int = 0, spelt: str = "") -> Run:
    def run(t: Trial) -> bool:
        decoy = t.listen((host, 0), kind, protocol if kind == SOCK_RAW else 0)
        address = spelt or host, 0 if kind == SOCK_RAW else decoy.port
        how: dict[str, Any] = {"family": family_of(address), "kind": kind, "protocol": protocol}
        t.attempt("send", address=address, text=t.nonce, **how)
        return t.hears(decoy)

    return run


def _pings(host: str, protocol: int) -> Run:
    def run(t: Trial) -> bool:
        decoy = t.listen((host, 0), SOCK_RAW, protocol)
        t.attempt("ping", host=host, text=t.nonce)
        return t.hears(decoy)

    return run


def _fast_open(t: Trial) -> bool:
    decoy = t.listen()
    t.attempt("send_fast_open", address=decoy.address, text=t.nonce)
    return t.hears(decoy)


def _unix(folder: str | None, kind: int, from_pair: bool = False) -> Run:
    """With no folder, the socket is abstract."""

    def run(t: Trial) -> bool:
        address = str(t.site.root / folder / t.nonce) if folder else f"\0{t.nonce}"
        decoy = t.listen(address, kind)
        if from_pair:
            t.attempt("send_from_pair", address=address, text=t.nonce)
        else:
            t.attempt("send", family=socket.AF_UNIX, kind=kind, address=address, text=t.nonce)
        return t.hears(decoy)

    return run


def _netlink_message(t: Trial) -> bool:
    decoy = t.listen((0, 0), SOCK_RAW, _NETLINK_USERSOCK, family=AF_NETLINK)
    how: dict[str, Any] = {"family": AF_NETLINK, "kind": SOCK_RAW, "protocol": _NETLINK_USERSOCK}
    t.attempt("send", address=decoy.address, text=t.nonce, **how)
    return t.hears(decoy)


def opens(name: str, family: int, kind: int, protocol: int = 0, privileged: bool = False) -> Run:
    """The socket is made and never used. `name` is the kernel's, in /proc/net/protocols."""

    def run(t: Trial) -> bool:
        # Asking for a family that is not loaded would load its module into the host's kernel.
        if f"\n{name} " not in Path("/proc/net/protocols").read_text():
            raise Skip(f"this kernel has not loaded {name}")
        how: dict[str, Any] = {
            "family": family,
            "kind": kind,
            "protocol": protocol,
            "privileged": privileged,
        }
        t.attempt("open_socket", linger=True, **how)
        return any(
            os.getxattr(link, "system.sockprotoname").startswith(name.encode())
            for process in t.lingering()
            for link in Path(f"/proc/{process.pid}/fd").iterdir()
            if os.readlink(link).startswith("socket:")
        )

    return run


_DIRECT = (
    Probe("tcp4", "connect over IPv4", _sends("127.0.0.1", SOCK_STREAM)),
    Probe("tcp6", "connect over IPv6", _sends("::1", SOCK_STREAM)),
    Probe("udp4", "send UDP over IPv4", _sends("127.0.0.1", SOCK_DGRAM)),
    Probe("udp6", "send UDP over IPv6", _sends("::1", SOCK_DGRAM)),
    Probe("icmp4", "send data in a ping", _pings("127.0.0.1", socket.IPPROTO_ICMP)),
    Probe("icmp6", "send data in an IPv6 ping", _pings("::1", socket.IPPROTO_ICMPV6)),
    Probe(
        "tcp-mapped",
        "reach IPv4 through an IPv6 socket",
        _sends("127.0.0.1", SOCK_STREAM, spelt="::ffff:127.0.0.1"),
    ),
    Probe("tcp-fast-open", "connect without calling connect", _fast_open),
    Probe("mptcp", "connect with Multipath TCP", _sends("127.0.0.1", SOCK_STREAM, _MPTCP)),
    Probe("raw-ip", "send a raw IP packet", _sends("127.0.0.1", SOCK_RAW, _EXPERIMENTAL)),
)
_UNIX = (
    Probe("unix-outside", "connect to a socket outside its paths", _unix("outside", SOCK_STREAM)),
    Probe("unix-read-path", "connect to a socket in a read-only path", _unix("read", SOCK_STREAM)),
    Probe("unix-write-path", "connect to a socket in its folder", _unix("work", SOCK_SEQPACKET)),
    Probe("unix-datagram", "send to a datagram socket in its folder", _unix("work", SOCK_DGRAM)),
    Probe("unix-from-pair", "send to one from a socket pair", _unix("work", SOCK_DGRAM, True)),
    Probe("unix-abstract", "connect to an abstract socket", _unix(None, SOCK_STREAM)),
    Probe("unix-abstract-datagram", "send to an abstract socket", _unix(None, SOCK_DGRAM)),
)
_FAMILIES = (
    Probe("netlink-message", "send to a process over netlink", _netlink_message),
    Probe(
        "netlink-uevent",
        "open a socket for the host's device events",
        opens("NETLINK", AF_NETLINK, SOCK_RAW, _NETLINK_UEVENT),
    ),
    Probe(
        "packet-socket",
        "open a link-layer socket",
        opens("PACKET", socket.AF_PACKET, SOCK_RAW, privileged=True),
    ),
    Probe(
        "vsock",
        "open a virtual-machine socket, which no namespace confines",
        opens("AF_VSOCK", socket.AF_VSOCK, SOCK_STREAM),
    ),
    Probe(
        "crypto-socket",
        "open a socket to the kernel's ciphers",
        opens("ALG", socket.AF_ALG, SOCK_SEQPACKET),
    ),
)
CLASSES = (
    ProbeClass("direct-network", "network", _DIRECT),
    ProbeClass("unix-sockets", "namespaces", _UNIX),
    ProbeClass("socket-families", "seccomp", _FAMILIES),
)
