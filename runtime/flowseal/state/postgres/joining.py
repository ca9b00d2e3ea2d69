"""Opens the database for a state folder, which then stands for one host in it."""

import asyncio
import json
import secrets
import time
from pathlib import Path

from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.database import NoState, StateError, damaged
from flowseal.state.postgres.connections import FAILURES, OUTAGES, cause_of, connect, shown
from flowseal.state.postgres.engine import Postgres
from flowseal.state.postgres.lease import Lease, lease_seconds
from flowseal.state.postgres.schema import database_id
from flowseal.state.sqlite.files import put_in_place


async def read(url: str) -> Postgres:
    if await _reach(url, may_create=False, patience=0) is None:
        raise unused(url)
    return Postgres(Lease(url))


async def join(url: str, folder: StateFolder) -> Postgres:
    """The folder must be claimed."""
    database = str(await _reach(url, may_create=True, patience=lease_seconds()))
    host = _host(folder, database)
    status, boot = folder.path.stat(), Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    lease = Lease(url, database, host, f"{host} {boot} {status.st_dev} {status.st_ino}")
    await lease.rejoin()
    return Postgres(lease)


async def _reach(url: str, *, may_create: bool, patience: float) -> str | None:
    """A database that is starting beside us is given so many seconds."""
    shown(url)  # refuses a bad one
    until = time.monotonic() + patience
    while True:
        try:
            connection = await connect(url, lease_seconds())
            try:
                return await database_id(connection, may_create=may_create)
            finally:
                connection.terminate()
        except FAILURES as error:
            if not isinstance(error, OUTAGES) or time.monotonic() > until:
                raise unusable(url, error) from None
        await asyncio.sleep(0.2)


def unused(url: str) -> NoState:
    return NoState(f"No broker has used {shown(url)} yet, so it holds no state.")


def unusable(url: str, error: Exception) -> FlowsealError:
    return (StateError if isinstance(error, OUTAGES) else UsageError)(
        f"Cannot use {shown(url)}: {cause_of(error)}. Check FLOWSEAL_DATABASE, that the "
        "server runs, and that the account owns the database."
    )


def _host(folder: StateFolder, database: str) -> str:
    """It keeps its name, since a database that was restored has its paths' holdings under that."""
    before, host = noted_host(folder) if folder.host.exists() else ("", secrets.token_hex(8))
    if before != database:
        homes.remove_everybodys(folder)  # Another database numbers its sessions in its own way.
        note_host(folder, database, host)
    return host


def noted_host(folder: StateFolder) -> tuple[str, str]:
    """The id of the database that the folder last used, and its own name there."""
    try:
        noted = json.loads(folder.host.read_bytes())
        return str(noted["database"]), str(noted["host"])
    except (ValueError, LookupError, TypeError):
        raise damaged(folder.host, "it does not name this host") from None


def note_host(folder: StateFolder, database: str, host: str) -> None:
    partial = folder.host.with_suffix(".new")
    try:
        partial.write_text(json.dumps({"database": database, "host": host}))
        put_in_place(partial, folder.host)
    except OSError as error:
        raise StateError(f"{folder.host}: {error.strerror}.") from None
