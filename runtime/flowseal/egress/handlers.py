"""Which protocol, if any, the broker reads on a permitted connection."""

import socket
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from flowseal.egress.custody import Custody, Terms
from flowseal.egress.relay import relay
from flowseal.egress.upstream import Dialler
from flowseal.flow.parties import Host, includes
from flowseal.policy.routes import Denial, Routes

if TYPE_CHECKING:
    from flowseal.egress.web.serve import Web

_WEB = ("http", "https")
_MAIL = ("smtp", "smtps", "imap", "imaps")


def needs_authorities(terms: Terms) -> bool:
    """Whether a server must trust more than the system does: the broker's CA, or `ca_file`."""
    return bool(terms.secrets or terms.ca_file) or any(
        _protocol(terms, host) for host in terms.schemes
    )


class Handlers:
    """For one sandbox. The parsers are slow to load, so each is imported when first needed."""

    def __init__(
        self, routes: Routes, dialler: Dialler, custody: Custody, report: Callable[[Denial], None]
    ) -> None:
        self._routes, self._dialler, self._custody, self._report = routes, dialler, custody, report

    async def serve(self, tool: socket.socket, host: Host) -> None:
        """Returns when the connection is over. Raises Unreached."""
        match _protocol(self._custody.terms, host):
            case "web":
                await self._web.serve(tool, host)
            case "mail":
                from flowseal.egress.mail.serve import serve_mail

                scheme = self._custody.terms.schemes[host]
                await serve_mail(tool, host, scheme, self._dialler, self._custody, self._report)
            case _:
                await relay(tool, host, self._dialler)

    @cached_property
    def _web(self) -> "Web":
        from flowseal.egress.web.serve import Web

        return Web(self._routes, self._dialler, self._custody, self._report)


def _protocol(terms: Terms, host: Host) -> str | None:
    scheme = terms.schemes.get(host)
    if scheme in _MAIL:
        return "mail"
    if scheme in _WEB and terms.requests is not None:
        return "web"
    if scheme != "tcp" and any(includes(secret.hosts, host) for secret in terms.secrets):
        return "web"
    return None
