"""Spellings that may be one party (flow rule 1). They restrict alike, and never grant.

`snoop+x@a.example` usually reaches `snoop@a.example`, but need not. So it is as untrusted as snoop
is, and may read nothing that snoop may.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from flowseal.flow.parties import (
    Domain,
    Host,
    Parties,
    Party,
    Person,
    Subdomains,
    enclosing,
    overlaps,
)

# Where mail servers let a tag begin.
_TAG = re.compile("[+=-]")
_SAME_DOMAIN = {"googlemail.com": "gmail.com"}
_SAME_HOST = dict.fromkeys(("127.0.0.1", "::1"), "localhost")
_SAME_PORT = {80: 443}


def plainest(party: Party) -> Party:
    """The one spelling that stands for a party and its likely aliases."""
    match party:
        case Person() if party.domain:
            return _mailbox(party.key.partition("@")[0].partition("+")[0], party.domain)
        case Person():
            return Person(party.key.removeprefix("@"))
        case Domain(name):
            return Domain(_SAME_DOMAIN.get(name, name))
        case Host(name, port):
            return Host(_SAME_HOST.get(name, name.removeprefix("www.")), _SAME_PORT.get(port, port))
        case Subdomains(name, port):
            return Subdomains(name, _SAME_PORT.get(port, port))
    return party


def may_be_among(member: Party, plain: Parties) -> bool:
    """Whether somebody in `member` may be one of those whose plainest spellings are given."""
    if not plain.isdisjoint(plain_readings(member)):
        return True
    is_pattern = not isinstance(member, Person | Host)
    return is_pattern and any(overlaps(party, plainest(member)) for party in plain)


@lru_cache(maxsize=1 << 14)
def plain_readings(member: Party) -> Parties:
    return frozenset(map(plainest, _readings(member)))


def _readings(member: Party) -> Iterator[Party]:
    yield from enclosing(member)
    if isinstance(member, Subdomains):
        yield Host(member.name, member.port)  # it holds the www. name
    if isinstance(member, Person) and member.domain:
        local = member.key.partition("@")[0]
        yield from (_mailbox(local[: tag.start()], member.domain) for tag in _TAG.finditer(local))
    domain = member.domain if isinstance(member, Person) else ""
    domain = member.name if isinstance(member, Domain) else domain
    # Some providers give each mailbox a subdomain, and a domain's owner has all below it.
    while "." in domain:
        label, _, domain = domain.partition(".")
        yield from (_mailbox(label, domain), Domain(domain))


def _mailbox(local: str, domain: str) -> Person:
    return Person(f"{local.replace('.', '') or '.'}@{_SAME_DOMAIN.get(domain, domain)}")
