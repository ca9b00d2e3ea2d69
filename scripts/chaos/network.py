"""A network namespace for each broker, with a link of its own to each service.

The services and the clients are in the outer namespace. All addresses are for documentation.
"""

import subprocess
from dataclasses import dataclass

SERVICES = {"balancer": "192.0.2.1", "database": "192.0.2.2", "custodians": "192.0.2.3"}
_OUTER, _INNER, _NOBODY = "02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:ff"


@dataclass(frozen=True, slots=True)
class Link:
    broker: int
    service: str

    @property
    def device(self) -> str:
        return f"{self.service}{self.broker}"

    @property
    def inner(self) -> str:
        return f"198.51.100.{16 * self.broker + 4 * list(SERVICES).index(self.service) + 2}"

    @property
    def outer(self) -> str:
        return f"198.51.100.{16 * self.broker + 4 * list(SERVICES).index(self.service) + 1}"

    def carry(self, *, to_broker: bool, from_broker: bool) -> None:
        """A frame for a hardware address that nobody has is dropped, and neither end is told."""
        entry = f"neigh replace {{}} lladdr {{}} dev {self.device} nud permanent".format
        _ip([entry(self.inner, _INNER if to_broker else _NOBODY)])
        _ip([entry(self.outer, _OUTER if from_broker else _NOBODY)], self.broker)


def broker_at(address: str) -> int:
    return int(address.rpartition(".")[2]) // 16


def within(broker: int) -> list[str]:
    """What to put before a command. The command keeps the process id."""
    return ["nsenter", f"--net=/run/netns/broker{broker}"]


def build(brokers: int) -> None:
    _ip(["link set lo up", *(f"address add {one}/32 dev lo" for one in SERVICES.values())])
    for broker in range(1, brokers + 1):
        _ip([f"netns add broker{broker}"])
        _ip(["link set lo up"], broker)
        for service, address in SERVICES.items():
            link = Link(broker, service)
            name = link.device
            peer = f"peer name {name} address {_INNER} netns broker{broker}"
            _ip([f"link add {name} address {_OUTER} type veth {peer}"])
            _ip([f"address add {link.outer}/30 dev {name}", f"link set {name} up"])
            _ip([f"address add {link.inner}/30 dev {name}", f"link set {name} up"], broker)
            _ip([f"route add {address} via {link.outer}"], broker)
            link.carry(to_broker=True, from_broker=True)


def _ip(commands: list[str], broker: int = 0) -> None:
    prefix = within(broker) if broker else []
    subprocess.run(
        [*prefix, "ip", "-batch", "-"], input="\n".join([*commands, ""]), text=True, check=True
    )
