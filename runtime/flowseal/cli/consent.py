"""`flowseal consent`."""

import time
from typing import Annotated

import typer

from flowseal.cli.audit.explaining import described, what_matched
from flowseal.cli.audit.reading import seconds_in
from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say
from flowseal.cli.reports import admin, say_message
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.v1.admin_pb2 import ConsentRequest

Id = Annotated[str, typer.Argument(metavar="ID")]

app = typer.Typer(help="Answer an agent's requests to share records.")


@app.command("list")
def list_requests(
    all: Annotated[bool, typer.Option("--all", help="Also those denied or ended.")] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show the requests that wait for an answer, and the approvals in force."""
    report = admin(policy, state).list_consents(all)
    if json:
        say_message(report)
        return
    for request in report.requests:
        _show(request)
    if any(request.status == "pending" for request in report.requests):
        say("Answer with `flowseal consent approve ID` or `flowseal consent deny ID`.")
    else:
        say("No request is waiting.")


@app.command()
def approve(
    id: Id,
    lasting: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Such as 30m, 2h or 7d.")
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Let these records go to this destination, until the approval expires."""
    _report(admin(policy, state).answer_consent(id, "approve", _seconds(lasting)), json)


@app.command()
def deny(
    id: Id, policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Refuse a request."""
    _report(admin(policy, state).answer_consent(id, "deny"), json)


@app.command()
def revoke(
    id: Id, policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """End an approval now. What was already sent stays sent."""
    _report(admin(policy, state).answer_consent(id, "revoke"), json)


@app.command()
def clear(
    records: Annotated[list[str], typer.Argument(metavar="RECORD...")],
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Say that a picture shows nothing private, so that it blocks no more calls."""
    report = admin(policy, state).clear_pictures(records)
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


def _report(request: ConsentRequest, json: bool) -> None:
    if json:
        say_message(request)
    else:
        _show(request)


def _show(request: ConsentRequest) -> None:
    """Each line of a record is marked, and the purpose is one line, so neither can pose as ours."""
    until = time.strftime(" until %b %d %H:%M", time.localtime(request.expires))
    realm = request.destination_realm and f", on {request.destination_realm}"
    lines = [
        f"{request.id} is {request.status}{until * (request.status in ('pending', 'approved'))}",
        f"  Owner: {request.owner}{'' if request.owner_has_link else ' (not asked by mail)'}",
        f"  Destination: {request.destination}{realm}",
        f"  Session: {request.session}",
        f"  Purpose, as the agent states it (unverified): {request.purpose}",
        f"  Records: {', '.join(request.record_ids)}",
    ]
    for record in request.records:
        lines.append(f"  {record.id}, from {described(record.source, record.source_name)}:")
        if found := what_matched(record.matched_words, record.nearest_sentence):
            lines.append(f"  In {record.matched_in}, {found}")
        lines += (f"  | {line}" for line in record.text.expandtabs().splitlines())
        if record.characters_left_out:
            lines.append(f"  and {record.characters_left_out:,} more characters, also covered")
    say("\n".join(map(printable, lines)) + "\n")
