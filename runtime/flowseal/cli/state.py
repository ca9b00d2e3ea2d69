"""`flowseal state`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.cli.reports import admin, say_message
from flowseal.places.folders import StateFolder
from flowseal.state.sqlite import backups

app = typer.Typer(help="Back up or restore the state, or erase one owner's records from it.")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Copy the state to a new file, even while the broker runs. It holds private text."""
    asyncio.run(backups.back_up(StateFolder.find(state), file))
    if json:
        say_json({"backup": str(file)})
    else:
        say(f"Saved {file}. `flowseal state restore` puts it back.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Replace the state with a backup, while no broker runs. Tokens and consent do not return."""
    aside = asyncio.run(backups.restore(StateFolder.find(state), file))
    if json:
        say_json({"restored": str(file), "replaced": aside and str(aside)})
        return
    say(f"Restored {file}. What agents have read since is not in it: start new conversations.")
    if aside:
        say(f"The state that was there is in {aside}. It holds private text; delete it when done.")


@app.command()
def erase(
    owner: Annotated[str, typer.Argument(metavar="OWNER")],
    person: PersonOption = None,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Erase the text of this owner's records, for good. Their labels stay in force."""
    report = admin(policy, state, person).erase_owner(owner)
    if json:
        say_message(report)
    else:
        say(
            f"Erased {report.records} of {owner}'s records. A session that held one can write only "
            "to its readers, or with consent, until it is reset."
        )
