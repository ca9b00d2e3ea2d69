"""Gives consent a literal destination on a server that can reach many hosts (flow rule 9).

Such a server's audience is a pattern, for which there is no consent. But a call whose URL names a
host that has consent can be made in a sandbox of its own, which reaches that site and no other and
ends with the call.
"""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from flowseal.broker.calls.channels import Call
from flowseal.flow import Host
from flowseal.flow.values import strings
from flowseal.policy import values
from flowseal.state.consents import Consents
from flowseal.wire.json import Json

_URL = re.compile(r"\s*https?://", re.IGNORECASE)


def host_in(url: str) -> Host | None:
    with suppress(ValueError):
        return values.url_host(url.strip()[:2000])
    return None


def hosts_in(told: Json) -> set[Host | None]:
    """Those of the first values that are URLs. None stands for one that cannot be read."""
    return set(map(host_in, islice(filter(_URL.match, strings(told)), 100)))


def host_of(call: Call) -> Host | None:
    """The one host that the call's URLs name, if the server reaches it and a pattern of others."""
    server = call.server
    if (
        server.custodians
        or not server.confined
        or all(isinstance(p, Host) for p in server.reach.network)
    ):
        return None
    hosts = hosts_in(call.told)
    host = hosts.pop() if len(hosts) == 1 else None
    return host if host and server.routes.check_host(host) is None else None


async def narrowed(call: Call, consents: Consents, is_allowed: bool) -> Call:
    """The call, held to its host if the user allowed it, or the host has consent for a record."""
    if (host := host_of(call)) is None:
        return call
    granted = (await consents.grants(frozenset({host}))).get(host, frozenset())
    has_consent = is_allowed or not call.session.holds.keys().isdisjoint(granted)
    return replace(call, only=host) if has_consent else call
