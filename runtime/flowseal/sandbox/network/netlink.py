"""Sets up a sandbox's network namespace through netlink sockets that were made inside it.

Everything here blocks, on kernel locks and on importing pyroute2, so it runs in a thread. The
messages are the same at every start, so pyroute2 encodes each of them once.
"""

import os
import socket
import struct
from collections.abc import Iterator
from functools import cache, lru_cache
from socket import AF_INET, AF_INET6
from typing import Any

from pyroute2.netlink import NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST, NLMSG_ERROR, rtnl
from pyroute2.netlink.nfnetlink import NFNL_SUBSYS_NFTABLES, nfgen_msg, nftsocket
from pyroute2.netlink.nfnetlink.nftsocket import Cmp, Meta, Regs
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, ifaddrmsg
from pyroute2.netlink.rtnl.ifinfmsg import IFF_UP, ifinfmsg
from pyroute2.netlink.rtnl.rtmsg import rtmsg
from pyroute2.nftables.expressions import genex

from flowseal.sandbox.network.doors import LOOPBACK, Door

_LO = 1
_RT_TABLE_MAIN = 254
_CREATE = NLM_F_CREATE | NLM_F_APPEND
# With AI_ADDRCONFIG, glibc resolves a family only if it has an address besides loopback's own.
_DUMMY_ADDRESS: dict[int, tuple[str, int]] = {AF_INET: ("192.0.0.8", 32), AF_INET6: ("100::1", 128)}

_NFNL_MSG_BATCH_BEGIN, _NFNL_MSG_BATCH_END = 0x10, 0x11
_NF_INET_LOCAL_OUT, _NF_IP_PRI_NAT_DST = 3, -100
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_DESTINATION_OFFSET: dict[int, int] = {AF_INET: 16, AF_INET6: 24}
_LOOPBACK_PREFIX: dict[int, bytes] = {AF_INET: b"\x7f", AF_INET6: LOOPBACK[AF_INET6].packed}
_TABLE, _CHAIN = "flowseal", "output"

Expression = dict[str, Any]


def raise_loopback(route: socket.socket) -> None:
    _request(route, _link_up())


def claim_every_address(route: socket.socket, family: int, *, resolvable: bool) -> None:
    """Makes every address of a family local, so that a connection to it meets a door or a reset."""
    _request(route, _local_route(family))
    if resolvable:
        _request(route, _dummy_address(family))


def redirect(netfilter: socket.socket, doors: tuple[Door, ...], port: int) -> None:
    """Sends connections made to the doors to one loopback port. All rules apply, or none."""
    _request(netfilter, _redirect_batch(doors, port))


def _request(sock: socket.socket, data: bytes) -> None:
    """The kernel has acted by the time `send` returns, and its first reply is any error."""
    sock.send(data)
    reply = sock.recv(4096, socket.MSG_DONTWAIT)
    kind, error = struct.unpack_from("4xH10xi", reply)
    if kind == NLMSG_ERROR and error:
        raise OSError(-error, os.strerror(-error))


def _encode(message: Any, kind: int, flags: int, attrs: Any = (), **fields: int) -> bytes:
    message.update(fields, attrs=list(attrs))
    message["header"].update(type=kind, flags=NLM_F_REQUEST | flags)
    message.encode()
    return bytes(message.data)


@cache
def _link_up() -> bytes:
    message = ifinfmsg()
    message["flags"] = IFF_UP
    return _encode(message, rtnl.RTM_NEWLINK, NLM_F_ACK, index=_LO, change=IFF_UP)


@cache
def _local_route(family: int) -> bytes:
    source = [("RTA_PREFSRC", str(LOOPBACK[family]))] if family == AF_INET else []
    return _encode(
        rtmsg(),
        rtnl.RTM_NEWROUTE,
        NLM_F_ACK | _CREATE,
        [("RTA_OIF", _LO), *source],
        family=family,
        table=_RT_TABLE_MAIN,
        proto=rtnl.rt_proto["static"],
        scope=rtnl.rt_scope["host"],
        type=rtnl.rt_type["local"],
    )


