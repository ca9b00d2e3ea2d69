"""`flowseal models`."""

from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli import progress
from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.messages.errors import UsageError
from flowseal.model_files import store
from flowseal.places.folders import StateFolder, models_folder, named_policy, policy_path

app = typer.Typer(help="Fetch or check the declassifier's models.", rich_markup_mode=None)


@app.command()
def fetch(
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FOLDER", help="Copy from here instead of downloading."),
    ] = None,
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Download whichever models are missing or damaged, and check them against their hashes."""
    if source and not (source := source.expanduser()).is_dir():
        raise UsageError(f"--from names {source}, which is not a folder. Correct the path.")
    folder = _folder(policy, state)
    fetch_aloud(folder, source)
    say(f"The models in {folder} are ready.")


@app.command()
def status(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Hash every model file. Exits 1 if one is missing or damaged."""
    folder = _folder(policy, state)
    faults = store.faults(folder, rehash=True)
    if json:
        problems = [{"file": name, "problem": fault} for name, fault in faults.items()]
        say_json({"ready": not faults, "folder": str(folder), "problems": problems})
    else:
        say(f"The models in {folder} are {'not ready:' if faults else 'ready.'}")
        for name, fault in faults.items():
            say(f"  {name} {fault}")
        if faults:
            say(store.FIX)
    raise typer.Exit(1 if faults else 0)


def fetch_aloud(folder: Path, source: Path | None = None) -> None:
    """Says nothing if the models are there."""
    from flowseal.model_files import fetch

    with progress.growing_line() as line, progress.bar(in_bytes=True, otherwise=line) as show:
        fetch.fetch(folder, show, source)


def _folder(policy: Path | None, state: Path | None) -> Path:
    if not (named_policy(policy) or policy_path().exists()):
        return models_folder()
    from flowseal.policy.load import load_policy

    return load_policy(policy_path(policy), StateFolder.find(state)).declassifier.models
