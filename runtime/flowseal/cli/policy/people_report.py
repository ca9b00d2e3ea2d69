"""Says what each person who signs in has of their own, and what they all share."""

from collections.abc import Iterator

from flowseal.flow.parties import in_full
from flowseal.flow.separation import STAND_IN, USER
from flowseal.policy.model import Policy, Server
from flowseal.wire.json import JsonObject


def as_json(policy: Policy) -> JsonObject | None:
    if (theirs := policy.for_people) is None:
        return None
    return {
        "allowed": sorted(map(in_full, policy.people.allowed)),
        "issuer": policy.people.issuer,
        "servers": [{"name": name, **_parts(one)} for name, one in theirs.servers.items()],
        "not_offered": [server.name for server in theirs.left_out],
    }


def in_words(policy: Policy) -> Iterator[str]:
    if (theirs := policy.for_people) is None:
        return
    allowed = ", ".join(sorted(map(in_full, policy.people.allowed)))
    through = f", or through {policy.people.issuer}" if policy.people.issuer else ""
    yield ""
    yield f"People ({allowed}) may sign in with a token{through}."
    yield '  Each is the "you" of their own sessions, and an outsider to the others.'
    for name, server in theirs.servers.items():
        own, shared = map(", ".join, _parts(server).values())
        parts = own and f"each has of their own {own}", shared and f"all share {shared}"
        yield f"  {name}: {'; '.join(filter(None, parts)) or 'has no paths, accounts or secrets'}."
        if (yours := policy.servers.get(name, server).oauth) and yours.login:
            yield f"  {name}: your login is not theirs, so they reach it with none."
    for server in theirs.left_out:
        yield f"  {server.name}: not offered to them, since only you can log in there."
    for server in policy.left_out:
        yield f"  {server.name}: for them alone, since it needs {USER} and `user` is empty."


def _parts(server: Server) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {"own": [], "shared": []}

    def note(is_own: bool, what: str) -> None:
        parts["own" if is_own else "shared"].append(what.replace(STAND_IN, USER))

    for path in server.read + server.write:
        note(STAND_IN in path, path if path in server.write else f"{path} (read-only)")
    if server.reach.home:
        note(True, "its home (~)")
    for custodian in server.custodians:
        note(not server.reach.sharers, f"an account at {custodian}")
    for secret in server.secrets:
        note(secret.is_personal, f"the secret {secret.name}")
    return parts
