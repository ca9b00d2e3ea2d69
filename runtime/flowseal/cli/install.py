"""`flowseal install`."""

from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, LocalTrialOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, warn
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder, policy_path


def install(
    servers: Annotated[
        list[str] | None, typer.Argument(metavar="[SERVER]...", help="Default: all of them.")
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Lock the newest dependencies that each one allows.")
    ] = False,
    local_trial: LocalTrialOption = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Install the policy's packages and images as its lock has them, then try each server."""
    from flowseal.cli.trial import report
    from flowseal.cli.trial.starting import try_servers
    from flowseal.policy.load import load_policy
    from flowseal.setup.install.servers import install_servers

    folder = StateFolder.find(state)
    loaded = load_policy(policy_path(policy), folder)
    for name in servers or ():
        if name not in loaded.every_server:
            known = ", ".join(loaded.every_server) or "none"
            raise UsageError(f"{loaded.path} has no server {name!r}. It has: {known}.")
    names = list(dict.fromkeys(servers or loaded.every_server))
    results = install_servers(loaded, names, update, warn)
    failed = {result.name for result in results if result.status == "failed"}
    for result in results:
        if result.name in failed:
            warn(f"{result.name}: {result.reason}")
        elif not json:
            when = "now" if result.status == "installed" else "already"
            say(f"{result.name}: {result.package} is {when} installed. {result.note}".rstrip())
    if not (results or json):
        say("Nothing to install: no such server has a `package`.")
    names = [name for name in names if name not in failed and name in loaded.servers]
    trials = try_servers(load_policy(loaded.path, folder), names, folder, is_local=local_trial)
    if json:
        say_json({"servers": [one.as_json() for one in results], "trials": report.as_json(trials)})
    elif trials:
        say("\n".join(map(printable, report.in_words(trials))))
    if failed:
        raise typer.Exit(1)
