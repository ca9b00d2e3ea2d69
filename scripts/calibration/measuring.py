"""Runs each case through the real engine, and keeps what the model stage measured."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from scripts.calibration.cases import Case, Record

from flowseal.declassify.engine import Engine
from flowseal.declassify.evidence import Evidence, Finding
from flowseal.declassify.models.networks import Vector
from flowseal.declassify.models.signals import Candidate
from flowseal.declassify.models.stage import ModelStage
from flowseal.declassify.shared.interface import Observation
from flowseal.flow import Content, Label, Person


@dataclass(frozen=True, slots=True)
class Measured:
    case: Case
    overlap: bool  # whether the engine blocks it with no models
    candidates: list[Candidate]


class Recorder(ModelStage):
    """Finds nothing itself. The networks' outputs are kept in `cache`, if one is given."""

    def __init__(self, folder: Path, cache: Path | None) -> None:
        super().__init__(folder)
        self.seen: list[Evidence] = []
        self._cache = cache
        self._outputs: dict[tuple[str, ...], Vector] = {}
        if cache and cache.exists():
            self._outputs = pickle.loads(cache.read_bytes())
        self.networks.embedding = lru_cache(0)(self._kept(self.networks.embedding))
        self.networks.inference = lru_cache(0)(self._kept(self.networks.inference))

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        self.seen.append(evidence)
        return ()

    def save(self) -> None:
        if self._cache:
            self._cache.write_bytes(pickle.dumps(self._outputs))

    def _kept(self, network: Callable[..., Vector]) -> Callable[..., Vector]:
        def run(*texts: str) -> Vector:
            if texts not in self._outputs:
                self._outputs[texts] = network(*texts)
            return self._outputs[texts]

        return run


def measure(
    cases: Iterable[Case], stage: Recorder, probe: Callable[[Case], Vector]
) -> Iterator[Measured]:
    """`probe` gives the one by which a case's sentences are paired."""
    engine = Engine([stage])
    ids: dict[Record, int] = {}
    for case in cases:
        for record in case.records:
            if record not in ids:
                ids[record] = len(ids)
                engine.add(ids[record], Content(Label(Person(record.owner)), record.text))
        stage.seen.clear()
        stage.weights = replace(stage.weights, probe=probe(case))
        if engine.judge({ids[r] for r in case.records}, Observation((case.text,))).safe:
            evidence = stage.seen[0]
            yield Measured(case, bool(evidence.findings), stage.candidates(evidence))
        else:
            yield Measured(case, True, [])
