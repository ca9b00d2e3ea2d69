"""Checks the account ids that a policy names against the services that it has."""

from collections.abc import Iterator, Sequence

from flowseal.flow import Party, Person
from flowseal.flow.parties import in_full
from flowseal.policy.model import Server
from flowseal.policy.reading.lines import Keys
from flowseal.policy.reading.problems import Place, did_you_mean, quoted
from flowseal.policy.reading.schema import PolicyTable


def check_realms(top: Place, policy: PolicyTable, servers: Sequence[Server]) -> None:
    realms = {server.realm for server in servers}
    with_recipients = sorted({server.realm for server in servers if _names_recipients(server)})
    for keys, party in _parties(policy):
        place = top.at(*keys)
        if not isinstance(party, Person) or party.domain:
            continue
        if party.realm and party.realm not in realms:
            fix = did_you_mean(party.realm, realms) or "Put a server's name before the |."
            place.error(f"has {quoted(in_full(party))}, on no known server. {fix}")
        # An id that a service made up is unlikely to be somebody else's elsewhere. A handle is not.
        chosen = party.key.isdigit() or not any(map(str.isdigit, party.key))
        grants = keys[0] in ("user", "trusted", "paths")
        if grants and chosen and not party.realm and len(with_recipients) > 1:
            example = quoted(in_full(party.on(with_recipients[0])))
            place.warn(
                f"has {quoted(party.name)}, which stands for whoever has that id on any of "
                f"{', '.join(with_recipients)}. For one of them, write it like {example}."
            )


def _names_recipients(server: Server) -> bool:
    return any(rule.to for tool in server.tools.values() for rule in tool.variants)


def _parties(policy: PolicyTable) -> Iterator[tuple[Keys, Party]]:
    lists: dict[Keys, Sequence[Party]] = {
        ("user",): policy.user,
        ("trusted",): policy.trusted,
        ("untrusted",): policy.untrusted,
    }
    for path, folder in policy.paths.items():
        lists["paths", path, "shared_with"] = folder.shared_with or ()
    for name, server in policy.servers.items():
        for key, one in server.places.items():
            lists["servers", name, "places", key, "shared_with"] = one.shared_with
    for keys, parties in lists.items():
        yield from (((*keys, index), party) for index, party in enumerate(parties))
