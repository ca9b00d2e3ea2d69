"""One sandbox's way to its hosts."""

import re
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from flowseal.flow.hosts import canonical_host
from flowseal.flow.parties import Host
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.unreached import Unreached

_HOST_HEADER = re.compile(rb"(?im)^host:[ \t]*(\[[^]\s]+\]|[^:\s]+)[:\s]")
# TLS's server_name extension, up to the length of the name.
_SERVER_NAME = re.compile(rb"(?s)\x00\x00[\x00\x01].[\x00\x01].\x00\x00(.)")


@dataclass(frozen=True, slots=True)
class Outlet:
    routes: Routes
    connect: Callable[[Host], Awaitable[socket.socket]]
    """Has the broker check the routes and connect. Raises Unreached."""

    def check_opening(self, host: Host, opening: bytes) -> None:
        """Raises Unreached if the tool's first bytes ask a shared address for a refused host."""
        for name in names_asked_for(opening) if self.routes.refused else ():
            if denial := self.routes.check_alias(host, name):
                raise Unreached(denial)


def names_asked_for(opening: bytes) -> Iterator[str]:
    """The sites that a connection's first bytes name. One address may serve any of them."""
    if opening.startswith(b"\x16"):
        names = [opening[m.end() : m.end() + m[1][0]] for m in _SERVER_NAME.finditer(opening)]
    else:
        names = _HOST_HEADER.findall(opening)
    for name in names:
        with suppress(ValueError):
            yield canonical_host(name.decode())
