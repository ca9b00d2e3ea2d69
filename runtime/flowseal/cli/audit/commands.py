"""`flowseal audit` and `flowseal why`."""

import asyncio
import json as jsonlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, get_args

import typer

from flowseal.cli.audit.explaining import described, explanation, what_matched
from flowseal.cli.audit.reading import Filter, as_json, moment, when
from flowseal.cli.audit.report import page
from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.cli.stored import read_state
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder
from flowseal.state.log import Event, Head, Log, Logged, Verified
from flowseal.state.matches import Match
from flowseal.state.records import read_id, show_id
from flowseal.state.tables import State
from flowseal.wire.json import JsonObject

_POLL_SECONDS = 0.25
_RECORDS_SHOWN = 20

Since = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2h, 7d or 2026-01-31.")]

app = typer.Typer(invoke_without_command=True, no_args_is_help=False)


class _Given(NamedTuple):
    """The options that stood before a subcommand."""

    wanted: Filter
    json: bool
    person: str | None


@app.callback()
def audit(
    context: typer.Context,
    event: Annotated[list[str] | None, typer.Option(help="Such as block. Repeatable.")] = None,
    session: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    server: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    party: Annotated[str | None, typer.Option(help="An owner or a hearer.")] = None,
    since: Since = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Print one JSON object a line.")] = False,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Show the log of decisions, denials and consent, verify it, or draw it."""
    events = tuple(name.strip().lower() for name in event or ())
    if unknown := set(events) - set(get_args(Event)):
        raise UsageError(f"{min(unknown)} is no event. Use one of: {', '.join(get_args(Event))}.")
    wanted = Filter(events, session, server, party, moment(since) if since else 0)
    if command := context.invoked_subcommand:
        if follow or jsonl or (command == "verify" and wanted != Filter()):
            raise UsageError(
                "--follow and --jsonl go with `audit` alone, and verify has no filter."
            )
        if state is not None:
            os.environ["FLOWSEAL_STATE"] = str(state)
        if policy is not None:
            os.environ["FLOWSEAL_POLICY"] = str(policy)
        context.obj = _Given(wanted, json, person)
        return
    if json and follow:
        raise UsageError("--json prints one whole object. To follow, use --jsonl.")

    async def show(log: Log) -> None:
        if json:
            say_json({"entries": [as_json(logged) async for logged in wanted.entries(log)]})
            return
        last = 0
        while True:
            async for logged in log.after(last):
                last = logged.number
                if wanted.admits(logged):
                    line = f"{when(logged.at)} {logged.id} {logged.entry}"
                    print(jsonlib.dumps(as_json(logged)) if jsonl else line, flush=follow)
            if not follow:
                return
            await asyncio.sleep(_POLL_SECONDS)

    read_state(StateFolder.find(state), lambda stored: show(stored.log), person, policy)


@app.command()
def verify(
    context: typer.Context,
    head: Annotated[
        str | None, typer.Option(metavar="dN:HASH", help="What an earlier run printed.")
    ] = None,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Check the hash chain of each person's log. Exits 1 if an entry was changed or removed."""
    noted = Head.read(head or "")
    if head is not None and noted is None:
        raise UsageError("--head takes what `audit verify` printed: d17:, say, and 64 hex digits.")
    folder, person = StateFolder.find(state), context.obj.person if person is None else person

    async def check(stored: State) -> tuple[Verified, dict[str, Verified]]:
        names = await stored.people.names() if person is None else []
        others = {name: await (await stored.of_person(name, folder)).log.verify() for name in names}
        return await stored.log.verify(noted), others

    found, others = read_state(folder, check, person, policy)
    ok = not any(one.fault for one in (found, *others.values()))
    if json or context.obj.json:
        people = [{"person": name, **_chain_as_json(one)} for name, one in others.items()]
        say_json(_chain_as_json(found) | {"ok": ok} | ({"people": people} if people else {}))
    else:
        say(_chain_in_words(found))
        for name, one in others.items():
            say(printable(f"{name}: {_chain_in_words(one)}"))
    raise typer.Exit(0 if ok else 1)


def _chain_as_json(found: Verified) -> JsonObject:
    first = found.first and found.first.id
    facts = {"entries": found.entries, "first": first, "head": str(found.head)}
    return {"ok": found.fault is None, **facts, "fault": found.fault}


def _chain_in_words(found: Verified) -> str:
    if found.fault:
        return f"The log has been changed: {found.fault}."
    start = f", from {first.id} at {when(first.at)}" if (first := found.first) else ""
    return f"{found.entries:,} entries are sound{start}. Keep this elsewhere: {found.head}"


@app.command()
def report(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="[FILE]")] = Path("flowseal-audit.html"),
    since: Since = None,
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Write one HTML page of who learned whose data, and what was blocked."""
    wanted = replace(context.obj.wanted, since=moment(since)) if since else context.obj.wanted
    person = context.obj.person if person is None else person
    html = read_state(StateFolder.find(state), lambda one: page(one.log, wanted), person, policy)
    file.touch(0o600)
    file.write_text(html, encoding="utf-8")
    if json or context.obj.json:
        say_json({"report": str(file)})
    else:
        say(f"Wrote {file}.")


def why(
    id: Annotated[str, typer.Argument(metavar="ID")],
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Explain one decision, such as d17: what matched, and how to allow what it stopped."""
    logged, matches = read_state(
        StateFolder.find(state), lambda one: _decision(one, id), person, policy
    )
    reason, ways = explanation(logged.entry)
    if json:
        found = list(map(_match_as_json, matches))
        say_json(as_json(logged) | {"reason": reason, "matches": found, "to_allow": ways})
        return
    lines = [f"{when(logged.at)} {logged.id} {logged.entry}", "", reason]
    for match in matches[:_RECORDS_SHOWN]:
        lines.append(f"  {show_id(match.record)}, from {described(match.origin, match.source)}")
        if words := what_matched(match.words, match.nearest):
            lines.append(f"    {words}")
    if len(matches) > _RECORDS_SHOWN:
        lines.append(f"  and {len(matches) - _RECORDS_SHOWN} more, which --json lists")
    lines += ["", "To allow it:", *(f"- {way}" for way in ways)] if ways else []
    say("\n".join(map(printable, lines)))


async def _decision(state: State, id: str) -> tuple[Logged, list[Match]]:
    logged = await state.log.find(read_id(id, "d") or 0)
    if logged is None:
        raise UsageError(
            f"The log has no entry {id}. A block gives its id, as does `flowseal audit`."
        )
    named = filter(None, map(read_id, logged.entry.records))
    return logged, await state.matches.of(logged.number, named)


def _match_as_json(match: Match) -> JsonObject:
    """With the names that `consent list` gives them."""
    return {
        "id": show_id(match.record),
        "source": match.origin,
        "source_name": match.source,
        "matched_words": list(match.words),
        "nearest_sentence": match.nearest,
    }
