"""Makes the database's file, and tells whether an existing one may be opened."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from flowseal.state.damage import IS_PACKED, RECORD, texts_in, whole_text
from flowseal.state.database import RESTORE, StateError, damaged
from flowseal.state.sqlite.migrations import APPLICATION_ID, upgrade

_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"


def explained(path: Path, error: sqlite3.Error) -> StateError:
    if "UTF-8" in str(error):  # the rest of that message is the text itself
        return damaged(path, "it holds text that is not UTF-8")
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
        return damaged(path, str(error))
    return StateError(f"{path}: {error}. Check that its disk has room and can be written.")


def journal_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def connect(path: Path, options: str) -> sqlite3.Connection:
    try:
        address = f"{path.absolute().as_uri()}?{options}"
        return sqlite3.connect(address, isolation_level=None, uri=True)
    except sqlite3.Error as error:
        raise explained(path, error) from error


def create(path: Path, migrations: Sequence[str]) -> None:
    """The file appears whole or not at all, so an empty one is always damage."""
    if journal_of(path).exists():
        raise StateError(f"{path} is missing, though its journal is there. {RESTORE}")
    partial = Path(f"{path}.new")
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_TRUNC | os.O_WRONLY | os.O_NOFOLLOW, 0o600))
        with closing(connect(partial, "mode=rw")) as connection:
            connection.execute("PRAGMA journal_mode = OFF")
            upgrade(connection, 0, migrations)
        put_in_place(partial, path)
    except sqlite3.Error as error:
        raise explained(path, error) from error
    except OSError as error:
        raise StateError(f"{path} cannot be made: {error.strerror}.") from error


def put_in_place(partial: Path, path: Path) -> None:
    """A rename that survives a power cut."""
    _flush(partial)
    partial.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def version_of(connection: sqlite3.Connection, path: Path, migrations: Sequence[str]) -> int:
    try:
        [(version,)] = connection.execute("PRAGMA user_version")
        [(application,)] = connection.execute("PRAGMA application_id")
    except sqlite3.Error as error:
        raise explained(path, error) from error
    if application != APPLICATION_ID:
        raise StateError(f"{path} is not flowseal's state. Choose another --state folder.")
    if version > len(migrations):
        raise StateError(
            f"{path} has format {version}, and this flowseal reads up to format "
            f"{len(migrations)}. Upgrade flowseal, or choose another --state folder."
        )
    return int(version)


def vet(path: Path, migrations: Sequence[str]) -> None:
    """Refuses a foreign, newer or damaged database, and changes no file. Nobody may be writing."""
    if not path.is_file() or not path.stat().st_size:
        raise damaged(path, "it is empty, or no file")
    # An ordinary connection would write an index beside the journal, and then merge the journal.
    options = "mode=ro&vfs=unix-none" if journal_of(path).exists() else "immutable=1"
    with closing(connect(path, options)) as found, closing(sqlite3.connect(":memory:")) as model:
        try:
            found.execute("PRAGMA locking_mode = EXCLUSIVE")
            upgrade(model, 0, migrations[: version_of(found, path, migrations)])
            [(verdict,)] = found.execute("PRAGMA quick_check(1)")
            if missing := set(model.execute(_TABLES)) - set(found.execute(_TABLES)):
                raise damaged(path, f"the table {min(missing)[0]} is missing")
            if damage := _damage_in(found) if verdict == "ok" else " ".join(verdict.split()):
                raise damaged(path, damage)
        except sqlite3.Error as error:
            raise explained(path, error) from None


def _damage_in(connection: sqlite3.Connection) -> str | None:
    """The first thing wrong with a database of any format."""
    for number, *record in connection.execute(f"{RECORD} WHERE NOT {IS_PACKED}"):
        if whole_text(*record) is None:
            return f"the record r{number} is not as it was stored"
    for (stored,) in connection.execute("SELECT CAST(texts AS BLOB) FROM sent"):
        if texts_in(stored) is None:
            return "the history of what was sent is not as it was stored"
    for table, *_ in connection.execute("PRAGMA foreign_key_check"):
        return f"the table {table} refers to something that is missing"
    gaps = "SELECT session FROM taint GROUP BY session HAVING max(position) + 1 != count(*)"
    return "a session has lost a record" if connection.execute(gaps).fetchone() else None
