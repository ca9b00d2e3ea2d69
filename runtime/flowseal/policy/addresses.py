"""Which IP addresses are public. The tables are ours because `is_global` varies with Python."""

from collections.abc import Collection
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Address = IPv4Address | IPv6Address

# Inside a sandbox, names resolve to this range. Tools with a guard of their own refuse every
# special-purpose range, so it is an ordinary one: the block that AMPRNet keeps for testing.
STUB_RANGE = IPv4Network("44.128.0.0/16")

_PRIVATE_IPV4 = (
    IPv4Network("0.0.0.0/8"),  # reaches this host
    IPv4Network("10.0.0.0/8"),
    IPv4Network("100.64.0.0/10"),  # carrier NAT, Tailscale, Alibaba's metadata
    IPv4Network("127.0.0.0/8"),
    IPv4Network("168.63.129.16/32"),  # Azure's host agent
    IPv4Network("169.254.0.0/16"),  # link-local, most clouds' metadata
    IPv4Network("172.16.0.0/12"),
    IPv4Network("192.0.0.0/24"),  # protocol assignments
    IPv4Network("192.0.2.0/24"),  # documentation
    IPv4Network("192.88.99.0/24"),  # 6to4 relays
    IPv4Network("192.168.0.0/16"),
    IPv4Network("198.18.0.0/15"),  # benchmarking
    IPv4Network("198.51.100.0/24"),  # documentation
    IPv4Network("203.0.113.0/24"),  # documentation
    IPv4Network("224.0.0.0/3"),  # multicast, reserved, broadcast
    STUB_RANGE,
)
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_PRIVATE_IPV6 = (
    IPv6Network("2001::/23"),  # protocol assignments, Teredo among them
    IPv6Network("2001:db8::/32"),  # documentation
    IPv6Network("2002::/16"),  # 6to4
    IPv6Network("3fff::/20"),  # documentation
)
_NAT64 = IPv6Network("64:ff9b::/96")


def unwrapped(address: Address) -> Address:
    """The IPv4 address that a mapped or NAT64 address leads to; any other address itself."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def is_public(address: Address, own: Collection[Address] = ()) -> bool:
    """Whether the address is globally routable and not among this machine's `own`."""
    address = unwrapped(address)
    if address in own:
        return False
    if isinstance(address, IPv4Address):
        return not any(address in network for network in _PRIVATE_IPV4)
    return address in _GLOBAL_UNICAST and not any(address in net for net in _PRIVATE_IPV6)
