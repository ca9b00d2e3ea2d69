"""Where the broker listens on the network, as `flowseal serve` was told."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from flowseal.messages.errors import UsageError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})")


@dataclass(frozen=True, slots=True)
class Address:
    host: str  # without brackets
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Tls:
    """PEM files, which may be replaced while the broker runs."""

    cert: Path
    key: Path


@dataclass(frozen=True, slots=True)
class Ports:
    """`tls` is set whenever `listen` or `mcp` is."""

    listen: Address | None = None
    mcp: Address | None = None
    monitor: Address | None = None
    tls: Tls | None = None


def read_ports(listen: str, mcp: str, monitor: str, cert: Path | None, key: Path | None) -> Ports:
    ports = Ports(
        _address("--listen", listen),
        _address("--mcp", mcp),
        _address("--monitor", monitor),
        Tls(cert.expanduser().absolute(), key.expanduser().absolute()) if cert and key else None,
    )
    if (ports.listen or ports.mcp) and not ports.tls:
        raise UsageError(
            f"{'--listen' if ports.listen else '--mcp'} carries credentials, so it needs TLS. "
            "Add --tls-cert FILE and --tls-key FILE."
        )
    given = [one for one in (ports.listen, ports.mcp, ports.monitor) if one]
    if twice := [one for one in given if given.count(one) > 1]:
        raise UsageError(f"{twice[0]} is given twice. Each service needs a port of its own.")
    return ports


def _address(option: str, text: str) -> Address | None:
    if not (text := text.strip()):
        return None
    found = _ADDRESS.fullmatch(text)
    if not found or not 0 < int(found[3]) < 65536 or (found[1] and not _is_ipv6(found[1])):
        raise UsageError(
            f"{option} has {text!r}, which is not HOST:PORT with a port from 1 to 65535. "
            "Write it like 0.0.0.0:8443 or [::]:8443."
        )
    return Address(found[1] or found[2] or "0.0.0.0", int(found[3]))


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
