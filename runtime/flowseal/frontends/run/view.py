"""What a confined agent sees of the disk: its own code, flowseal's, and the paths given."""

import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import flowseal
from flowseal.frontends.run.request import Request
from flowseal.frontends.run.variables import AUTHORITY_FILES
from flowseal.messages.errors import SandboxError, UsageError
from flowseal.places.folders import StateFolder
from flowseal.places.paths import SYSTEM, is_within
from flowseal.places.runtimes import find_runtime
from flowseal.policy.guarded import code_paths, hidden_paths
from flowseal.policy.limits import MIB, Limits
from flowseal.policy.model import Policy
from flowseal.sandbox.spec import Spec

LIMITS = Limits(memory=8192 * MIB, processes=4096, scratch=4096 * MIB)

_PACKAGE = str(Path(flowseal.__file__).parent)


def spec_for(
    request: Request, env: Mapping[str, str], policy: Policy | None, state: StateFolder
) -> Spec:
    outfit = request.outfit
    hidden = (*hidden_paths(policy, state), *outfit.private)
    read = tuple(_given("--read", path, hidden) for path in request.read)
    write = tuple(_given("--write", path, hidden) for path in request.write)
    cwd = os.getcwd()
    try:
        theirs = find_runtime(request.command, env, cwd)
    except SandboxError as error:
        raise UsageError(f"Cannot run the agent: {error}.") from None
    script = os.path.join(sysconfig.get_path("scripts"), "flowseal")
    ours = [find_runtime([one], {}) for one in (script, sys.executable) if os.path.exists(one)]
    authorities = [env[name] for name in AUTHORITY_FILES if os.path.isfile(env.get(name, ""))]
    program = (_PACKAGE, *(p for one in ours for p in one.paths), *map(_absolute, authorities))
    # The user's folders come first, so that a name means inside what it means outside.
    searched = (env.get("PATH") or os.environ.get("PATH", ""), theirs.env["PATH"])
    path = ":".join((*searched, *(one.env["PATH"] for one in ours))).split(":")
    data = tuple(sorted(_data(policy)))
    peoples = [lots.parent for lots in policy.lots] if policy else []
    withheld = [*map(os.path.realpath, hidden), *data]
    code = [p for p in outfit.code if not any(is_within(os.path.realpath(p), w) for w in withheld)]
    shown = (*read, *write, *theirs.paths, *program)
    return Spec(
        name="the agent",
        command=(theirs.executable, *request.command[1:]),
        env={**env, "PATH": ":".join(dict.fromkeys(filter(os.path.isabs, path)))},
        program=tuple(dict.fromkeys((*program, *code))),
        read=read,
        write=write,
        hidden=hidden,
        hidden_unless_listed=(*data, *outfit.settings, *peoples),
        read_only=tuple(sorted(code_paths(policy).union(program, outfit.reserved))),
        cwd=cwd if _leads_to(cwd, shown, (*hidden, *data)) else None,
        limits=LIMITS,
        terminals=True,
        furniture=outfit.furniture,
    )


def with_history(spec: Spec, history: Mapping[str, str], home: Path) -> Spec:
    """The agent is never given the folders in which these are made, so it can plant no link."""
    for name in history.values():
        (home / name).parent.mkdir(exist_ok=True)
        if name.endswith("/"):
            (home / name).mkdir(exist_ok=True)
        else:
            (home / name).touch()
    kept = {inside.rstrip("/"): os.path.realpath(home / name) for inside, name in history.items()}
    return replace(spec, furniture=replace(spec.furniture, kept=kept))


def warnings(spec: Spec, policy: Policy | None) -> Iterator[str]:
    given = [os.path.realpath(path) for path in (*spec.read, *spec.write)]
    for data, server in sorted(_data(policy).items()):
        if inside := next((path for path in given if is_within(path, data)), None):
            yield (
                f"{inside} is data of server {server}. What the agent reads or writes there "
                "bypasses the labels, so the broker cannot keep it from being sent."
            )
        elif any(is_within(data, path) for path in given):
            yield f"{data} stays hidden, since it is data of server {server}. Name it to share it."


def unseen(spec: Spec) -> list[str]:
    """The arguments that name files which the agent cannot see."""
    runtime = find_runtime(spec.command, spec.env, spec.cwd)
    shown = [os.path.realpath(p) for p in (*spec.read, *spec.write, *spec.program, *runtime.paths)]
    known = (*shown, *SYSTEM, *spec.hidden, "/dev", "/proc", "/sys")
    return [
        word
        for word in spec.command[1:]
        if os.path.isfile(word) and not any(is_within(os.path.realpath(word), p) for p in known)
    ]


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())


def _given(flag: str, text: str, hidden: tuple[str, ...]) -> str:
    path = _absolute(text)
    if not text or not os.path.exists(path):
        raise UsageError(f"{flag} {text}: no such file or folder. Create it first.")
    if any(is_within(os.path.realpath(path), os.path.realpath(one)) for one in hidden):
        raise UsageError(f"{flag} {text}: the state, the policy and secrets are never shared.")
    return path


def _leads_to(folder: str, shown: tuple[str, ...], covered: tuple[str, ...]) -> bool:
    """Whether the folder exists inside, if only as the way to something that is shown."""
    real = [os.path.realpath(path) for path in shown]
    if any(is_within(path, folder) for path in (*shown, *real)):
        return True
    around = [p for p in (*real, *map(os.path.realpath, covered)) if is_within(folder, p)]
    return bool(around) and max(around, key=len) in real


def _data(policy: Policy | None) -> dict[str, str]:
    """Each server's real data paths, with its name."""
    servers = policy.servers.values() if policy else ()
    return {one.resolved[path]: one.name for one in servers for path in one.read + one.write}
