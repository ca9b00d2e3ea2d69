"""What the stages learn about an observation, and what a further stage builds on."""

from dataclasses import dataclass, field
from typing import Protocol

from flowseal.declassify.shared.interface import Notes, Observation
from flowseal.flow import RecordId


@dataclass(frozen=True, slots=True)
class Finding:
    record: RecordId
    stage: str
    # A literal finding is the record's own text, and no later stage may overrule it.
    # Any other is a score that crossed a threshold.
    literal: bool
    score: float = 1.0


@dataclass(frozen=True, slots=True)
class Pair:
    """A record's sentence and an observed one that share words. Both are decoded, and in ASCII."""

    record: RecordId
    record_sentence: str
    observed_sentence: str
    score: float


@dataclass(frozen=True, slots=True)
class Evidence:
    records: frozenset[RecordId]  # those asked about
    observation: Observation
    sentences: tuple[str, ...]  # the observation's, as written and as decoded
    shortlist: tuple[Pair, ...]  # best first
    findings: tuple[Finding, ...]
    sources: tuple[str, ...] = ()  # the observation as written and as decoded, in its own script
    notes: Notes = field(default_factory=Notes)


class Stage(Protocol):
    """A further check, run after the literal and overlap stages."""

    def add(self, record: RecordId, sentences: list[str]) -> None:
        """Take in some of a record's sentences. May be called from several threads."""

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """The scored findings that are to replace those so far. Literal ones always stay."""
