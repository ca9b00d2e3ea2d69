"""The lattice as plain set arithmetic, over a small world of people and hosts.

Each pattern's members are written out by hand, and each holds somebody whom no narrower party
names, as in the real world. Of flowseal it uses only the data types.
"""

from collections.abc import Iterable

from flowseal.flow import ANYONE, Domain, Host, Label, Party, Person, Release, Subdomains, Trust

MEMBERS: dict[Party, set[str]] = {
    Person("me@a.org"): {"me"},
    Person("Ann@A.org"): {"ann"},
    Person("bob@b.org"): {"bob"},
    Person("eve@sub.a.org"): {"eve"},
    Person("a.org"): {"an account called a.org"},
    Person("kim"): {"kim in chat", "kim in the wiki", "kim elsewhere"},
    Person("kim", "chat"): {"kim in chat"},
    Person("Kim", "wiki"): {"kim in the wiki"},
    Person("*@a.org"): {"an account called *"},
    Domain("a.org"): {"me", "ann", "an account called *", "others at a"},
    Domain("b.org"): {"bob", "others at b"},
    Host("a.org", 443): {"a"},
    Host("x.a.org", 443): {"x.a"},
    Host("x.a.org", 81): {"x.a on 81"},
    Host("y.x.a.org", 443): {"y.x.a"},
    Host("xa.org", 443): {"xa"},
    Subdomains("x.a.org", 443): {"y.x.a", "others below x.a"},
    Subdomains("a.org", 443): {"x.a", "y.x.a", "others below x.a", "others below a"},
    Subdomains("a.org", 81): {"x.a on 81", "others on 81"},
}
WORLD = MEMBERS[ANYONE] = set[str]().union(*MEMBERS.values(), {"a stranger"})
# Who else may be meant by an untrusted party.
ALIKE: dict[Party, set[str]] = {
    Domain("a.org"): {"eve"},
    Host("a.org", 443): {"others below a"},
    Host("x.a.org", 443): {"others below x.a"},
    Host("x.a.org", 81): {"others on 81"},
    **dict.fromkeys([Person("kim", "chat"), Person("kim", "wiki")], MEMBERS[Person("kim")]),
}


def everyone_in(some: Iterable[Party]) -> set[str]:
    return set[str]().union(*(MEMBERS[one] for one in some))


def shunned(trust: Trust) -> set[str]:
    return everyone_in(trust.untrusted).union(*(ALIKE.get(one, ()) for one in trust.untrusted))


def circle(label: Label) -> set[str]:
    return everyone_in(label.readers) | (MEMBERS[label.owner] if label.owner else set())


def may_read(member: Party, label: Label, trust: Trust) -> bool:
    """All of the member is the user, or trusted and not untrusted, or in the label's circle."""
    trusted = everyone_in(trust.trusted) - shunned(trust)
    return any(MEMBERS[member] <= who for who in (everyone_in(trust.user), trusted, circle(label)))


def withheld_pairs(release: Release, trust: Trust) -> set[tuple[Party, int]]:
    return {
        (member, record)
        for member in release.audience
        for label, records in release.taint.items()
        for record in records
        if not may_read(member, label, trust) and record not in release.grants.get(member, ())
    }
