"""Keeps apart the people who sign in (flow rule 7, between people).

Each has a policy of their own, made from the same file, and no record's label passes between them.
So whatever two of them can reach is a channel: it must be each one's own, or be shared with all.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from flowseal.flow.parties import Parties, Person, includes
from flowseal.flow.reach import Folder
from flowseal.flow.stores import lies_in

USER = "{user}"
STAND_IN = "NAME@DOMAIN"  # for a made-up person. Real names are in lower case.
LONGEST_NAME = 128

Kind = Literal["read", "write", "program", "secret", "entry"]

_UNSAFE = re.compile(rb"\A[^a-z0-9]|[^a-z0-9@._+-]")


def name_of(person: Person) -> str:
    """What `{user}` stands for: one file name, of this person alone, inert in any quoted text.

    No address holds a `%`, so an escaped name is not another person's address either.
    """
    whole = f"{person.realm}|{person.key}" if person.realm else person.key
    raw = whole.encode(errors="surrogatepass")
    name = _UNSAFE.sub(lambda found: b"%%%02X" % found[0][0], raw).decode()
    if 0 < len(name) <= LONGEST_NAME:
        return name
    return f"{name[:60]}%%{hashlib.sha256(raw).hexdigest()}"


@dataclass(frozen=True, slots=True)
class Lots:
    """One entry for each person in the real folder `parent`, named by a `pattern` with `{user}`."""

    parent: str
    pattern: str

    def of(self, name: str) -> str:
        return f"{self.parent.rstrip('/')}/{self.pattern.replace(USER, name)}"

    def hold(self, path: str) -> bool:
        """Whether the path is in somebody's lot. All who may sign in have an address."""
        if not lies_in(path, self.parent):
            return False
        entry = path.removeprefix(self.parent).lstrip("/").partition("/")[0]
        before, after = self._ends
        between = entry[len(before) : len(entry) - len(after)]
        fits = entry.startswith(before) and entry.endswith(after)
        return fits and ("@" in between or "%" in between)

    def may_meet(self, other: "Lots") -> bool:
        """Whether two names could give one entry, as `old-ann@a.example` does in `old-{user}`."""
        (a, y), (b, z) = self._ends, other._ends
        alike = (a.startswith(b) or b.startswith(a)) and (y.endswith(z) or z.endswith(y))
        return alike and self.parent == other.parent and self.pattern != other.pattern

    @property
    def _ends(self) -> tuple[str, str]:
        return self.pattern.partition(USER)[0], self.pattern.rpartition(USER)[2]


@dataclass(frozen=True, slots=True)
class Use:
    """A path that a policy names. An `entry` of `[paths]` shows nothing, and only gives a label."""

    kind: Kind
    real: str
    links: tuple[str, ...] = ()  # where the symlinks on the way to it lie
    lots: Lots | None = None  # if it has `{user}`


class Breach(Enum):
    ASTRAY = auto()  # a path with `{user}` leads out of the person's lot
    IN_A_LOT = auto()  # a path for all is in one person's lot
    AROUND_LOTS = auto()
    NAMESAKE = auto()
    REPLACEABLE = auto()  # a tool could put a symlink in its place
    UNSHARED = auto()
    SHARED_UNASKED = auto()  # a person's own is shared by an entry above their lot


def breaches(
    uses: Sequence[Use], name: str, allowed: Parties, entries: Collection[Folder]
) -> Iterator[tuple[Use, Breach, str]]:
    """In the policy of the person with this `name`. Each comes with the other path at fault."""
    every = list(dict.fromkeys(use.lots for use in uses if use.lots))
    writable = list(dict.fromkeys(use for use in uses if use.kind == "write"))
    for use in uses:
        found = (*_crossings(use, name, every, writable), *_unshared(use, allowed, entries))
        yield from ((use, *first) for first in found[:1])


def _crossings(
    use: Use, name: str, every: Sequence[Lots], writable: Sequence[Use]
) -> Iterator[tuple[Breach, str]]:
    own = use.lots.of(name) if use.lots else None
    # A mounted secret is a symlink, and no tool can have made that.
    if own and use.kind != "secret" and not lies_in(use.real, own):
        yield Breach.ASTRAY, use.real
    for lots in every:
        for path in (use.real, *use.links):
            if lots.hold(path) and not (own and lies_in(path, own)):
                yield Breach.IN_A_LOT, lots.of(USER)
        if use.kind not in ("secret", "entry") and lies_in(lots.parent, use.real):
            yield Breach.AROUND_LOTS, lots.of(USER)
        if use.lots and use.lots.may_meet(lots):
            yield Breach.NAMESAKE, lots.of(USER)
    for folder in writable:
        # Other paths are held to where they led at load, but a secret is read at each start.
        if folder.lots is None or use.kind == "secret":
            inside = (path for path in (use.real, *use.links) if lies_in(path, folder.real))
            if any(path != folder.real or use.kind == "secret" for path in inside):
                yield Breach.REPLACEABLE, folder.real


def _unshared(
    use: Use, allowed: Parties, entries: Collection[Folder]
) -> Iterator[tuple[Breach, str]]:
    if use.kind not in ("read", "write"):
        return
    above = (entry for entry in entries if lies_in(use.real, entry.path))
    nearest = max(above, key=lambda entry: len(entry.path), default=Folder(use.real, False))
    if use.lots:
        if lies_in(use.lots.parent, nearest.path) and meets(nearest.shared_with, allowed):
            yield Breach.SHARED_UNASKED, nearest.path
        return
    # A private part is the user's alone, and here each person is the user.
    for entry in (nearest, *(one for one in entries if lies_in(one.path, use.real))):
        if not takes_in(entry.shared_with, allowed):
            yield Breach.UNSHARED, entry.path if lies_in(entry.path, use.real) else use.real


def takes_in(parties: Parties, allowed: Parties) -> bool:
    return all(includes(parties, one) for one in allowed)


def meets(parties: Parties, allowed: Parties) -> bool:
    """Whether one of `parties` may sign in."""
    return any(includes(parties, x) for x in allowed) or any(includes(allowed, x) for x in parties)


def is_own_account(credentials: Iterable[bool]) -> bool:
    """Given whether each credential for a service is the person's own. A tool can use any."""
    return set(credentials) == {True}
