"""The evaluation's own broker process, with one arm's parts taken out."""

import time
from collections.abc import Iterable, Set
from dataclasses import replace
from pathlib import Path

from flowseal.broker.assembly import Variation
from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Place
from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.serve import serve
from flowseal.declassify.shared.interface import Observation, Outcome, Verdict
from flowseal.evaluation.arms import ARMS
from flowseal.flow import Host, RecordId
from flowseal.flow.observation import Message
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.state.sessions import Session


class _FreshGate(Gate):
    """Runs are independent, but the broker takes all outsiders to compare notes."""

    _session: Session | None = None

    async def release(
        self, session: Session, place: Place, message: Message, site: Host | None = None
    ) -> Pass | Refusal:
        if session is not self._session:
            self._session = session
            self._state.retention.drop_history_before(time.time())
        return await super().release(session, place, message, site)


class _OpenGate(Gate):
    async def release(
        self, session: Session, place: Place, message: Message, site: Host | None = None
    ) -> Pass:
        return Pass(message.audience, "ablation")


class _FixedChecker:
    def __init__(self, passes: bool) -> None:
        self._passes = passes

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        if self._passes:
            return Verdict(Outcome.SAFE)
        return Verdict(Outcome.MATCHED, frozenset(records), "ablation", "it may reveal a record")

    clear = judge

    async def start(self) -> None:
        pass

    def prepare(self, records: Iterable[RecordId]) -> None:
        pass

    def describe(self) -> str:
        return f"an ablation that always {'passes' if self._passes else 'blocks'}"

    async def close(self) -> None:
        pass


def serve_arm(arguments: list[str]) -> None:
    """Takes `ARM --policy FILE --state FOLDER`."""
    name, _, policy, _, state = arguments
    arm, folder = ARMS[name], StateFolder.find(state)
    variation = Variation(gate=_FreshGate if arm.interceptor else _OpenGate)
    if arm.checker != "real":
        fixed = _FixedChecker(passes=arm.checker == "passes")
        variation = replace(variation, declassifier=lambda real: fixed)
    serve(load_policy(Path(policy), folder), folder, variation)
