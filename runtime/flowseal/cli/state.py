"""`flowseal state`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PersonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json
from flowseal.cli.reports import admin, say_message
from flowseal.cli.stored import read_state
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.database import database_url
from flowseal.places.folders import StateFolder
from flowseal.state.sqlite import backups
from flowseal.state.tables import database_name, is_in_postgres

_WITH_PG_DUMP = """The state is in PostgreSQL. To back it up, even while brokers run:
  pg_dump --format=custom --schema=flowseal --file=FILE "$FLOWSEAL_DATABASE"
To restore, stop every broker, name an empty database in FLOWSEAL_DATABASE, and run:
  pg_restore --no-owner --single-transaction --dbname="$FLOWSEAL_DATABASE" FILE
  flowseal state withdraw"""

app = typer.Typer(
    help="Back up or restore the state, move it into PostgreSQL, or erase one owner's records."
)


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Copy the state to a new file, even while the broker runs. It holds private text."""
    if not (folder := StateFolder.find(state)).database.exists() and is_in_postgres(folder):
        raise UsageError(_WITH_PG_DUMP)
    asyncio.run(backups.back_up(folder, file))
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
    if database_url():
        raise UsageError(
            f"{_WITH_PG_DUMP}\nFor a file of `flowseal state backup`, restore it with "
            "FLOWSEAL_DATABASE unset, and then run `flowseal state move`."
        )
    aside = asyncio.run(backups.restore(StateFolder.find(state), file))
    if json:
        say_json({"restored": str(file), "replaced": aside and str(aside)})
        return
    say(f"Restored {file}. What agents have read since is not in it: start new conversations.")
    if aside:
        say(f"The state that was there is in {aside}. It holds private text; delete it when done.")


@app.command()
def withdraw(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """After PostgreSQL is restored, and before any broker starts: end all tokens and consent."""
    from flowseal.state.postgres import upkeep

    asyncio.run(upkeep.withdraw(_named_database()))
    if json:
        say_json({"withdrawn": database_name()})
    else:
        say(
            f"No token or consent in {database_name()} is valid now. What agents have read since "
            "the backup is not in it: start new conversations."
        )


@app.command()
def move(policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False) -> None:
    """Move the folder's state into FLOWSEAL_DATABASE, whole, while no broker runs."""
    from flowseal.state.postgres import moving

    folder = StateFolder.find(state)
    moved, name = asyncio.run(moving.move(folder, _named_database())), database_name()
    if json:
        aside = moved and str(moved.aside)
        say_json({"database": name, "rows": moved.rows if moved else 0, "set_aside": aside})
    elif moved is None:
        say(f"The state of {folder.path} is in {name} already.")
    else:
        say(f"Moved {moved.rows:,} rows into {name}, and compared them.")
        if moved.dropped_entries:
            say("They replace the pins and the log of brokers that had only started there.")
        say(
            "From now on, start this folder's broker with FLOWSEAL_DATABASE.\n"
            f"The old state is in {moved.aside}. It holds private text; delete it when done."
        )


@app.command("import", hidden=True, context_settings={"ignore_unknown_options": True})
@app.command("migrate", hidden=True, context_settings={"ignore_unknown_options": True})
def mistaken(words: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """See `flowseal state move` and `flowseal state restore`."""
    raise UsageError(
        "`flowseal state move` moves the state into PostgreSQL, and `flowseal state restore` puts "
        "a backup back. An older format is migrated when the broker starts."
    )


@app.command()
def erase(
    owner: Annotated[str, typer.Argument(metavar="OWNER")],
    person: PersonOption = None,
    everybody: Annotated[
        bool, typer.Option("--everybody", help="Also for each person who has signed in.")
    ] = False,
    policy: PolicyOption = None,
    state: StateOption = None,
    json: JsonOption = False,
) -> None:
    """Erase the text of this owner's records, for good. Their labels stay in force."""
    if everybody and person is not None:
        raise UsageError("Give --person or --everybody, not both.")
    folder, missed = StateFolder.find(state), []
    others = read_state(folder, lambda stored: stored.people.names()) if everybody else []
    report = admin(policy, state, person).erase_owner(owner)
    for name in others:
        try:
            report.records += admin(policy, state, name).erase_owner(owner).records
        except FlowsealError as error:
            missed.append(f"Nothing was erased for {name}: {error}")
    if json:
        say_message(report)
    else:
        say(
            f"Erased {report.records} of {owner}'s records. A session that held one can write only "
            "to its readers, or with consent, until it is reset."
        )
        if is_in_postgres(folder):
            say(
                "PostgreSQL's write-ahead log, backups and freed pages keep copies of the text."
                + " What other people's agents have read needs --everybody." * (not everybody)
            )
    if missed:
        raise FlowsealError("\n".join(missed))


def _named_database() -> str:
    if not (url := database_url()):
        raise UsageError("Set FLOWSEAL_DATABASE, as in postgresql://USER:PASSWORD@HOST:PORT/NAME.")
    return url
