"""`flowseal doctor`: tries each kernel layer in a real sandbox, and looks at each client."""

import asyncio
import os
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table
from flowseal.messages.errors import FlowsealError, SandboxError
from flowseal.messages.terminal import printable
from flowseal.places.database import database_url
from flowseal.places.folders import StateFolder, policy_path
from flowseal.places.runtimes import SYSTEM_PATH
from flowseal.policy.limits import Layers
from flowseal.sandbox.diagnosis import NamespacesUnavailable
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec
from flowseal.state.tables import database_name, is_in_postgres

_DELEGATE = (
    "Exact limits need cgroup v2, and a systemd of your own to ask for a cgroup. If you have none, "
    'as after `su`, start it: sudo loginctl enable-linger "$(id -un)"\n'
    "Without systemd, start the broker alone in a cgroup that it may write to."
)
_OPTIONAL = (
    "This layer is optional: the network namespace holds a tool in without it. To add it, run the "
    "broker as root on a host with cgroup v2."
)


@dataclass(frozen=True)
class _Check:
    name: str
    result: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


def doctor(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Test each kernel layer, say what of each client is uncovered, and print the fixes."""
    from flowseal.cli.coverage import coverage_in_words
    from flowseal.setup.clients.coverage import survey
    from flowseal.setup.clients.launch import launch

    options = launch(policy_path(policy), StateFolder.find(state)).options
    clients = list(survey(Path.cwd(), options))
    checks = asyncio.run(_examine())
    sandboxes_work = all(check.result != "failed" for check in checks)
    if is_in_postgres(folder := StateFolder.find(state)):
        checks.append(asyncio.run(_check_database(folder)))
    ok = all(check.result != "failed" for check in checks)
    if json:
        say_json({"ok": ok, "checks": [*map(asdict, checks)], "clients": [*map(asdict, clients)]})
    else:
        say_table(("Layer", "Result", "Detail"), ((c.name, c.result, c.detail) for c in checks))
        for check in checks:
            if check.fix:
                say(f"\n{check.name}: {check.fix}")
        for client in clients:
            say("\n".join(["", *map(printable, coverage_in_words(client))]))
        say(f"\nSandboxes {'work' if sandboxes_work else 'cannot start'} on this host.")
    if not ok:
        raise typer.Exit(1)


async def _examine() -> list[_Check]:
    launcher = Launcher(Layers(seccomp="auto", landlock="auto"))
    try:
        await launcher.start()
    except NamespacesUnavailable as error:
        return [_Check("namespaces", "failed", error.cause, "\n".join(error.fixes))]
    except SandboxError as error:
        return [_Check("namespaces", "failed", str(error))]
    try:
        layers = launcher.in_force
        seccomp, landlock = (not layers[name].startswith("off") for name in ("seccomp", "landlock"))
        cgroups = layers["limits"].startswith("cgroup")
        return [
            _Check("namespaces", "ok", layers["namespaces"]),
            _Check("seccomp", "ok" if seccomp else "failed", layers["seccomp"]),
            _Check("landlock", "ok" if landlock else "warning", layers["landlock"]),
            _Check("cgroups", "ok", layers["limits"])
            if cgroups
            else _Check("cgroups", "warning", layers["limits"], _DELEGATE),
            _Check("ebpf", "warning", layers["ebpf"], _OPTIONAL)
            if layers["ebpf"].startswith("off")
            else _Check("ebpf", "ok", layers["ebpf"]),
            await _check_folders(launcher),
            await _check_egress(launcher),
        ]
    finally:
        await launcher.close()


async def _check_folders(launcher: Launcher) -> _Check:
    identity = launcher.in_force["identity"]
    name = "idmapped mounts" if "idmapped" in identity else "writable folders"
    with tempfile.TemporaryDirectory(prefix="flowseal-doctor-") as folder:
        note = Path(folder, "note")
        search = ":".join((*SYSTEM_PATH, os.environ.get("PATH", "")))
        spec = Spec("a trial", ("touch", str(note)), env={"PATH": search}, write=(folder,))
        try:
            sandbox = await launcher.launch(spec)
        except SandboxError as error:
            return _Check(name, "warning", str(error))
        await sandbox.wait()
        sandbox.close_pipes()
        if not note.exists() or note.stat().st_uid != os.geteuid():
            return _Check(name, "failed", f"a tool could not make a file of ours in {folder}")
    return _Check(name, "ok", f"tools run as {identity}")


async def _check_egress(launcher: Launcher) -> _Check:
    from flowseal.sandbox.network.probe import probe_redirect

    try:
        trouble = await probe_redirect(launcher)
    except FlowsealError as error:
        return _Check("egress", "failed", str(error))
    if trouble:
        return _Check("egress", "warning", "no nftables redirect", trouble)
    return _Check("egress", "ok", "nftables redirect to the broker's relay")


async def _check_database(folder: StateFolder) -> _Check:
    from flowseal.state.postgres.upkeep import examine

    check = partial(_Check, "database")
    if not database_url():
        return check(
            "warning", "not tried", "Set FLOWSEAL_DATABASE, as this folder's broker has it."
        )
    try:
        found = await examine(database_url())
    except FlowsealError as error:
        return check("failed", "cannot be used", str(error))
    use = "empty" if found.brokers is None else f"brokers serving: {found.brokers}"
    detail = f"{database_name()}, PostgreSQL {found.version}, {use}"
    if found.brokers is None and not found.may_create:
        return check("failed", detail, "Name the primary server, and make the account its owner.")
    if folder.database.exists():
        return check(
            "failed", detail, f"{folder.path} has its own state. Run `flowseal state move`."
        )
    fixes = [f"Turn `{name}` on, or a crash can lose labels." for name in found.unflushed]
    if found.is_in_the_clear:
        fixes.append("Records reach it unencrypted. Add ?sslmode=verify-full to FLOWSEAL_DATABASE.")
    return check("warning" if fixes else "ok", detail, "\n".join(fixes))
