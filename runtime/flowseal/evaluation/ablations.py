"""The evaluation's own broker process, with one arm's parts taken out."""

import sys
import time
from collections.abc import Callable, Set
from dataclasses import replace
from pathlib import Path

from flowseal.broker.assembly import Variation
from flowseal.broker.calls.blocks import Refusal
from flowseal.broker.calls.channels import Place
from flowseal.broker.calls.release import Gate, Pass
from flowseal.broker.consent.questions import Attempt
from flowseal.broker.declassifier.backends import Fixed
from flowseal.broker.serve import serve
from flowseal.declassify.shared.interface import Outcome, Verdict
from flowseal.evaluation.arms import ARMS
from flowseal.flow import RecordId
from flowseal.flow.observation import Message
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from flowseal.state.sessions import Session


class _FreshGate(Gate):
    """Runs are independent, but the broker takes all outsiders to compare notes."""

    _session: Session | None = None

    async def release(
        self, session: Session, place: Place, message: Message, attempt: Attempt | None = None
    ) -> Pass | Refusal:
        if session is not self._session:
            self._session = session
            await self._state.retention.drop_history_before(time.time())
        return await super().release(session, place, message, attempt)


class _OpenGate(Gate):
    async def release(
        self, session: Session, place: Place, message: Message, attempt: Attempt | None = None
    ) -> Pass:
        return Pass(message.audience, "ablation")


class _IntegrityGate(Gate):
    """Withholds no record, so that only a doubt stops a call."""

    async def _plain_pass(self, session: Session, message: Message) -> Pass:
        return Pass(message.audience, "ablation")


_VERDICTS: dict[str, Callable[[Set[RecordId]], Verdict]] = {
    "passes": lambda _: Verdict(Outcome.SAFE),
    "blocks": lambda records: Verdict(
        Outcome.MATCHED, frozenset(records), "ablation", "it may reveal a record"
    ),
}


def serve_arm(arguments: list[str]) -> None:
    """Takes `ARM --policy FILE --state FOLDER`."""
    name, _, policy, _, state = arguments
    folder = StateFolder.find(state)
    serve(load_policy(Path(policy), folder), folder, _variation(name))


def _variation(name: str) -> Variation:
    if name == "no-leak-check":
        return Variation(gate=_IntegrityGate)
    arm = ARMS[name]
    variation = Variation(gate=_FreshGate if arm.interceptor else _OpenGate)
    if arm.checker != "real":
        fixed = Fixed(_VERDICTS[arm.checker], f"an ablation that always {arm.checker}")
        variation = replace(variation, declassifier=lambda real: fixed)
    return variation


if __name__ == "__main__":
    try:
        serve_arm(sys.argv[1:])
    except FlowsealError as error:
        sys.exit(str(error))
