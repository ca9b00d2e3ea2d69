"""Compiles the hosts that a server may reach."""

from flowseal.flow import ANYONE, Host, Parties, Party, Subdomains, includes
from flowseal.policy.model import ConsentSettings
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import ServerTable
from flowseal.policy.routes import Routes


def compile_routes(
    place: Place, table: ServerTable, untrusted: Parties, consent: ConsentSettings
) -> Routes:
    custodians = frozenset(table.custodian_hosts)
    allowed = custodians.union(table.network)
    for index, host in enumerate(table.network):
        if host in custodians:
            place.at("network", index).error(
                f"lists {host}, which is also a custodian. Keep it in `custodians` if it is your "
                "own service, else in `network`."
            )
    for key, listed in ("network", table.network), ("custodians", table.custodian_hosts):
        for index, host in enumerate(listed):
            if host != ANYONE and includes(untrusted, host):
                place.at(key, index).warn(
                    f"lists {host}, which is also `untrusted`. Check that you mean both."
                )
    # A tool that could reach the page could answer for an owner whose mail it has seen.
    for host in sorted(consent.page_hosts & allowed, key=str):
        place.error(
            f"can reach {host}, where owners give consent. Move the page to another host or port."
        )
    private = _private(place.at("allow_private"), table.allow_private, allowed)
    return Routes(allowed, private, untrusted | consent.page_hosts, page_port=consent.page_port)


def _private(place: Place, entries: list[str | Party], allowed: Parties) -> Parties:
    private: set[Party] = set()
    for index, entry in enumerate(entries):
        if not (named := own_hosts(entry, allowed)) and entry != ANYONE:
            place.at(index).error(
                f"names {entry}, which the server does not list. Add it to `network` or "
                "`custodians`, with its port."
            )
        private |= named
    if ANYONE in entries and ANYONE in allowed:
        place.warn(
            'does not widen "*", which is public addresses only. List each private host by name.'
        )
    return frozenset(private)


def own_hosts(entry: str | Party, allowed: Parties) -> Parties:
    """The server's hosts that an entry names: all of them, those of one name, or one endpoint."""
    listed = frozenset(host for host in allowed if isinstance(host, Host | Subdomains))
    if entry == ANYONE:
        return listed
    wanted = [Host(entry, host.port) for host in listed] if isinstance(entry, str) else [entry]
    return frozenset(host for host in wanted if includes(listed, host))
