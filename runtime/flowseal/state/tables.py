"""The one interface to the state: an object for each group of tables, all of it asynchronous."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.consents import Consents
from flowseal.state.conversations import Conversations
from flowseal.state.database import Database
from flowseal.state.definitions import Definitions
from flowseal.state.log import Log
from flowseal.state.matches import Matches
from flowseal.state.overview import Overview
from flowseal.state.packing import Packing
from flowseal.state.pictures import Pictures
from flowseal.state.records import Records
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
        self.records = Records(database)
        self.sessions = Sessions(database, self.records, folder)
        self.tokens = Tokens(database, self.sessions, folder)
        self.overview = Overview(database)
        self.conversations = Conversations(database)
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
        self.retention = Retention(database)


@asynccontextmanager
async def open_state(folder: StateFolder, *, read_only: bool = False) -> AsyncIterator[State]:
    """The only place where an engine is chosen. To write, claim the folder first."""
    if not (read_only or folder.database.exists()):
        homes.remove(folder)  # A new database numbers its sessions from the start.
    async with aclosing(Sqlite(folder.database, read_only=read_only)) as database:
        yield State(database, folder)
