"""When a session has tried the declassifier too often (flow rule 4)."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from flowseal.flow.aliases import plainest
from flowseal.flow.labels import RecordId
from flowseal.flow.parties import Parties, Party


@dataclass(frozen=True, slots=True)
class Blocked:
    """One try that the declassifier stopped. Recipients are digests of their plainest spellings."""

    recipients: frozenset[str]
    records: frozenset[RecordId]


def spent_members(
    tries: Iterable[Blocked], audience: Parties, allowed: int, digest: Callable[[Party], str]
) -> Parties:
    """Those for whom the tries are used up, under whatever spelling."""
    blocks = Counter(recipient for one in tries for recipient in one.recipients)
    return frozenset(m for m in audience if blocks[digest(plainest(m))] >= max(allowed, 1))


def spent_records(tries: Iterable[Blocked], allowed: int) -> frozenset[RecordId]:
    """Those whose tries were used up on several audiences, so that another brings no new ones."""
    audiences = defaultdict(list)
    for one in tries:
        for record in one.records:
            audiences[record].append(one.recipients)
    return frozenset(r for r, to in audiences.items() if len(to) >= allowed and len(set(to)) > 1)
