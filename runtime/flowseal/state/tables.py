"""The open state: one object for each group of tables."""

from pathlib import Path

from flowseal.state.consents import Consents
from flowseal.state.database import Database
from flowseal.state.definitions import Definitions
from flowseal.state.log import Log
from flowseal.state.records import Records
from flowseal.state.retention import Retention
from flowseal.state.retries import Retries
from flowseal.state.sent import Sent
from flowseal.state.sessions import Sessions
from flowseal.state.stores import Stores


class State:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        self.transaction = self.database.transaction
        self.records = Records(self.database)
        self.sessions = Sessions(self.database, self.records)
        self.stores = Stores(self.database)
        self.retries = Retries(self.database)
        self.sent = Sent(self.database)
        self.definitions = Definitions(self.database)
        self.consents = Consents(self.database)
        self.log = Log(self.database)
        self.retention = Retention(self.database)

    def close(self) -> None:
        self.database.close()