@cache
def _dummy_address(family: int) -> bytes:
    address, length = _DUMMY_ADDRESS[family]
    message = ifaddrmsg()
    message.update(family=family, prefixlen=length, index=_LO, flags=IFA_F_NODAD)
    return _encode(message, rtnl.RTM_NEWADDR, NLM_F_ACK | _CREATE, [("IFA_LOCAL", address)])


@lru_cache(maxsize=256)
def _redirect_batch(doors: tuple[Door, ...], port: int) -> bytes:
    changes = list(_changes(doors, port))
    batch = [_encode(nfgen_msg(), _NFNL_MSG_BATCH_BEGIN, 0, res_id=NFNL_SUBSYS_NFTABLES)]
    for count, (message, kind, family, attrs) in enumerate(changes, 1):
        # Errors are reported unasked. Only the last change is acknowledged, so any comes first.
        flags = _CREATE | (NLM_F_ACK if count == len(changes) else 0)
        kind |= NFNL_SUBSYS_NFTABLES << 8
        batch.append(_encode(message, kind, flags, attrs.items(), nfgen_family=family))
    batch.append(_encode(nfgen_msg(), _NFNL_MSG_BATCH_END, 0, res_id=NFNL_SUBSYS_NFTABLES))
    return b"".join(batch)


def _changes(doors: tuple[Door, ...], port: int) -> Iterator[tuple[Any, int, int, dict[str, Any]]]:
    hook = [("NFTA_HOOK_HOOKNUM", _NF_INET_LOCAL_OUT), ("NFTA_HOOK_PRIORITY", _NF_IP_PRI_NAT_DST)]
    table = {"NFTA_TABLE_NAME": _TABLE}
    chain = {
        "NFTA_CHAIN_TABLE": _TABLE,
        "NFTA_CHAIN_NAME": _CHAIN,
        "NFTA_CHAIN_TYPE": "nat",
        "NFTA_CHAIN_HOOK": {"attrs": hook},
    }
    for family in sorted({door.family for door in doors}):
        yield nftsocket.nft_table_msg(), nftsocket.NFT_MSG_NEWTABLE, family, table
        yield nftsocket.nft_chain_msg(), nftsocket.NFT_MSG_NEWCHAIN, family, chain
    for door in doors:
        rule = {
            "NFTA_RULE_TABLE": _TABLE,
            "NFTA_RULE_CHAIN": _CHAIN,
            "NFTA_RULE_EXPRESSIONS": _rule(door, port),
        }
        yield nftsocket.nft_rule_msg(), nftsocket.NFT_MSG_NEWRULE, door.family, rule


def _rule(door: Door, port: int) -> list[Expression]:
    """`meta l4proto tcp daddr ADDRESS tcp dport PORT redirect to :port`."""
    test, address = Cmp.NFT_CMP_EQ, door.address.packed
    if door.wide:
        test, address = Cmp.NFT_CMP_NEQ, _LOOPBACK_PREFIX[door.family]
    return [
        genex("meta", {"dreg": Regs.NFT_REG_1, "key": Meta.NFT_META_L4PROTO}),
        _compare(Cmp.NFT_CMP_EQ, bytes([socket.IPPROTO_TCP])),
        _load(_NETWORK_HEADER, _DESTINATION_OFFSET[door.family], len(address)),
        _compare(test, address),
        _load(_TRANSPORT_HEADER, 2, 2),
        _compare(Cmp.NFT_CMP_EQ, door.port.to_bytes(2)),
        genex("immediate", {"dreg": Regs.NFT_REG_1, "data": _value(port.to_bytes(2))}),
        genex("redir", {"reg_proto_min": Regs.NFT_REG_1}),
    ]


def _load(header: int, offset: int, length: int) -> Any:
    return genex(
        "payload", {"dreg": Regs.NFT_REG_1, "base": header, "offset": offset, "len": length}
    )


def _compare(test: int, value: bytes) -> Any:
    return genex("cmp", {"sreg": Regs.NFT_REG_1, "op": test, "data": _value(value)})


def _value(value: bytes) -> Expression:
    return {"attrs": [("NFTA_DATA_VALUE", value)]}
