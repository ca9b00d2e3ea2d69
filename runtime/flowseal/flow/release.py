"""The release decision (flow rules 4 and 9): allow, block, or ask the declassifier."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum

from flowseal.flow.labels import Label, RecordId, Trust
from flowseal.flow.parties import Parties, Party, enclosing

Audience = Parties
# Records grouped by label, so that a decision costs one test a label rather than one a record.
Taint = Mapping[Label, Collection[RecordId]]
# The records that each literal destination has consent for, now.
Grants = Mapping[Party, frozenset[RecordId]]


class Ground(Enum):
    """Why only readership or consent can release a record."""

    CARRIED = "carried"
    UNTRUSTED = "untrusted"
    EXHAUSTED = "exhausted"  # the tries at a record, over all destinations
    RETRIES = "retries"  # the tries at one destination
    UNSEEN_CARRIED = "unseen carried"  # a lookup failed to show what is sent by reference
    UNSEEN_BEFORE = "unseen before"  # or what an edit would change


@dataclass(frozen=True, slots=True)
class Release:
    """What one call would tell, and to whom."""

    audience: Audience
    taint: Taint
    carried: frozenset[RecordId] = frozenset()
    grants: Grants = field(default_factory=dict)
    out_of_retries: Parties = frozenset()
    exhausted: frozenset[RecordId] = frozenset()  # out of retries for everybody
    unseen: Ground | None = None


@dataclass(frozen=True, slots=True)
class Allow:
    """Every member of the audience may read, or has consent for, every record."""


@dataclass(frozen=True, slots=True)
class Block:
    ground: Ground
    records: frozenset[RecordId]
    members: Parties


@dataclass(frozen=True, slots=True)
class Ask:
    """Allowed only if the declassifier finds none of `records` in what `members` would observe."""

    records: frozenset[RecordId]
    members: Parties


def withheld_from(member: Party, release: Release, trust: Trust) -> frozenset[RecordId]:
    """The records that this member may not read and has no consent for."""
    if trust.reads_everything(member):
        return frozenset()
    names = frozenset(enclosing(member))
    unreadable = (ids for label, ids in release.taint.items() if names.isdisjoint(label.circle))
    withheld, granted = frozenset().union(*unreadable), release.grants.get(member)
    return withheld - granted if granted else withheld


def decide(release: Release, trust: Trust) -> Allow | Block | Ask:
    if release.unseen is Ground.UNSEEN_CARRIED and release.audience:
        return Block(release.unseen, frozenset(), release.audience)
    withheld = {member: withheld_from(member, release, trust) for member in release.audience}
    beyond_declassifying = {
        Ground.CARRIED: {m: ids & release.carried for m, ids in withheld.items()},
        Ground.UNTRUSTED: {m: ids for m, ids in withheld.items() if trust.distrusts(m)},
        Ground.EXHAUSTED: {m: ids & release.exhausted for m, ids in withheld.items()},
        Ground.RETRIES: {m: ids for m, ids in withheld.items() if m in release.out_of_retries},
        Ground.UNSEEN_BEFORE: withheld if release.unseen else {},
    }
    for ground, by_member in beyond_declassifying.items():
        if any(by_member.values()):
            return Block(ground, *_merged(by_member))
    return Ask(*_merged(withheld)) if any(withheld.values()) else Allow()


def all_withheld(release: Release, trust: Trust) -> Ask:
    """Whatever ground stopped the call first."""
    return Ask(*_merged({one: withheld_from(one, release, trust) for one in release.audience}))


def _merged(by_member: Mapping[Party, frozenset[RecordId]]) -> tuple[frozenset[RecordId], Parties]:
    members = frozenset(member for member, ids in by_member.items() if ids)
    first, *others = by_member.values()
    return first.union(*others) if others else first, members
