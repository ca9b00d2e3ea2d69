"""Moves a folder's SQLite state into the database, as that of the policy's user.

One transaction copies and compares every row, and leaves a receipt with the file's hash. Only then
does the folder change. So a move that was cut short has either stored nothing, or is finished by
the next, which finds the receipt.
"""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowseal.flow.stores import is_path
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.state.database import StateError, damaged
from flowseal.state.folder import claim
from flowseal.state.postgres import joining
from flowseal.state.postgres.alone import connected, shut_out_brokers
from flowseal.state.postgres.connections import Connection, shown
from flowseal.state.postgres.schema import TABLES, database_id
from flowseal.state.records import SWAYED_ORIGIN, Records
from flowseal.state.sqlite import files
from flowseal.state.sqlite.backups import set_aside
from flowseal.state.sqlite.engine import Sqlite
from flowseal.state.stores import identity_of

Row = tuple[Any, ...]

_BATCH_ROWS, _BATCH_BYTES = 2000, 4 << 20
_KINDS: dict[str, type] = {
    "bigint": int,
    "integer": int,
    "float8": float,
    "boolean": bool,
    "text": str,
    "bytea": bytes,
}
_HOSTS_SETTINGS = b"watched", b"page port", b"erased at", b"expired at"
# A broker that only starts and stops leaves rows like these. A row in any other table is state.
_LEFT_BY_A_START = {
    **dict.fromkeys(("pinned_servers", "pins", "claims", "listings"), "true"),
    **dict.fromkeys(("folders", "settings", "labels", "sessions"), "true"),
    "records": f"origin = '{SWAYED_ORIGIN}'",
    "log": "event IN ('policy', 'reload', 'fault', 'denial') AND session = ''",
}


@dataclass(frozen=True, slots=True)
class Moved:
    rows: int
    aside: Path  # the folder that has the old file
    dropped_entries: int  # of the log that brokers had begun in the database


async def move(folder: StateFolder, url: str) -> Moved | None:
    """None if the folder's state is in this database already."""
    if not (folder.database.exists() or folder.host.exists()):
        raise UsageError(
            f"There is no state in {folder.path} to move. Name its folder with --state."
        )
    with claim(folder):
        if not folder.database.exists():
            async with connected(url) as target:
                if await database_id(target, may_create=False) != joining.noted_host(folder)[0]:
                    raise UsageError(
                        f"The state of {folder.path} is in a database other than {shown(url)}. "
                        "pg_dump and pg_restore move it from one to another."
                    )
            return None
        async with connected(url) as target:
            digest = await _make_ready(folder.database)
            await database_id(target, may_create=True)
            receipt = await target.fetchval("SELECT value FROM settings WHERE name = 'moved'")
            if receipt is None or json.loads(receipt)[0] != digest:
                receipt = await _fill(target, url, folder.database, digest)
        _, database, host, rows, dropped = json.loads(receipt)
        joining.note_host(folder, database, host)
        return Moved(rows, set_aside(folder, "moved"), dropped)


