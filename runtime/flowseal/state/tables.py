"""The one interface to the state: an object for each group of tables, all of it asynchronous."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from flowseal.messages.errors import UsageError
from flowseal.places.database import database_url
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.consents import Consents
from flowseal.state.conversations import Conversations
from flowseal.state.database import Database, NoState
from flowseal.state.definitions import Definitions
from flowseal.state.log import Log
from flowseal.state.matches import Matches
from flowseal.state.overview import Overview
from flowseal.state.packing import Packing
from flowseal.state.people import People
from flowseal.state.pictures import Pictures
from flowseal.state.questions import Questions
from flowseal.state.records import Records
from flowseal.state.relay import Relay
from flowseal.state.retention import Retention
from flowseal.state.retries import Retries
from flowseal.state.sent import Sent
from flowseal.state.sessions import Sessions
from flowseal.state.sqlite.engine import Sqlite
from flowseal.state.stores import Stores
from flowseal.state.tokens import Tokens
from flowseal.state.words import Words


class State:
    def __init__(self, database: Database, folder: StateFolder) -> None:
        self.transaction, self.after_commit = database.transaction, database.after_commit
        self._database, self.sharing, self.turn = database, database.sharing, database.turn
        self.followers, self.announce = database.followers, database.announce
        self.catch_up, self.snapshot = database.catch_up, database.snapshot
        self.people = People(database)
        self.relay = Relay(database)
        self.records = Records(database)
        self.conversations = Conversations(database)
        self.questions = Questions(database)
        self.sessions = Sessions(database, self.records, self.conversations, self.questions, folder)
        self.tokens = Tokens(database, self.sessions, folder)
        self.overview = Overview(database)
        self.words = Words(database)
        self.stores = Stores(database)
        self.retries = Retries(database)
        self.sent = Sent(database)
        self.definitions = Definitions(database)
        self.consents = Consents(database)
        self.log = Log(database)
        self.matches = Matches(database, self.records)
        self.pictures = Pictures(database, self.records)
        self.packing = Packing(database)
        self.retention = Retention(database, self.questions)

    async def of_person(self, name: str, folder: StateFolder) -> "State":
        """It shares no row with this one or any other person's, and closes with this one."""
        return State(await self._database.of_person(name), folder)

    def forget(self) -> None:
        """Drops the copies in memory, for a database that may have gone back in time."""
        self.sessions.forget()
        self.conversations.forget()
        self.questions.forget()
        self.records.forget_labels()


def is_in_postgres(folder: StateFolder) -> bool:
    """Even if this process was not told where."""
    return bool(database_url()) or (folder.host.exists() and not folder.database.exists())


def database_name() -> str:
    """Of FLOWSEAL_DATABASE, without the account or its password."""
    from flowseal.state.postgres.connections import shown

    return shown(database_url()).removeprefix("the database ")


@asynccontextmanager
async def open_state(folder: StateFolder, *, read_only: bool = False) -> AsyncIterator[State]:
    """The only place where an engine is chosen. To write, claim the folder first."""
    async with aclosing(await _engine(folder, read_only)) as database:
        yield State(database, folder)


async def _engine(folder: StateFolder, read_only: bool) -> Database:
    """A folder that changed engines unnoticed would begin again with no labels."""
    if url := database_url():
        if folder.database.exists() and not read_only:
            raise UsageError(
                f"{folder.path} has a state of its own, which FLOWSEAL_DATABASE would leave "
                "behind. Run `flowseal state move`, or choose an empty --state folder."
            )
        from flowseal.state.postgres import joining  # the driver takes 50 ms to import

        return await (joining.read(url) if read_only else joining.join(url, folder))
    if not folder.database.exists():
        if folder.host.exists():
            raise UsageError(
                f"The state of {folder.path} is in PostgreSQL. Set FLOWSEAL_DATABASE, or choose "
                "another --state folder. A client does not pass that variable on, so start the "
                "broker yourself, with `flowseal serve` or `flowseal service install`."
            )
        if read_only:
            raise NoState(f"There is no log in {folder.path}: no broker has run there yet.")
        homes.remove(folder)  # A new database numbers its sessions from the start.
    return Sqlite(folder.database, read_only=read_only)
