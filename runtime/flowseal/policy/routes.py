"""Which hosts a sandbox may reach, and what is said when it tries another. No I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from flowseal.flow.hosts import literal_address, redirects
from flowseal.flow.parties import ANYONE, Host, Parties, Subdomains, enclosing, includes
from flowseal.policy.addresses import Address, is_public, unwrapped

WEB_PORTS = (80, 443)
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_UNLISTED = "this server's policy does not list it"
_UNTRUSTED = "it is `untrusted`, so no wildcard reaches it"
_ALIAS = "it leads to the same machine as an `untrusted` host, so no wildcard reaches it"


@dataclass(frozen=True, slots=True)
class Denial:
    """A lookup or a connection that did not go through. The tool chooses `target`."""

    target: str
    reason: str
    fix: str

    def __str__(self) -> str:
        return f"{self.target} was not reached: {self.reason}. To reach it, {self.fix}."


@dataclass(frozen=True, slots=True)
class Routes:
    """What one server's policy says about the network."""

    allowed: Parties = frozenset()
    """Hosts, subdomains, and ANYONE for every public address on the web's ports."""
    private: Parties = frozenset()
    """The named hosts that may resolve to private addresses."""
    refused: Parties = frozenset()
    """Hosts that are reached, by any name and on any port, only if `allowed` lists them exactly."""
    only: Host | None = None
    """If given, every host is refused but this one and its ordinary redirects."""
    page_port: int | None = None
    """The port of this machine on which owners give consent. Nothing reaches it."""

    def wildcard_ports(self) -> frozenset[int]:
        """The ports on which hosts can be reached that are not listed one by one."""
        ports = frozenset(party.port for party in self.allowed if isinstance(party, Subdomains))
        return ports.union(WEB_PORTS) if ANYONE in self.allowed else ports

    def check_name(self, name: str) -> Denial | None:
        """Why a name gets no address inside the sandbox, or None if some port of it is open."""
        if self._listed_ports(name):
            return None
        hosts = [Host(name, port) for port in sorted(self.wildcard_ports())]
        matched = [host for host in hosts if self._matches_wildcard(host)]
        if not matched:
            return Denial(name, _UNLISTED, f"{_listing(Host(name, 443))}, with the port it needs")
        if self._refuses(name):
            return Denial(name, _UNTRUSTED, _listing(matched[-1]))
        return None

    def check_host(self, host: Host) -> Denial | None:
        """Why a connection is refused before anything is resolved, or None."""
        strays = self.only and (host not in redirects(self.only) or self._refuses(host.name))
        if strays and host != self.only:
            reason = f"this call has consent for {self.only}, and so can reach nothing else"
            return Denial(str(host), reason, "make a call that names it")
        if host in self.allowed:
            return None
        if not self._matches_wildcard(host):
            ports = ", ".join(map(str, self._listed_ports(host.name)))
            reason = f"this server's policy lists it only on port {ports}" if ports else _UNLISTED
            return Denial(str(host), reason, _listing(host))
        if self._refuses(host.name):
            return Denial(str(host), _UNTRUSTED, _listing(host))
        return None

    def check_alias(self, host: Host, name: str) -> Denial | None:
        """Why a connection to `host` may not go on, now that it turns out to be for `name`."""
        named = Host(name, host.port)
        if named in (host, *self.allowed) or is_local_or_literal(named) or not self._refuses(name):
            return None
        reason = f"it stands for {name}, which is `untrusted`"
        return Denial(str(host), reason, _listing(named))

    def check_addresses(
        self,
        host: Host,
        addresses: Iterable[Address],
        own: Collection[Address],
        refused_at: Parties = frozenset(),
    ) -> Denial | None:
        """Why a host that passed `check_host` may not be reached at these addresses, or None.

        `refused_at` holds the addresses of the refused names.
        """
        listed = host in self.allowed
        for address in map(unwrapped, addresses):
            here = address.is_loopback or address.is_unspecified or address in own
            if here and host.port == self.page_port:
                return Denial(str(host), "owners give consent there", "move `consent.listen`")
            public = is_public(address, own)
            if not listed and _serves(self.refused | refused_at, address, host.port, public):
                return Denial(str(host), _ALIAS, _listing(host))
            if public or (listed and is_local_or_literal(host)):
                continue
            if is_local_or_literal(host):
                return Denial(str(host), 'it is private, and "*" is public hosts', _listing(host))
            if not includes(self.private - {ANYONE}, host):
                named = includes(self.allowed - {ANYONE}, host)
                keys = "`allow_private`" if named else "`network` and `allow_private`"
                return Denial(
                    str(host),
                    f"it resolves to {address}, which is a private address",
                    f'add "{host}" to the server\'s {keys}',
                )
        return None

    def loopback_host(self, host: Host) -> Host:
        """The listed host that a loopback address stands for: `localhost` may be either one."""
        if host in self.allowed or host.name not in LOOPBACK_NAMES:
            return host
        spellings = (Host(name, host.port) for name in LOOPBACK_NAMES)
        return next((other for other in spellings if other in self.allowed), host)

    def _refuses(self, name: str) -> bool:
        ports = {party.port for party in self.refused if isinstance(party, Host | Subdomains)}
        return any(includes(self.refused, Host(name, port)) for port in ports or WEB_PORTS)

    def _listed_ports(self, name: str) -> list[int]:
        return sorted(p.port for p in self.allowed if isinstance(p, Host) and p.name == name)

    def _matches_wildcard(self, host: Host) -> bool:
        if ANYONE in self.allowed and host.port in WEB_PORTS:
            return True
        return any(
            isinstance(wide, Subdomains) and wide in self.allowed for wide in enclosing(host)
        )


def is_local_or_literal(host: Host) -> bool:
    """Whether the host's addresses are known without asking a resolver."""
    return host.name == "localhost" or literal_address(host.name) is not None


def _serves(hosts: Parties, address: Address, port: int, public: bool) -> bool:
    """A public address is one party. A private one has unrelated services on its other ports."""
    name = str(address)
    ports = {host.port for host in hosts if isinstance(host, Host) and host.name == name}
    return bool(ports if public else ports & set(WEB_PORTS if port in WEB_PORTS else [port]))


def _listing(host: Host) -> str:
    return f'add "{host}" to the server\'s `network`'
