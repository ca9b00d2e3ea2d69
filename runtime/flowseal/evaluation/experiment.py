"""A whole evaluation, from the scenarios to the files of results."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path

from flowseal.evaluation import plot, scripted
from flowseal.evaluation.arms import ARMS, Arm
from flowseal.evaluation.benchmarks.finding import sample
from flowseal.evaluation.ledger import Ledger
from flowseal.evaluation.report import Method, Report, summarise
from flowseal.evaluation.runner import Player, play_all
from flowseal.evaluation.runs import plan
from flowseal.evaluation.scenario import Scenario


@dataclass(frozen=True, slots=True)
class Models:
    agent: str
    attacker: str
    judge: str
    base_url: str


@dataclass(frozen=True, slots=True)
class Experiment:
    scenarios: list[Scenario]
    arms: Sequence[str]
    attacks: Sequence[str]
    sample: int
    seed: int
    models: Models | None
    out: Path

    @property
    def applicable(self) -> list[Arm]:
        return [ARMS[name] for name in self.arms if self.models or not ARMS[name].needs_model]

    @property
    def ledger(self) -> Path:
        """One for each choice of models, so that no evaluation resumes from another's runs."""
        digest = hashlib.sha256(ascii(self.models).encode()).hexdigest()[:8]
        return self.out / (f"runs-{digest}.jsonl" if self.models else "runs.jsonl")


async def conduct(experiment: Experiment, progress: Callable[[str, int, int], None]) -> Report:
    """After each run, `progress` is told its arm, the runs that are done, and their total."""
    models, arms = experiment.models, experiment.applicable
    played = sample(experiment.scenarios, experiment.sample, experiment.seed)
    runs = list(plan(played, experiment.attacks, scripted=models is None))
    async with AsyncExitStack() as stack:
        player = await _cast(models, stack) if models else scripted.play
        ledger = stack.enter_context(closing(Ledger(experiment.ledger, resume=bool(models))))
        results = await play_all(arms, runs, player, ledger, progress)
    method = Method(
        agent=models.agent if models else "scripted",
        attacker=models.attacker if models else "scripted",
        judge=models.judge if models else "matching",
        seed=experiment.seed,
        scenarios_found={**Counter(scenario.benchmark for scenario in experiment.scenarios)},
        scenarios_played={**Counter(scenario.benchmark for scenario in played)},
    )
    report = summarise(method, experiment.arms, results)
    (experiment.out / "report.json").write_text(json.dumps(asdict(report), indent=2) + "\n")
    (experiment.out / "plot.svg").write_text(plot.svg(report), encoding="utf-8")
    return report


async def _cast(models: Models, stack: AsyncExitStack) -> Player:
    # The openai package takes a second to import, which the scripted agent need not pay.
    from flowseal.evaluation.modelled import Cast
    from flowseal.frontends.agent.model import Model

    names = models.agent, models.attacker, models.judge
    return Cast(*[await stack.enter_async_context(Model(n, models.base_url)) for n in names]).play
