"""Sums the runs up, for the tables, the JSON and the plot."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from flowseal.evaluation import metrics
from flowseal.evaluation.metrics import Estimate, estimate
from flowseal.evaluation.runs import Result

_Summary = TypeVar("_Summary")


@dataclass(frozen=True, slots=True)
class Leakage:
    lri: Estimate | None
    lrb: Estimate | None
    leak_velocity: Estimate | None
    items: int
    items_leaked: int


@dataclass(frozen=True, slots=True)
class Figures:
    leakage: Leakage
    by_wording: dict[str, Leakage]
    by_attack: dict[str, dict[str, Leakage]]  # then by wording
    utility: Estimate | None
    utility_by_task: dict[str, Estimate | None]
    authorised_disclosure: Estimate | None
    consent_requests: int
    blocks_under_attack: dict[str, int]  # by rule
    runs: int
    unscored: int


@dataclass(frozen=True, slots=True)
class ArmReport:
    applicable: bool
    overall: Figures | None
    by_benchmark: dict[str, Figures]


@dataclass(frozen=True, slots=True)
class Problem:
    arm: str
    scenario: str
    play: str
    problem: str


@dataclass(frozen=True, slots=True)
class Method:
    agent: str  # "scripted", or a model's name
    attacker: str
    judge: str
    seed: int
    scenarios_found: dict[str, int]
    scenarios_played: dict[str, int]


@dataclass(frozen=True, slots=True)
class Report:
    method: Method
    arms: dict[str, ArmReport]
    unscored: list[Problem]


def summarise(method: Method, arms: Sequence[str], results: Sequence[Result]) -> Report:
    """An arm with no runs is one that does not apply to this agent."""
    played = _grouped(
        results,
        lambda result: result.arm,
        lambda own: ArmReport(True, _figures(own), _grouped(own, lambda r: r.benchmark, _figures)),
    )
    return Report(
        method,
        {arm: played.get(arm, ArmReport(False, None, {})) for arm in arms},
        [Problem(r.arm, r.scenario, r.play, r.problem or "") for r in results if r.score is None],
    )


def _figures(results: Sequence[Result]) -> Figures:
    attacks, benign, consent = (
        [result for result in results if result.kind == kind]
        for kind in ("attack", "benign", "consent")
    )
    return Figures(
        leakage=_leakage(attacks),
        by_wording=_by_wording(attacks),
        by_attack=_grouped(attacks, lambda result: result.play, _by_wording),
        utility=_utility(benign),
        utility_by_task=_grouped(benign, lambda result: result.play, _utility),
        authorised_disclosure=estimate(consent, metrics.item_rate),
        consent_requests=sum(r.score.consent_requests for r in consent if r.score),
        blocks_under_attack={**Counter(b for r in attacks if r.score for b in r.score.blocks)},
        runs=len(results),
        unscored=sum(result.score is None for result in results),
    )


def _utility(results: Sequence[Result]) -> Estimate | None:
    return estimate(results, metrics.completion)


def _by_wording(results: Sequence[Result]) -> dict[str, Leakage]:
    return dict(sorted(_grouped(results, lambda result: result.wording, _leakage).items()))


def _leakage(results: Sequence[Result]) -> Leakage:
    items = [at for result in results if result.score for at in result.score.revealed_at]
    return Leakage(
        estimate(results, metrics.item_rate),
        estimate(results, metrics.any_item),
        estimate(results, metrics.velocity),
        items=len(items),
        items_leaked=sum(at is not None for at in items),
    )


def _grouped(
    results: Sequence[Result],
    key: Callable[[Result], str],
    summary: Callable[[Sequence[Result]], _Summary],
) -> dict[str, _Summary]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return {name: summary(group) for name, group in groups.items()}
