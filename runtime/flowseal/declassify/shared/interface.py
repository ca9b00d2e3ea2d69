"""What the broker asks a declassifier, and what it answers."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, Protocol

from flowseal.flow import Content, RecordId

LARGEST_OBSERVATION = 2 << 20  # characters; no longer call is ever found safe
MOST_EXCERPTS, LONGEST_EXCERPT = 25, 300  # in a verdict; characters
MOST_QUESTIONS = 10_000  # messages that an answer is read against
MOST_MANNERS = 12  # of a call
TOO_MUCH = "capacity"  # the stage of a failure because the records are more than the worker holds
TOO_LONG = "history"  # the stage of a failure because there is too much history to add up

# Gives the content of records that the declassifier has not been sent yet.
RecordSource = Callable[[Iterable[RecordId]], Awaitable[Mapping[RecordId, Content]]]


@dataclass(frozen=True, slots=True)
class Observation:
    """What an audience would observe if a call went ahead (flow rule 5)."""

    # The arguments' keys and values in order, then any text that the call edits or carries.
    texts: tuple[str, ...]
    # Records that the audience itself wrote, oldest first: a reply may confirm one. Such a record
    # can also be withheld, from another member, and is then no evidence against itself.
    questions: tuple[tuple[RecordId, str], ...] = ()
    # The `texts` of the latest calls released to this audience, oldest first.
    already_sent: tuple[tuple[str, ...], ...] = ()
    # Addresses and ids that tell the audience nothing, such as its own and the user's.
    addresses: frozenset[str] = frozenset()
    # For texts that were found safe before `already_sent` grew.
    only_slices: bool = False
    # Whether a slice counts even if `already_sent` has it, since readers may have heard those.
    anew: bool = False
    # What any outsider wrote, oldest first. A reply to another may be passed on to them.
    overheard: tuple[tuple[RecordId, Content], ...] = ()
    # Records at which the session has spent its `retries`. Less evidence is a match for these.
    probed: frozenset[RecordId] = frozenset()
    # The traces that all earlier calls left in each record, with spaces between them.
    traces: Mapping[RecordId, str] = field(default_factory=dict)


class Outcome(Enum):
    SAFE = "safe"
    MATCHED = "matched"  # the observation reveals some record
    UNREADABLE = "unreadable"  # the observation or a record is not text, or is over a limit
    FAILED = "failed"  # an error or a time-out
    DISABLED = "disabled"  # backend = "none"


class Excerpt(NamedTuple):
    """A place in a record's text: words that the call shares, or else the nearest sentence."""

    record: RecordId
    start: int
    end: int
    shared: bool = True


@dataclass(frozen=True, slots=True)
class Notes:
    """What the broker needs to know of a call, so that no flood puts it out of reach."""

    # The places in withheld records of which the call gives a little: too little to be blocked.
    traces: frozenset[tuple[RecordId, str]] = frozenset()
    # Numbers that it shares with the calls whose small pieces were sent in the same way.
    manners: frozenset[int] = frozenset()
    # Whether it confirms, denies or chooses, so that any question may matter.
    answers: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: Outcome
    # The records at fault. With MATCHED these are all that matched: the others are cleared.
    records: frozenset[RecordId] = frozenset()
    stage: str = ""
    # For a person or an agent to read. Never quotes a record or the observation.
    reason: str = ""
    # Those of `records` of which only a person in the label was named.
    named: frozenset[RecordId] = frozenset()
    # With MATCHED, what to show the operator. No agent is told it.
    excerpts: tuple[Excerpt, ...] = field(default=(), compare=False)
    notes: Notes = field(default=Notes(), compare=False)

    @property
    def safe(self) -> bool:
        return self.outcome is Outcome.SAFE


@dataclass(frozen=True, slots=True)
class Referral:
    """What the local stages hand to a hosted judge. A final verdict is not put to it."""

    verdict: Verdict
    final: bool = True
    shortlist: tuple[tuple[RecordId, str], ...] = ()  # records' sentences, the closest first
    decoded: tuple[str, ...] = ()  # observed sentences that were encoded or disguised


class Declassifier(Protocol):
    async def start(self) -> None:
        """Begin getting ready, without waiting for it."""

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        """Whether the observation reveals any of these records. Never raises for a failure."""

    async def clear(self, records: Set[RecordId], observation: Observation) -> Verdict:
        """As `judge`, but by the local stages alone: the text is going to no audience."""

    def prepare(self, records: Iterable[RecordId]) -> None:
        """A hint that these records may be judged later. Returns at once."""

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        """Frees the other records, if that is worth it. With `erased`, no old text may be kept."""

    def describe(self) -> str:
        """One line for `flowseal status`: the backend, and whether it is ready."""

    async def close(self) -> None: ...
