"""The flow model as pure functions over frozen values: no I/O.

| Rule | Question | Answered in |
|---|---|---|
| 1 | Who is who? | `parties`, `aliases`; `people` and `hosts` read their spellings |
| 1 | What is a record, and whose? | `provenance`, `labels`; `results` and `values` read a result |
| 1 | Where did it come from? | `sources` |
| 2 | Whose call is it? | `conversations` |
| 3, 7 | Who hears a call? | `audience`, `reach` |
| 4, 9 | May they? | `release`, `retries` |
| 4 | What may a remote server be asked? | `own_records` |
| 5 | What would they observe? | `observation` |
| 6 | What holds records? | `stores` |
| 11 | Whose words steer a call? | `integrity` |
| 2 | What does a shell command read, write and reach? | `commands` |

Invariants, each held by a property test:

- Adding a record or an audience member never makes a decision more permissive.
- A joined label is readable by exactly those who may read each of its parts.
- Consent beats `untrusted`, which beats `trusted`; readership is never taken away.
- Another spelling of a party is granted nothing, and escapes no restriction.
- Whatever a read returns lands in a record, however it looks.

Runs in: the broker. Other processes use its types, and egress its parties.
A bug here: can leak anything.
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
