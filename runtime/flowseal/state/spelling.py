"""How parties and labels are written in the database. Part of the format: never change it."""

import json

from flowseal.flow import ANYONE, Anyone, Domain, Host, Label, Party, Person, Subdomains


def spell_party(party: Party) -> str:
    """Tagged by kind, so that no person's name can be read back as a pattern or a host."""
    match party:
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


def read_party(spelling: str) -> Party:
    kind, _, rest = spelling.partition(" ")
    if kind == "anyone":
        return ANYONE
    if kind in ("person", "domain"):
        return Person(rest) if kind == "person" else Domain(rest)
    port, _, name = rest.partition(" ")
    return Host(name, int(port)) if kind == "host" else Subdomains(name, int(port))


def spell_label(label: Label) -> str:
    owner = str(label.owner) if label.owner else None
    return json.dumps([owner, sorted(map(spell_party, label.readers))])


def read_label(spelling: str) -> Label:
    owner, readers = json.loads(spelling)
    return Label(None if owner is None else Person(owner), frozenset(map(read_party, readers)))