async def _make_ready(path: Path) -> str:
    """Checks the file, updates its format, and merges its journal. Gives its hash."""
    async with aclosing(Sqlite(path)) as database:
        await Records(database).check_packed()
        if not await database.tidy():
            raise StateError(f"{path} is being read. Run this again when the reader has finished.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def _fill(target: Connection, url: str, path: Path, digest: str) -> bytes:
    """Gives the receipt."""
    host, rows = secrets.token_hex(8), 0
    async with target.transaction():
        await target.execute("SET LOCAL synchronous_commit TO on")
        database = await shut_out_brokers(target, url)
        dropped = await _empty(target, url)
        with closing(files.connect(path, "mode=ro")) as source:
            try:
                issued = dict(source.execute("SELECT name, seq FROM sqlite_sequence"))
                # First, or each entry would update this row.
                await target.execute("UPDATE log_issued SET number = $1", issued.get("log", 0))
                for table in TABLES:
                    rows += await _copy(target, table, _rows(source, path, table, host))
                    await _count_on(target, table, issued.get(table, 0))
            except sqlite3.Error as error:
                raise files.explained(path, error) from None
        await _note_folders(target, host)
        receipt = json.dumps([digest, database, host, rows, dropped]).encode()
        await target.execute("DELETE FROM settings WHERE name = 'moved'")
        await target.execute("INSERT INTO settings VALUES ('moved', $1)", receipt)
    return receipt


async def _empty(target: Connection, url: str) -> int:
    """Refuses a database that has state. Gives how many entries its log had."""
    for table in TABLES:
        is_idle = f"person = 0 AND {_LEFT_BY_A_START.get(table, 'false')}"
        if await target.fetch(f"SELECT FROM all_{table} WHERE ({is_idle}) IS NOT TRUE LIMIT 1"):
            raise UsageError(
                f"There is state in {shown(url)} already, and two cannot be merged. Nothing was "
                "moved. Make an empty database with `createdb -O ACCOUNT NAME`, and name it in "
                "FLOWSEAL_DATABASE."
            )
    entries = int(await target.fetchval("SELECT count(*) FROM log"))
    for table in reversed(TABLES):
        await target.execute(f"DELETE FROM all_{table}")
    return entries


def _columns(table: str) -> dict[str, type]:
    return {column.split()[0]: _KINDS[column.split()[1]] for column in TABLES[table]}


def _rows(source: sqlite3.Connection, path: Path, table: str, host: str) -> Iterator[Row]:
    """As the database is to hold them."""
    columns = _columns(table)
    # An odd file name was once stored as text and then as a blob, which are one there.
    once = "GROUP BY CAST(store AS BLOB), record" * (table == "holdings")
    for found in source.execute(f"SELECT {', '.join(columns)} FROM {table} {once}"):
        row = dict(zip(columns, map(_converted, found, columns.values()), strict=True))
        if any(type(row[name]) not in (kind, type(None)) for name, kind in columns.items()):
            raise damaged(path, f"the table {table} has a value of the wrong type")
        if _is_a_hosts(table, row):
            row["host"] = host
        if table == "settings" and row["name"].strip() in _HOSTS_SETTINGS:
            row["name"] = row["name"].strip() + f" {host}".encode()
        yield tuple(row.values())


def _converted(value: object, kind: type) -> Any:
    if kind is bytes and isinstance(value, str | int):
        return str(value).encode()
    return bool(value) if kind is bool and value in (0, 1) else value


def _is_a_hosts(table: str, row: dict[str, Any]) -> bool:
    if table == "holdings":
        return is_path(row["store"].decode(errors="surrogateescape"))
    return table in ("deposits", "folders") or (table == "tokens" and bool(row["lease"]))


async def _copy(target: Connection, table: str, rows: Iterable[Row]) -> int:
    """Reads them all back. The sum of their hashes compares them in whatever order they come."""
    columns, count, balance, longest = list(_columns(table)), 0, 0, 1
    for batch in _batches(rows):
        await target.copy_records_to_table(f"all_{table}", records=batch, columns=columns)
        count, balance = count + len(batch), balance + sum(map(_hash, batch))
        longest = max(longest, *map(_size, batch))
    at_once = max(min(8 * _BATCH_BYTES // longest, _BATCH_ROWS), 1)
    async for stored in target.cursor(f"SELECT * FROM {table}", prefetch=at_once):
        balance -= _hash(tuple(stored))
    if balance:
        raise StateError(
            f"The table {table} did not read back as it was written. Nothing was moved."
        )
    await target.execute(f"ANALYZE all_{table}")  # for the checks of the tables that refer to it
    return count


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + _size(row)) > _BATCH_BYTES or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _size(row: Row) -> int:
    return sum(len(value) for value in row if isinstance(value, str | bytes))


def _hash(row: Row) -> int:
    return int.from_bytes(hashlib.sha256(repr(row).encode()).digest())


async def _count_on(target: Connection, table: str, issued: int) -> None:
    """No id is given out again, even if its row is gone: the log may name it."""
    for name in (column.split()[0] for column in TABLES[table] if "IDENTITY" in column):
        await target.execute(
            f"SELECT setval(pg_get_serial_sequence('all_{table}', '{name}'), "
            f"greatest(max({name}), $1) + 1, false) FROM all_{table}",
            issued,
        )


async def _note_folders(target: Connection, host: str) -> None:
    """Another broker that sees the same files then has their labels before this one has run."""
    watched = await target.fetchval("SELECT value FROM settings WHERE name = $1", f"watched {host}")
    query = "SELECT DISTINCT store FROM holdings WHERE substr(store, 1, 1) = '/'"
    paths = {store.decode(errors="surrogateescape") for (store,) in await target.fetch(query)}
    for path in paths.union(json.loads(watched)[0] if watched else ()):
        with suppress(OSError):
            row = host, path.encode(errors="surrogateescape"), identity_of(path)
            await target.execute("INSERT INTO folders VALUES ($1, $2, $3)", *row)
