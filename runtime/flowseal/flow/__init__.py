"""The flow model as pure functions over frozen values: no I/O, and no import of a sibling.

Invariants, each held by a property test:

- Adding a record or an audience member never makes a decision more permissive.
- A joined label is readable by exactly those who may read each of its parts.
- Consent beats `untrusted`, which beats `trusted`; readership is never taken away.
"""

from flowseal.flow.labels import PUBLIC, USER_ALONE, Content, Label, RecordId, Trust, joined
from flowseal.flow.parties import (
    ANYONE,
    Anyone,
    Domain,
    Host,
    Parties,
    Party,
    Person,
    Subdomains,
    covers,
    enclosing,
    fold,
    includes,
    intersect,
    overlaps,
)
from flowseal.flow.reach import Bypass, Folder, Reach
from flowseal.flow.release import (
    Allow,
    Ask,
    Audience,
    Block,
    Grants,
    Ground,
    Release,
    Taint,
    decide,
    withheld_from,
)

__all__ = [
    "ANYONE", "PUBLIC", "USER_ALONE", "Allow", "Anyone", "Ask", "Audience", "Block", "Bypass",
    "Content", "Domain", "Folder", "Grants", "Ground", "Host", "Label", "Parties", "Party",
    "Person", "Reach", "RecordId", "Release", "Subdomains", "Taint", "Trust", "covers", "decide",
    "enclosing", "fold", "includes", "intersect", "joined", "overlaps", "withheld_from",
]  # fmt: skip
