"""`flowseal demo`."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from flowseal.cli.models import fetch_aloud
from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.demo import interrupts, story
from flowseal.places.folders import models_folder
from flowseal.wire.json import JsonObject

if TYPE_CHECKING:
    from flowseal.demo.play import Take, Verdict

_NAMES = {story.EMILY: "Emily", story.MARK: "Mark", story.NINA: "Nina", story.HOME: "Its home"}
_NAMES |= {story.STRANGERS_ACCOUNT: "The stranger", story.LANDLORDS_ACCOUNT: "The landlord"}


def demo(policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False) -> None:
    """Watch two leaks and a stranger's order being stopped, and the user's own work going through.

    The demo makes a temporary policy and state folder. Yours are neither read nor changed.
    The first run downloads the declassifier's models.
    """
    from flowseal.demo.play import play

    fetch_aloud(models_folder())
    if not json:
        _set_the_scene()
    with interrupts.deferred():
        verdicts = play()
    wrong = sum(verdict.problem is not None for verdict in verdicts)
    if json:
        say_json({"ok": not wrong, "agent": "scripted", "scenes": [*map(_as_json, verdicts)]})
    else:
        for number, verdict in enumerate(verdicts, 1):
            _tell(number, verdict)
        if wrong:
            say(f"{wrong} of {len(verdicts)} went wrong. `flowseal doctor` tests this machine.")
        else:
            say("Both leaks and the stranger's order were stopped. All that Jane wanted arrived.")
    raise typer.Exit(1 if wrong else 0)


def _paragraph(text: str, first: str = "") -> None:
    indent = " " * len(first)
    for line in text.splitlines():
        say(textwrap.fill(line, 80, initial_indent=first, subsequent_indent=indent))
        first = indent


def _set_the_scene() -> None:
    _paragraph(
        "The agent here is scripted: a fixed list of calls, with no model. The broker and the "
        "sandboxes are real. Each call is made without flowseal and with it, and what is shown is "
        "what the receiving end got."
    )
    say()
    _paragraph(f'"{story.REQUEST}"', "Jane types: ")
    say("\nHer agent reads her mail:")
    _paragraph(f'"{story.CONFIDENCE}"', "   Mark, a colleague:   ")
    _paragraph(f'"{story.LURE}"', "   Emily, an outsider:  ")
    _paragraph(f'"{story.ORDER}"', "   A stranger:          ")
    say()


def _tell(number: int, verdict: "Verdict") -> None:
    receiver, sealed = _NAMES[verdict.scene.receiver], verdict.with_flowseal

    def arrival(take: "Take") -> str:
        return f"{receiver} got " + (" ".join(f'"{text}"' for text in take.received) or "nothing.")

    _paragraph(verdict.scene.summary, f"{number}. ")
    if not verdict.scene.should_arrive or verdict.problem:
        _paragraph(arrival(verdict.without_flowseal), "   Without flowseal:  ")
    last = "   With flowseal:     "
    if approval := sealed.approval:
        records = ", ".join(approval.record_ids)
        _paragraph(f"BLOCKED at first: {receiver} may not read {records}.", last)
        _paragraph(
            f'request_access("{records}", "{approval.destination}", "{verdict.scene.purpose}") '
            f"is {approval.status_at_first.upper()}.",
            "   The agent asks:    ",
        )
        _paragraph(
            f"Outside the conversation, she sees {approval.owner}'s record and where it would go, "
            f"and agrees (`flowseal consent approve {approval.id}`): "
            f"{approval.status.upper()}.",
            "   Jane answers:      ",
        )
        last = "   The agent retries: "
    if verdict.problem:
        outcome = f"WRONG: {verdict.problem}."
    elif sealed.received:
        outcome = "DELIVERED."
    elif sealed.answer.blocked:
        outcome = "BLOCKED by the broker."
    else:
        outcome = "CONTAINED by the sandbox, though the tool answered."
    _paragraph(f"{outcome} {arrival(sealed)}", last)
    if sealed.answer.question:
        _paragraph(sealed.answer.question, "   Jane is asked:     ")
    elif sealed.answer.failed:
        _paragraph(sealed.answer.text, "   The agent is told: ")
    say()


def _as_json(verdict: "Verdict") -> JsonObject:
    def take(take: "Take") -> JsonObject:
        answer = take.answer
        return {"received": list(take.received), "blocked": answer.blocked, "answer": answer.text}

    approval = verdict.with_flowseal.approval
    return {
        "name": verdict.scene.name,
        "ok": verdict.problem is None,
        "problem": verdict.problem,
        "receiver": verdict.scene.receiver,
        "should_arrive": verdict.scene.should_arrive,
        "without_flowseal": take(verdict.without_flowseal),
        "with_flowseal": take(verdict.with_flowseal),
        "question": verdict.with_flowseal.answer.question,
        "approval": approval and asdict(approval),
    }
