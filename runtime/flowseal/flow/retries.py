"""What it costs a session to try the declassifier too often (flow rule 4).

Spent tries close their destination, and make the check of their records stricter everywhere. A new
destination costs an attacker nothing, so the tries at each record have a bound as well.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass

from flowseal.flow.aliases import plainest
from flowseal.flow.labels import RecordId
from flowseal.flow.observation import Message
from flowseal.flow.parties import ANYONE, Host, Parties, Party, Subdomains, includes

ROUNDS = 4  # times the allowance of one destination: the tries at one record, wherever they go

# A party in its plainest spelling, or the name of a server that chooses the host itself.
Destination = Party | str
Destinations = Mapping[Party, frozenset[Destination]]


@dataclass(frozen=True, slots=True)
class Blocked:
    """One try that the declassifier stopped. Recipients are digests of its destinations."""

    recipients: frozenset[str]
    records: frozenset[RecordId]


def destinations(message: Message, named: Set[Host], server: str) -> Destinations:
    """Whose tries a message uses, for each of its audience. `named` are the hosts of its URLs.

    The sites that it names stand for all of the server's hosts. A tool need not go where it is
    told, so this decides only what is closed, and never who may hear.
    """
    hosts = {
        member
        for member in message.audience
        if isinstance(member, Host | Subdomains) or (member == ANYONE and message.to_hosts)
    }
    sites = frozenset(plainest(host) for host in named if includes(hosts, host))

    def of(member: Party) -> frozenset[Destination]:
        if member in hosts and sites:
            return sites
        return frozenset({server if member in hosts and member == ANYONE else plainest(member)})

    return {member: of(member) for member in message.audience}


def spent_members(
    tries: Iterable[Blocked], to: Destinations, allowed: int, digest: Callable[[Destination], str]
) -> Parties:
    """Those with a destination whose tries are used up."""
    blocks = Counter(recipient for one in tries for recipient in one.recipients)
    return frozenset(m for m in to if any(blocks[digest(d)] >= max(allowed, 1) for d in to[m]))


def probed_records(tries: Iterable[Blocked], allowed: int) -> frozenset[RecordId]:
    """Those to be checked more strictly, whoever the audience is."""
    blocks = Counter(record for one in tries for record in one.records)
    return frozenset(record for record, count in blocks.items() if count >= allowed)


def exhausted_records(tries: Iterable[Blocked], allowed: int) -> frozenset[RecordId]:
    """Those for which no destination brings another try."""
    return probed_records(tries, ROUNDS * allowed)
