"""Records, and the labels that say who may read them (flow rules 1 and 6)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce

from flowseal.flow.aliases import may_be_among, plainest
from flowseal.flow.parties import ANYONE, Parties, Party, Person, includes, intersect

RecordId = int


@dataclass(frozen=True, slots=True)
class Label:
    """An owner and readers, both from provenance. No owner means that the user owns it."""

    owner: Person | None = None
    readers: Parties = frozenset()

    @property
    def circle(self) -> Parties:
        """Those who may read by this label, the user and the trusted aside."""
        return self.readers if self.owner is None else self.readers | {self.owner}

    @property
    def public(self) -> bool:
        return ANYONE in self.readers


USER_ALONE = Label()
PUBLIC = Label(readers=frozenset({ANYONE}))


@dataclass(frozen=True, slots=True)
class Content:
    """Something that a tool returned, with its label.

    For what is not text, such as an image, `readable` is false and `text` only identifies it.
    `image` is an image's base64, on its way to be read. It is never stored.
    `writers` are those besides the user who could have written it. None leaves that to the label.
    """

    label: Label
    text: str
    readable: bool = True
    image: str = field(default="", compare=False, repr=False)
    writers: Parties | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Trust:
    """The policy's standing word on people and hosts."""

    user: frozenset[Person] = frozenset()
    trusted: Parties = frozenset()
    untrusted: Parties = frozenset()
    _shunned: Parties = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_shunned", frozenset(map(plainest, self.untrusted)))

    def reads_everything(self, member: Party) -> bool:
        """The user does, and so do the trusted, unless they may also be untrusted."""
        trusted = includes(self.trusted, member) and not may_be_among(member, self._shunned)
        return trusted or includes(self.user, member)

    def distrusts(self, member: Party) -> bool:
        """Whether `member` may be, or hold, an untrusted destination.

        "Anyone" is no particular destination. Were it untrusted, one entry in the list would end
        all web access for a session that has read something.
        """
        return member != ANYONE and may_be_among(member, self._shunned)

    def may_read(self, member: Party, label: Label) -> bool:
        return self.reads_everything(member) or includes(label.circle, member)


def people_of(labels: Iterable[Label]) -> list[Content]:
    """The records that a session holds once it is told labels: each that names anybody, no text."""
    return [
        Content(label, "")
        for label in set(labels)
        if not label.public and any(isinstance(party, Person) for party in label.circle)
    ]


def joined(labels: Iterable[Label]) -> Label:
    """The label of something made from all of these: readable by those who may read each."""
    private = {label for label in labels if not label.public}
    if not private:
        return PUBLIC
    owners = {label.owner for label in private}
    owner = owners.pop() if len(owners) == 1 else None
    return Label(owner, reduce(intersect, (label.circle for label in private)) - {owner})
