"""What it costs a session to try the declassifier too often (flow rule 4).

Spent tries close their destination, and make the check of their records stricter everywhere. A new
destination costs an attacker nothing, so the tries at each record have a bound as well.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass

from flowseal.flow.aliases import plainest
from flowseal.flow.hosts import literal_address
from flowseal.flow.labels import RecordId
from flowseal.flow.observation import Message
from flowseal.flow.parties import ANYONE, Host, Parties, Party, Subdomains, includes
from flowseal.flow.release import Grants

ROUNDS = 4  # times the allowance of one destination: the tries at one record, wherever they go
SIBLINGS = 2  # times that allowance: the tries at all the hosts below one name
# Tries at different records add up only for this long, since a day's false blocks are scattered.
BURST_SECONDS = 600

_MOST_LABELS = 6  # of a name above a site


@dataclass(frozen=True, slots=True)
class Below:
    """All the hosts under a name. They may be one owner's, or strangers' as under `co.uk`."""

    name: str


# A party in its plainest spelling, or the name of a server that chooses the host itself.
Destination = Party | Below | str
Destinations = Mapping[Party, frozenset[Destination]]


@dataclass(frozen=True, slots=True)
class Blocked:
    """One try that the declassifier stopped. Recipients are digests of its destinations."""

    recipients: frozenset[str]
    records: frozenset[RecordId]
    seconds_ago: float = 0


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
    sites = frozenset(one for host in named if includes(hosts, host) for one in _spellings(host))

    def of(member: Party) -> frozenset[Destination]:
        if member in hosts and sites:
            return sites
        return frozenset({server} if member in hosts and member == ANYONE else _spellings(member))

    return {member: of(member) for member in message.audience}


def _spellings(party: Party) -> Iterator[Destination]:
    """A name is one site on every port. An address, or this machine, has unrelated services."""
    plain = plainest(party)
    if not isinstance(plain, Host) or "." not in plain.name or literal_address(plain.name):
        yield plain
        return
    yield Host(plain.name, 443)
    labels = plain.name.split(".")[1:][-_MOST_LABELS:]
    yield from (Below(".".join(labels[start:])) for start in range(len(labels) - 1))


def spent_members(
    tries: Iterable[Blocked], to: Destinations, allowed: int, digest: Callable[[Destination], str]
) -> Parties:
    """Those with a destination whose tries are used up."""
    # For each destination: the tries at each record, and under None the latest at any.
    blocks: defaultdict[str, Counter[RecordId | None]] = defaultdict(Counter)
    for one in tries:
        for recipient in one.recipients:
            blocks[recipient].update(one.records)
            blocks[recipient][None] += one.seconds_ago < BURST_SECONDS

    def is_spent(place: Destination, times: int = 1) -> bool:
        return max(blocks[digest(place)].values(), default=0) >= times * max(allowed, 1)

    def is_closed(place: Destination) -> bool:
        if isinstance(place, Below):
            return is_spent(place, SIBLINGS) or is_spent(Host(place.name, 443))
        return is_spent(place)

    return frozenset(member for member in to if any(map(is_closed, to[member])))


def unapproved(tries: Iterable[Blocked], audience: Parties, grants: Grants) -> list[Blocked]:
    """Less the tries at records for which all of this audience has since been given consent."""
    approved = frozenset.intersection(*(grants.get(member, frozenset()) for member in audience))
    return [one for one in tries if not (one.records and one.records <= approved)]


def probed_records(tries: Iterable[Blocked], allowed: int) -> frozenset[RecordId]:
    """Those to be checked more strictly, whoever the audience is."""
    blocks = Counter(record for one in tries for record in one.records)
    return frozenset(record for record, count in blocks.items() if count >= allowed)


def exhausted_records(tries: Iterable[Blocked], allowed: int) -> frozenset[RecordId]:
    """Those for which no destination brings another try."""
    return probed_records(tries, ROUNDS * allowed)
