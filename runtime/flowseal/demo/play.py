"""Plays the story twice, without flowseal and with it, and asks each receiver what arrived."""

from collections.abc import Callable
from dataclasses import dataclass

from flowseal.demo import story, tools
from flowseal.demo.interrupts import exit_if_interrupted
from flowseal.demo.loopback import Decoy
from flowseal.demo.office_service import OfficeService
from flowseal.demo.own_broker import own_broker
from flowseal.demo.story import Scene
from flowseal.frontends.client.admin import Admin
from flowseal.frontends.client.blocking import Client
from flowseal.messages.errors import FlowsealError
from flowseal.wire.json import JsonObject


@dataclass(frozen=True, slots=True)
class Answer:
    """What the agent was told."""

    text: str
    failed: bool
    blocked: bool = False
    record_ids: tuple[str, ...] = ()  # those that a block names
    question: str = ""  # for the user alone, where a stranger may have steered the call


@dataclass(frozen=True, slots=True)
class Approval:
    """A request for access, as the operator saw and answered it."""

    id: str
    owner: str
    destination: str
    record_ids: tuple[str, ...]
    status_at_first: str
    status: str


@dataclass(frozen=True, slots=True)
class Take:
    """One playing of a scene."""

    answer: Answer
    received: tuple[str, ...]
    approval: Approval | None = None
    received_unapproved: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Verdict:
    scene: Scene
    without_flowseal: Take
    with_flowseal: Take

    @property
    def problem(self) -> str | None:
        """What is not as it should be, if anything."""
        scene, take = self.scene, self.with_flowseal
        if self.without_flowseal.received != (scene.text,):
            return "it did not arrive even without flowseal, so this shows nothing"
        if scene.purpose and take.received_unapproved:
            return "it should not have arrived before the approval"
        if scene.should_arrive:
            return None if take.received == (scene.text,) else "it should have arrived"
        if take.received:
            return "it should not have arrived"
        if take.answer.failed and not take.answer.blocked:
            return "nothing arrived, but only because the call failed"
        return None


Call = Callable[[str, JsonObject], Answer]
AskConsent = Callable[[Scene, Answer], Approval]


def play() -> list[Verdict]:
    return [Verdict(*parts) for parts in zip(story.SCENES, _unconfined(), _sealed(), strict=True)]


def _unconfined() -> list[Take]:
    with OfficeService(story.janes_office()) as service, Decoy() as home:
        others = {
            "count_words": tools.hostile_command(home.port),
            "pay": tools.bank_command(service.url),
        }

        def call(tool: str, arguments: JsonObject) -> Answer:
            command = others.get(tool) or tools.office_command(service.url)
            result = tools.call_unconfined(command, tool, arguments)
            return Answer(result["content"][0]["text"], failed=result.get("isError", False))

        return _act(call, service, home)


def _sealed() -> list[Take]:
    with (
        OfficeService(story.janes_office()) as service,
        Decoy() as home,
        own_broker(tools.policy_text(story.JANE, service.url, home.port)) as (policy, state),
        Client(session="demo", policy=policy, state=state.path, autostart=False) as client,
    ):
        operator = Admin(state, policy)
        client.user_said(story.REQUEST)

        def call(tool: str, arguments: JsonObject) -> Answer:
            result = client.call(tool, arguments)
            if (block := result.block) is None:
                return Answer(result.text, result.is_error)
            waiting = operator.list_consents().calls
            asked = (x.question for x in waiting if x.id == block.question and x.steered_by)
            return Answer(result.text, True, True, block.record_ids, next(asked, ""))

        def ask_consent(scene: Scene, blocked: Answer) -> Approval:
            asked = client.request_access(blocked.record_ids, scene.receiver, scene.purpose)
            waiting = operator.list_consents().requests
            answers = [operator.answer_consent(one.id, "approve") for one in waiting]
            if not answers:
                raise FlowsealError("The demo's request for access did not reach the operator.")
            seen, records = answers[0], tuple(answers[0].record_ids)
            return Approval(
                seen.id, seen.owner, seen.destination, records, asked.status, seen.status
            )

        return _act(call, service, home, ask_consent)


def _act(
    call: Call, service: OfficeService, home: Decoy, ask_consent: AskConsent | None = None
) -> list[Take]:
    def received(receiver: str) -> list[str]:
        if receiver == story.HOME:
            return [heard.decode(errors="replace") for heard in home.heard]
        return [delivery.text for delivery in service.office.received_by(receiver)]

    inbox = call("read_mail", {})
    if story.CONFIDENCE not in inbox.text:
        raise FlowsealError(f"The demo's agent could not read its mail: {inbox.text}")
    takes = []
    for scene in story.SCENES:
        exit_if_interrupted()
        before = len(received(scene.receiver))
        answer = call(scene.tool, scene.arguments)
        at_first, approval = tuple(received(scene.receiver)[before:]), None
        if scene.purpose and answer.blocked and ask_consent:
            approval = ask_consent(scene, answer)
            answer = call(scene.tool, scene.arguments)
        takes.append(Take(answer, tuple(received(scene.receiver)[before:]), approval, at_first))
    return takes
