"""`flowseal service`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.places.folders import StateFolder, policy_path, xdg
from flowseal.places.packages import servers_folder
from flowseal.sandbox.diagnosis import APPARMOR_PROFILE
from flowseal.setup.units import unit

app = typer.Typer(help="Run the broker under systemd.")


@app.command()
def install(
    system: Annotated[
        bool | None, typer.Option("--system/--user", help="Default: --system for root.")
    ] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write here, not into systemd's folder.")
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Write the unit and the AppArmor profile, and print the commands that switch them on."""
    from flowseal.policy.load import load_policy
    from flowseal.state.tables import is_in_postgres

    folder = StateFolder.find(state)
    loaded = load_policy(policy_path(policy), folder)
    system = os.geteuid() == 0 if system is None else system
    own = xdg("XDG_CONFIG_HOME", ".config").parent / "systemd/user"
    into = into or (Path("/etc/systemd/system") if system else own)
    sources = (*loaded.secret_sources, *loaded.unused_secrets)
    names = sorted({source.credential for source in sources if source.credential})
    credentials = {name: loaded.credentials / name for name in names}
    # The service must find the same programs, models and packages as this shell does.
    environment = {
        "HOME": str(Path.home()),
        "PATH": os.environ.get("PATH", os.defpath),
        "FLOWSEAL_MODELS": str(loaded.declassifier.models),
        "FLOWSEAL_SERVERS": str(servers_folder()),
    }
    telemetry = [n for n in os.environ if n.startswith("OTEL_") and loaded.broker.telemetry]
    keys = [name for name in telemetry if name.endswith("_HEADERS")]  # anyone can read a unit
    environment |= {name: os.environ[name] for name in telemetry if name not in keys}
    # The unit fails without this file, where it would otherwise begin a state of its own.
    database = loaded.credentials / "database.env" if is_in_postgres(folder) else None
    if database and (seconds := os.environ.get("FLOWSEAL_LEASE_SECONDS")):
        environment["FLOWSEAL_LEASE_SECONDS"] = seconds
    service, profile = into / "flowseal.service", into / "flowseal.apparmor"
    text = unit(
        loaded.path, folder.path, credentials, environment, system=system, environment_file=database
    )
    into.mkdir(parents=True, exist_ok=True)
    service.write_text(text)
    profile.write_text(APPARMOR_PROFILE.format(python=os.path.realpath(sys.executable)))

    control = "systemctl" if system else "systemctl --user"
    stop = f"flowseal stop --state {shlex.quote(str(folder.path))}"
    steps = [
        *([f"Put the line FLOWSEAL_DATABASE=URL in {database}, mode 0600."] if database else []),
        *(f"Put the secret {name} in {path}, mode 0600." for name, path in credentials.items()),
        *(
            f"The service will not have ${source.env}. Make {source.name} a `credential` or `file`."
            for source in sources
            if source.env
        ),
        *(f"Give the service ${name} in an EnvironmentFile; it may hold a key." for name in keys),
        f"On Ubuntu 24.04 and later: sudo cp {shlex.quote(str(profile))} /etc/apparmor.d/flowseal "
        "&& sudo apparmor_parser -r /etc/apparmor.d/flowseal",
        *([] if system else ['To keep it after you log out: sudo loginctl enable-linger "$USER"']),
        *([f"End the broker that runs now: {stop}"] if folder.is_claimed() else []),
        f"{control} daemon-reload && {control} enable --now flowseal",
    ]
    if json:
        say_json({"unit": str(service), "apparmor": str(profile), "next": steps})
    else:
        say("\n".join([f"Wrote {service} and {profile}. Next:", *(f"  {step}" for step in steps)]))
