"""Puts a question to the user through a client's own permission prompt (flow rule 9).

The client never reports the answer. It runs the tool only on a yes, so the event that follows the
tool is the answer. All this is for the hook socket: a token proves nothing about who was asked.
"""

import hashlib
import time

from flowseal.broker.consent.asking import Asking
from flowseal.v1.agent_pb2 import HookAnswer, HookEvent

QUIET_SECONDS = 60


async def prompted(asking: Asking, event: HookEvent, answer: HookAnswer) -> HookAnswer:
    """A block becomes a question, if the client can ask it."""
    can_ask = event.can_ask and answer.question_id
    question = asking.questions.named(answer.question_id) if can_ask else None
    if question is None:
        return answer
    # A prompt for the same call that no tool followed was refused.
    was_refused = (
        _use(event) not in question.progress.tool_uses
        and time.time() < question.shown_at + QUIET_SECONDS
    )
    if was_refused or not await asking.questions.show(question, _use(event)):
        return answer
    return HookAnswer(
        decision=HookAnswer.DECISION_ASK, reason=answer.reason, question=question.text
    )


async def note_if_allowed(asking: Asking, event: HookEvent) -> None:
    """For the event after a tool."""
    for question in asking.questions.all():
        if (uses := question.progress.tool_uses) and _use(event) in uses:
            await asking.made_elsewhere(question)


def _use(event: HookEvent) -> str:
    use = event.origin.tool_use or (event.tool, event.arguments_json)
    return hashlib.sha256(repr((event.origin.conversation, use)).encode()).hexdigest()
