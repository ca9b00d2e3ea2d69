"""How parties, labels and digests are stored. Part of the format: only add to it."""

import hashlib
import json
from functools import lru_cache

from flowseal.flow import ANYONE, Anyone, Domain, Host, Label, Parties, Party, Person, Subdomains
from flowseal.flow.integrity.writers import implied_by


def spell_party(party: Party) -> str:
    """Tagged by kind, so that no person's name can be read back as a pattern or a host."""
    match party:
        case Person() if party.realm:
            return f"account {json.dumps([party.name, party.realm])}"
        case Person():
            return f"person {party}"
        case Domain(name):
            return f"domain {name}"
        case Host(name, port):
            return f"host {port} {name}"
        case Subdomains(name, port):
            return f"subdomains {port} {name}"
        case Anyone():
            return "anyone"


@lru_cache(maxsize=1 << 12)
def read_party(spelling: str) -> Party:
    kind, _, rest = spelling.partition(" ")
    if kind == "anyone":
        return ANYONE
    if kind == "account":
        return Person(*json.loads(rest))
    if kind in ("person", "domain"):
        return Person(rest) if kind == "person" else Domain(rest)
    port, _, name = rest.partition(" ")
    return Host(name, int(port)) if kind == "host" else Subdomains(name, int(port))


def spell_label(label: Label, writers: Parties | None = None) -> str:
    """Writers are left out where the label implies them, so such a record keeps its digest."""
    one = label.owner
    owner = one and ([one.name, one.realm] if one.realm else str(one))
    sets = (
        [label.readers]
        if writers is None or writers == implied_by(label)
        else [label.readers, writers]
    )
    return json.dumps([owner, *(sorted(map(spell_party, parties)) for parties in sets)])


def read_writers(spelling: str) -> Parties:
    _, _, *stated = json.loads(spelling)
    return frozenset(map(read_party, stated[0])) if stated else implied_by(read_label(spelling))


def read_label(spelling: str) -> Label:
    owner, readers, *_ = json.loads(spelling)
    if owner is not None:
        owner = Person(owner) if isinstance(owner, str) else Person(*owner)
    return Label(owner, frozenset(map(read_party, readers)))


def record_digest(spelling: bytes, readable: bool, text: bytes) -> bytes:
    digest = hashlib.sha256(b"%s%d" % (spelling, readable))
    digest.update(text)
    return digest.digest()
