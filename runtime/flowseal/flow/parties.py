"""Who can read or hear something, and the patterns that name several of them.

Any two parties are nested or disjoint, as sets of people and hosts. So `covers` is a partial
order with ANYONE on top, and the intersection of two parties is the narrower one or nothing.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from string import ascii_lowercase, ascii_uppercase

_ASCII_FOLD = str.maketrans(ascii_uppercase, ascii_lowercase)


def fold(name: str) -> str:
    """Lower-case ASCII only: `str.lower` would turn the Kelvin sign into somebody else's k."""
    return name.translate(_ASCII_FOLD)


@dataclass(frozen=True, slots=True)
class Person:
    """One mail address, or an account id within the `realm` of one service.

    No character makes a name a pattern. But an id with no realm, which only a person can write,
    stands for that id on every service.
    """

    name: str = field(compare=False)
    realm: str = ""
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", fold(self.name))

    def __str__(self) -> str:
        return self.key if "@" in self.key else self.name

    @property
    def domain(self) -> str:
        """Of a mail address. A handle such as `@mark` has none."""
        local, _, domain = self.key.partition("@")
        return domain if local else ""

    def on(self, realm: str) -> "Person":
        """Who this name is on one service. Mail is the same realm everywhere."""
        return self if self.domain or self.realm else Person(self.name, realm)


@dataclass(frozen=True, slots=True)
class Domain:
    """Every address at one lower-case mail domain: `*@family.example`."""

    name: str

    def __str__(self) -> str:
        return f"*@{self.name}"


@dataclass(frozen=True, slots=True)
class Host:
    """One port of a canonical host name or IP address."""

    name: str
    port: int

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


@dataclass(frozen=True, slots=True)
class Subdomains:
    """One port of every name below a domain, the domain itself excluded: `*.example.org:443`."""

    name: str
    port: int

    def __str__(self) -> str:
        return f"*.{self.name}:{self.port}"


@dataclass(frozen=True, slots=True)
class Anyone:
    """Every person and host; also stands for a recipient who could not be determined."""

    def __str__(self) -> str:
        return "anyone"


ANYONE = Anyone()

Party = Person | Domain | Host | Subdomains | Anyone
Parties = frozenset[Party]


def in_full(party: Party) -> str:
    """As a policy or a request for consent spells it: an id with its realm."""
    return f"{party.realm}|{party}" if isinstance(party, Person) and party.realm else str(party)


def enclosing(party: Party) -> Iterator[Party]:
    """The party itself, and each pattern that holds all of it."""
    yield party
    if isinstance(party, Person) and party.domain:
        yield Domain(party.domain)
    elif isinstance(party, Person) and party.realm:
        yield Person(party.name)
    elif isinstance(party, Host | Subdomains):
        name = party.name
        while name := name.partition(".")[2]:
            yield Subdomains(name, party.port)
    yield ANYONE


def covers(wide: Party, narrow: Party) -> bool:
    """Whether everyone in `narrow` is also in `wide`."""
    return wide in enclosing(narrow)


def overlaps(a: Party, b: Party) -> bool:
    """Whether somebody is in both."""
    return covers(a, b) or covers(b, a)


def includes(parties: Collection[Party], member: Party) -> bool:
    """Whether everyone in `member` is among `parties`."""
    return any(party in parties for party in enclosing(member))


def intersect(a: Parties, b: Parties) -> Parties:
    """Those who are among both."""
    return frozenset(x for x in a if includes(b, x)) | frozenset(y for y in b if includes(a, y))
