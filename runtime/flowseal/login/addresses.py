"""Where a login may lead. Nearly every URL in it is chosen by the server. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from flowseal.flow.hosts import canonical_host, literal_address
from flowseal.flow.parties import Host
from flowseal.messages.errors import FlowsealError
from flowseal.policy.addresses import Address, is_public, unwrapped
from flowseal.policy.routes import Routes

_PORTS = {"http": 80, "https": 443}


class Misled(FlowsealError):
    """Nothing was sent there."""


@dataclass(frozen=True, slots=True)
class Bounds:
    """The policy gives all of these: the server's URL and routes, and perhaps its issuer."""

    url: str
    routes: Routes
    issuer: str | None = None

    def host(self, url: str) -> Host:
        """Raises Misled for a URL that is refused whatever its name resolves to."""
        scheme, host = _origin(url)
        if _is_loopback(host) and not (self._is_here or self._is_issuer(host)):
            raise _private(host)
        if scheme != "https" and not _is_loopback(host):
            raise Misled(f"The login leads to {host} without TLS, so it was stopped. Use https://.")
        return host

    def check(self, host: Host, addresses: Sequence[Address], own: Collection[Address]) -> None:
        """Raises Misled unless a host that has passed may be reached at all these addresses."""
        if host in self.routes.allowed:
            routes = self.routes
        elif self._is_issuer(host) or (self._is_here and _is_loopback(host)):
            routes = Routes(frozenset({host}), frozenset({host}), page_port=self.routes.page_port)
        elif all(is_public(address, own) for address in addresses):
            return
        else:
            raise _private(host)
        if denial := routes.check_addresses(host, addresses, own):
            raise Misled(str(denial))

    @property
    def _is_here(self) -> bool:
        return _is_loopback(_origin(self.url)[1])

    def _is_issuer(self, host: Host) -> bool:
        return self.issuer is not None and host == _origin(self.issuer)[1]


def _origin(url: str) -> tuple[str, Host]:
    try:
        parts = urlsplit(url)
        # Browsers and libraries disagree on what the host is in these.
        is_plain = url.isprintable() and " " not in url and not set("@\\%") & set(parts.netloc)
        if is_plain and parts.scheme in _PORTS:
            port = parts.port or _PORTS[parts.scheme]
            return parts.scheme, Host(canonical_host(parts.hostname or ""), port)
    except ValueError:
        pass
    raise Misled(f"The login leads to {url[:100]!a}, which is no web address, so it was stopped.")


def _is_loopback(host: Host) -> bool:
    address = literal_address(host.name)
    return host.name == "localhost" if address is None else unwrapped(address).is_loopback


def _private(host: Host) -> Misled:
    return Misled(
        f"The login leads to {host}, which is not a public address, so it was stopped. If that is "
        "your own authorisation server, give its URL as the server's `oauth.issuer`."
    )
