"""The address that stands for each name inside one sandbox."""

from collections import OrderedDict
from ipaddress import IPv4Address

from flowseal.flow.parties import Host
from flowseal.policy.addresses import STUB_RANGE, Address
from flowseal.policy.routes import Routes, is_local_or_literal

MAX_WILDCARD_NAMES = 4096


class Stubs:
    """Listed names keep their stubs. Those that match a wildcard are forgotten, oldest first."""

    def __init__(self, routes: Routes) -> None:
        hosts = [party for party in routes.allowed if isinstance(party, Host)]
        self._literals = {host.name for host in hosts if is_local_or_literal(host)}
        self._names: dict[Address, str] = {}
        self._recent: OrderedDict[str, IPv4Address] = OrderedDict()
        self._last = 0
        names = sorted({host.name for host in hosts} - self._literals)
        self.listed = {name: self._assign(name) for name in names}

    def address_of(self, name: str) -> IPv4Address:
        if name in self.listed:
            return self.listed[name]
        if name not in self._recent:
            if len(self._recent) == MAX_WILDCARD_NAMES:
                del self._names[self._recent.popitem(last=False)[1]]
            self._recent[name] = self._assign(name)
        self._recent.move_to_end(name)
        return self._recent[name]

    def host_at(self, address: Address, port: int) -> Host:
        """The host that a tool means by this address."""
        return Host(self._names.get(address, str(address)), port)

    def _assign(self, name: str) -> IPv4Address:
        # Going round the whole range keeps a forgotten stub from soon meaning another name.
        while True:
            self._last = self._last % (STUB_RANGE.num_addresses - 2) + 1
            address = STUB_RANGE[self._last]
            if address not in self._names and str(address) not in self._literals:
                self._names[address] = name
                return address
