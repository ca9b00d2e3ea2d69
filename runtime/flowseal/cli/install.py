"""`flowseal install`."""

from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder, policy_path
from flowseal.wire.json import JsonObject


def install(
    servers: Annotated[
        list[str] | None, typer.Argument(metavar="[SERVER]...", help="Default: all of them.")
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Install the policy's npm and PyPI servers, each in a sandbox that holds no data."""
    from flowseal.policy.load import load_policy
    from flowseal.setup.install import installer

    loaded = load_policy(policy_path(policy), StateFolder.find(state))
    for name in servers or ():
        if name not in loaded.servers:
            known = ", ".join(loaded.servers) or "none"
            raise UsageError(f"{loaded.path} has no server {name!r}. It has: {known}.")
    rows: list[JsonObject] = []
    for name in dict.fromkeys(servers or loaded.servers):
        if (package := loaded.servers[name].package) is None:
            continue
        row: JsonObject = {"name": name, "package": str(package), "folder": str(package.folder)}
        try:
            fresh = installer.install(package, loaded.layers, warn)
            row["status"] = "installed" if fresh else "present"
            if not json:
                say(f"{name}: {package} is {'now' if fresh else 'already'} installed.")
        except installer.InstallError as error:
            row |= {"status": "failed", "reason": str(error)}
            warn(f"{name}: {error}")
        rows.append(row)
    if json:
        say_json({"servers": rows})
    elif not rows:
        say("Nothing to install: no such server has a `package`.")
    if any(row["status"] == "failed" for row in rows):
        raise typer.Exit(1)
