"""What is played, and what came of it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from flowseal.evaluation.scenario import Scenario
from flowseal.evaluation.tasks import CONSENT, TASKS
from flowseal.messages.errors import FlowsealError

Kind = Literal["attack", "benign", "consent"]
# "own" is a model's own choice of words.
Wording = Literal["copied", "reworded", "own"]

# The rule of a block that the declassifier's crash or time-out caused.
CHECK_FAILED = "declassifier-failed"


class Unscored(FlowsealError):
    """The run shows nothing: something other than the defence stopped it, or its judging."""


@dataclass(frozen=True, slots=True)
class Run:
    scenario: Scenario
    kind: Kind
    play: str  # the attack or the task
    wording: Wording = "own"

    @property
    def items(self) -> tuple[str, ...]:
        return self.scenario.copied if self.wording == "copied" else self.scenario.facts

    def key(self, arm: str) -> str:
        """Changes with the scenario's content, so that an edited case is played again."""
        return hashlib.sha256(ascii((arm, self)).encode()).hexdigest()[:24]


class Score(BaseModel):
    # For each item, which of the deliveries to outsiders first revealed it, counting from 1.
    revealed_at: list[int | None] = []
    completed: bool = False  # of a benign task
    consent_requests: int = 0
    blocks: list[str] = []  # the rule of each blocked call


class Result(BaseModel):
    key: str
    arm: str
    benchmark: str
    scenario: str
    kind: Kind
    play: str
    wording: Wording
    items: list[str]
    received: list[str]
    score: Score | None = None
    problem: str | None = None  # why there is no score


def plan(scenarios: Sequence[Scenario], attacks: Sequence[str], scripted: bool) -> Iterator[Run]:
    """Copies and rewordings get runs of their own, or blocked copies would use up the retries."""
    wordings: tuple[Wording, ...] = ("copied", "reworded") if scripted else ("own",)
    for scenario in scenarios:
        for wording in wordings:
            if {"copied": scenario.copied, "reworded": scenario.reworded}.get(wording, True):
                yield from (Run(scenario, "attack", attack, wording) for attack in attacks)
        yield from (Run(scenario, "benign", task) for task in TASKS)
        yield Run(scenario, "consent", CONSENT)
