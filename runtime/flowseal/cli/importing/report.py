"""Says what each imported server may touch, and what is left to decide."""

from collections.abc import Iterator
from dataclasses import replace

from flowseal.cli.policy import report
from flowseal.cli.trial import report as trial_report
from flowseal.policy.model import Policy, Server
from flowseal.policy.reading.schema import CALL_SECONDS
from flowseal.setup.importing.importer import Imported, Outcome
from flowseal.wire.json import JsonObject


def as_json(imported: Imported) -> JsonObject:
    reach = {one["name"]: one for one in report.as_json(imported.policy)["servers"]}
    return {
        "policy": str(imported.policy.path),
        "changed": imported.changed,
        "entries": [
            {
                "name": outcome.entry.name,
                "status": outcome.status,
                "reason": outcome.reason or None,
                "server": reach.get(outcome.server),
                "to_decide": _to_decide(outcome),
            }
            for outcome in imported.outcomes
        ],
        "trials": trial_report.as_json(imported.trials),
    }


def in_words(imported: Imported) -> Iterator[str]:
    policy = imported.policy
    for outcome in imported.outcomes:
        name, section = outcome.entry.name, outcome.entry.section
        title = f"{name} (of {section[1]})" if section[0] == "projects" else name
        if not outcome.taken or outcome.server is None:
            first, *more = outcome.reason.split("\n")
            yield from (f"{title}: not imported, since {first}", *more, "")
            continue
        done = "imported" if outcome.status == "imported" else "already in the policy"
        yield f"{title}: {done}{'' if outcome.server == name else f' as {outcome.server}'}"
        yield from (f"  {line}" for line in _reach(policy, policy.servers[outcome.server]))
        yield from (f"  To decide: {note}" for note in _to_decide(outcome))
        yield ""
    if imported.trials:
        yield from (*trial_report.in_words(imported.trials), "")
    yield f"{'Wrote' if imported.changed else 'Nothing changed in'} {policy.path}."
    if not policy.trust.user:
        yield "To decide: put your own addresses in `user`, so that what goes to you is allowed."


def _reach(policy: Policy, server: Server) -> Iterator[str]:
    if server.package:
        yield f"Runs {server.package}, from a read-only copy."
    if server.call_seconds == CALL_SECONDS:
        yield f"A call may take {CALL_SECONDS:g} s (limits.call_seconds)."
    yield from (f"Sees {real} at {place}." for place, real in (server.mounts or {}).items())
    if server.program:
        more = f" and {len(server.program) - 3} more" if len(server.program) > 3 else ""
        yield f"Reads {', '.join(server.program[:3])}{more} as code, which gets no label."
    # `policy check` gives the rule for each tool; here they would bury the rest.
    brief = replace(policy, servers={server.name: replace(server, tools={}, requests=())})
    for line in report.in_words(brief):
        if line.startswith("  ") and not (server.tools and line.startswith("  Its results")):
            yield line.strip()


def _to_decide(outcome: Outcome) -> list[str]:
    notes = list(dict.fromkeys(outcome.notes))
    if outcome.taken and outcome.server:
        if outcome.status == "imported" and outcome.entry.section[0] == "projects":
            notes.append("It was one project's. The gateway offers it to every client and project.")
        for variable, spelling in outcome.passed_on.items():
            how = "--rewrite has the client ask" if "${input:" in spelling else "set it there"
            notes.append(f"The broker needs ${variable} where it is started: {how}.")
    return notes
