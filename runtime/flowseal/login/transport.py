"""Makes a login's requests, each to an address that was checked."""

import httpx2

from flowseal.flow.parties import Host
from flowseal.login.addresses import Bounds
from flowseal.messages.errors import FlowsealError
from flowseal.policy.addresses import Address
from flowseal.sandbox.network.dialling import own_addresses, resolve
from flowseal.sandbox.network.trust import authorities, verifying

_MAX_ATTEMPTS = 4


async def located(url: str, bounds: Bounds) -> tuple[Host, list[Address]]:
    """Raises Misled."""
    host = bounds.host(url)
    try:
        addresses = [one for one in await resolve(host.name) if not isinstance(one, str)]
    except OSError as error:
        raise FlowsealError(f"{host.name} could not be resolved ({error.strerror}).") from None
    bounds.check(host, addresses, own_addresses())
    return host, addresses


class Transport(httpx2.AsyncHTTPTransport):
    """A name is resolved only once, as a second answer could be a private address."""

    def __init__(self, bounds: Bounds, ca_file: str | None) -> None:
        super().__init__(
            verify=verifying(authorities(ca_file)),
            trust_env=False,
            # Connections are pooled by address, but each was verified for one name.
            limits=httpx2.Limits(max_keepalive_connections=0),
        )
        self._bounds = bounds

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        host, addresses = await located(str(request.url), self._bounds)
        *others, last = (
            httpx2.Request(
                request.method,
                request.url.copy_with(host=str(address)),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": host.name},
            )
            for address in addresses[:_MAX_ATTEMPTS]
        )
        for attempt in others:
            try:
                return await super().handle_async_request(attempt)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await super().handle_async_request(last)
