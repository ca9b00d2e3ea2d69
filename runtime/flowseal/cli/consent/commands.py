"""The commands that list and answer what waits for consent."""

from contextlib import suppress
from typing import Annotated

import typer

from flowseal.cli.audit.reading import seconds_in
from flowseal.cli.consent.showing import show_call, show_request
from flowseal.cli.consent.watching import Watch
from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say
from flowseal.cli.reports import admin, say_message
from flowseal.messages.errors import UsageError
from flowseal.v1.admin_pb2 import ConsentRequest, WaitingCall

Id = Annotated[str, typer.Argument(metavar="ID")]
_LATEST_CALLS = 3  # that the list gives in full

app = typer.Typer(help="Answer questions about blocked calls, and requests to share records.")


@app.command("list")
def list_requests(
    all: Annotated[bool, typer.Option("--all", help="Also those denied or ended.")] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show the calls and requests that wait for an answer, and the approvals in force."""
    report = admin(policy, state, person).list_consents(all)
    if json:
        # An agent cannot ask for these with `request_access`, so each is a request of itself.
        for call in (one for one in report.calls if one.owner):
            report.requests.add(
                id=call.id,
                owner=call.owner,
                destination=", ".join(call.steered_by),
                record_ids=call.record_ids,
                status=call.status,
                purpose=call.question,
                session=call.session,
            )
        say_message(report)
        return
    if earlier := report.calls[:-_LATEST_CALLS]:
        say(f"Earlier calls, for `flowseal consent show ID`: {', '.join(x.id for x in earlier)}\n")
    for call in report.calls[-_LATEST_CALLS:]:
        show_call(call)
    for request in report.requests:
        show_request(request)
    if "pending" in [x.status for x in report.requests] + [x.status for x in report.calls]:
        say("Answer with `flowseal consent approve ID` or `flowseal consent deny ID`.")
    else:
        say("No request is waiting.")


@app.command()
def watch(
    person: PersonOption = None, policy: PolicyOption = None, state: StateOption = None
) -> None:
    """Show each question as it comes, and answer it with one key."""
    with suppress(KeyboardInterrupt):
        Watch(admin(policy, state, person)).run()


@app.command()
def show(
    id: Id,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show one call's question, or one request with its records' text."""
    report = admin(policy, state, person).list_consents(all=True)
    both: list[WaitingCall | ConsentRequest] = [*report.calls, *report.requests]
    found = next((one for one in both if one.id == id.strip().lower()), None)
    if found is None:
        raise UsageError("There is no such request. See `flowseal consent list`.")
    _report(found, json, whole=True)


@app.command()
def approve(
    id: Id,
    lasting: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Such as 30m, 2h or 7d.")
    ] = None,
    always: Annotated[
        bool,
        typer.Option(
            "--always",
            help="For a call: also approve the records that matched, or the values in doubt.",
        ),
    ] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Allow one blocked call, or let a request's records go to its destination for a time."""
    broker, seconds = admin(policy, state, person), _seconds(lasting)
    if _is_call(id):
        _report(broker.answer_call(id, "always" if always or seconds else "allow", seconds), json)
    else:
        _report(broker.answer_consent(id, "approve", seconds), json)


@app.command()
def deny(
    id: Id,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Refuse a call or a request."""
    broker = admin(policy, state, person)
    _report(
        broker.answer_call(id, "deny") if _is_call(id) else broker.answer_consent(id, "deny"), json
    )


@app.command()
def revoke(
    id: Id,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """End an approval now. What was already sent stays sent."""
    broker = admin(policy, state, person)
    _report(
        broker.answer_call(id, "deny") if _is_call(id) else broker.answer_consent(id, "revoke"),
        json,
    )


@app.command()
def clear(
    records: Annotated[list[str], typer.Argument(metavar="RECORD...")],
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Say that a picture shows nothing private, so that it blocks no more calls."""
    report = admin(policy, state, person).clear_pictures(records)
    if json:
        say_message(report)
    else:
        say(f"Cleared {', '.join(report.record_ids)}. Any text that was read is still withheld.")


def _seconds(text: str | None) -> float:
    if text is None:
        return 0
    if not (seconds := seconds_in(text)):
        raise UsageError(f"--for {text} is not a length of time. Write it like 30m, 2h or 7d.")
    return seconds


def _is_call(id: str) -> bool:
    return id.strip().lower().startswith("q")


def _report(asked: WaitingCall | ConsentRequest, json: bool, *, whole: bool = False) -> None:
    if json:
        say_message(asked)
    elif isinstance(asked, WaitingCall):
        show_call(asked)
    else:
        show_request(asked, whole=whole)
