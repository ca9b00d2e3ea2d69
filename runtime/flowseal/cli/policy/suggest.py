"""Proposes policy lines from what a server was refused and from its tools' definitions.

Both come from the tool, so nothing here is applied: it is for a person to read. Each proposal is
kept only if the policy still loads with it, so none opens a way round the broker.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from flowseal.policy.load import PolicyError, load_policy
from flowseal.policy.model import Policy, Server
from flowseal.policy.reading.profiles import profiles
from flowseal.wire.json import JsonObject

MAX_PROPOSALS = 200

# How a denial ends when one policy line would have allowed it.
FIX = re.compile(r'To reach it, add "([^"]{1,300})" to the ([^"]*)$')
_RECIPIENTS = ("to", "cc", "bcc", "recipient", "recipients", "share_with", "shared_with")
_READING = re.compile(r"(?:^|[_\W])(?:get|list|read|search|find|query|fetch)(?:$|[_\W])", re.I)
_WRITING = re.compile("send|post|reply|forward|share|create|update|edit|delete|write|add", re.I)


@dataclass(frozen=True, slots=True)
class Proposal:
    """`keys` lead from the server's table. A list's items are added to those already there."""

    keys: tuple[str, ...]
    value: list[str] | JsonObject
    why: str
    along_with: "Proposal | None" = None


@dataclass(slots=True)
class Suggestion:
    text: str
    reasons: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def suggest(
    policy: Policy,
    text: str,
    server: Server,
    tools: Mapping[str, JsonObject],
    denials: Iterable[tuple[str, str]],
) -> Suggestion:
    """`denials` pairs the call that was in flight with the denial's text."""
    suggestion, unanswered = Suggestion(text), list[str]()
    proposals = [*_rules(server, tools), *_openings(server, tools, denials, unanswered.append)]
    for proposal in proposals[:MAX_PROPOSALS]:
        changed = applied(suggestion.text, server.name, proposal)
        if changed == suggestion.text:
            continue
        if (fault := fault_in(policy.path, changed)) is None:
            suggestion.text = changed
            suggestion.reasons.append(proposal.why)
        else:
            suggestion.left_out.append(f"{proposal.why}, but then {fault}")
    suggestion.left_out = list(dict.fromkeys([*suggestion.left_out, *unanswered]))
    return suggestion


def _rules(server: Server, tools: Mapping[str, JsonObject]) -> Iterator[Proposal]:
    for name, tool in tools.items():
        if name in server.tools or not server.reach.can_deliver:
            continue
        given = tool["inputSchema"].get("properties", {})
        if named := [f"args.{key}" for key in given if key.lower() in _RECIPIENTS]:
            rule = {"kind": "write", "to": f"[{', '.join(named)}]"}
            why = (
                "check that no other argument, such as a message to forward, changes what it sends"
            )
        elif _READING.search(name) and not _WRITING.search(name):
            rule = {"kind": "read"}
            why = "only its name says that it reads; add `records` and `owner` if you can"
        else:
            rule = {"kind": "write"}
            why = "it counts as sending to anyone until you add `to`"
        yield Proposal(("tools", name), rule, f"{name} had no rule: {why}")


def _openings(
    server: Server,
    tools: Mapping[str, JsonObject],
    denials: Iterable[tuple[str, str]],
    unanswered: Callable[[str], None],
) -> Iterator[Proposal]:
    for call, denial in denials:
        if (fix := FIX.search(denial)) is None:
            unanswered(denial)
            continue
        wanted, where = fix.groups()
        why = f"{call or 'its start'} was refused {wanted}"
        if "`requests`" not in where:
            private = Proposal(("allow_private",), [wanted], why) if "private`" in where else None
            listed = wanted in map(str, server.routes.allowed)
            if private is not None and listed:
                yield private
            elif not listed:
                yield Proposal(
                    ("network",), [wanted], f"{why}, which will hear every call", private
                )
            continue
        method, _, path = wanted.partition(" ")
        # A segment with a digit in it, other than a version, is an id, and the next will differ.
        rule = f"{method} {re.sub(r'(?<=/)(?!v[0-9]+(?:/|$))[^/]*[0-9][^/]*', '*', path)}"
        if method in ("GET", "HEAD") or not call:
            yield Proposal(("requests",), [rule], why)
        elif call in tools:
            yield Proposal(("tools", call, "requests"), [rule], why)
        else:
            unanswered(denial)


def applied(text: str, server: str, proposal: Proposal) -> str:
    document = tomlkit.parse(text)
    table: Any = document["servers"][server]
    # A comment at the end of a table is about the next one, so it stays last.
    ending = _take_ending(table)
    # A key in the policy replaces the profile's, so what the profile gave has to be repeated.
    inherited: Any = profiles().get(str(table.get("profile", "")).strip().lower(), {})
    *parents, key = proposal.keys
    for depth, parent in enumerate(parents):
        inherited = inherited.get(parent, {})
        if parent not in table:
            table[parent] = _table(table, inherited if depth else {})
        table = table[parent]
    if isinstance(proposal.value, dict):
        table[key] = _table(table, proposal.value)
    elif table.get(key) is not True:
        if not isinstance(table.get(key), list):
            table[key] = list(inherited.get(key, []))
        table[key].extend(item for item in proposal.value if item not in table[key])
    if ending:
        _last_body(document["servers"][server]).extend(ending)
    changed = tomlkit.dumps(document)
    return applied(changed, server, proposal.along_with) if proposal.along_with else changed


def _last_body(table: Any) -> list[Any]:
    """The items of whichever table under this one comes last in the file."""
    body: list[Any] = table.value.body if isinstance(table, Table) else []
    return _last_body(body[-1][1]) if body and isinstance(body[-1][1], Table) else body


def _take_ending(table: Any) -> list[Any]:
    body, ending = _last_body(table), list[Any]()
    while body and isinstance(body[-1][1], Comment | Whitespace):
        ending.insert(0, body.pop())
    return ending


def _table(parent: Any, content: JsonObject) -> Any:
    inline = isinstance(parent, InlineTable)
    table = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=not content)
    table.update(content)
    return table


def fault_in(path: Path, text: str) -> str | None:
    try:
        load_policy(path, text=text)
    except PolicyError as error:
        return error.problems[0].message
    return None
