"""Opens and migrates the database's file, and runs statements on it.

They run on the caller's thread, since most take less time than handing them to another would.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from flowseal.state.database import Database, Mode, StateError
from flowseal.state.sqlite.files import connect, create, explained, version_of, vet
from flowseal.state.sqlite.migrations import MIGRATIONS, upgrade


class Sqlite(Database):
    def __init__(
        self, path: Path, migrations: Sequence[str] = MIGRATIONS, *, read_only: bool = False
    ) -> None:
        """Reading needs no lock on the folder, so it works beside a broker or without one."""
        super().__init__(str(path))
        self._path = path
        self._mode: Mode | None = None
        if not read_only:
            if not os.path.lexists(path):
                create(path, migrations)
            vet(path, migrations)
        self._connection = connect(path, "mode=ro" if read_only else "mode=rw")
        try:
            version = version_of(self._connection, path, migrations)
            if not read_only:
                self._migrate(version, migrations)
            elif version < len(migrations):
                raise StateError(f"{path} has an older format. Start the broker once to update it.")
        except BaseException:
            self._connection.close()
            raise

    def _migrate(self, version: int, migrations: Sequence[str]) -> None:
        try:
            for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
                self._connection.execute(f"PRAGMA {pragma}").fetchall()
            if version < len(migrations):
                upgrade(self._connection, version, migrations)
        except sqlite3.Error as error:
            raise explained(self._path, error) from error

    async def _run(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        values = [json.dumps(one) if type(one) is list else one for one in values]
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise explained(self._path, error) from error

    async def _run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise explained(self._path, error) from error

    async def _insert(self, sql: str, values: Sequence[object]) -> int:
        await self._run(sql, values)
        [(number,)] = await self._run("SELECT last_insert_rowid()")
        return int(number)

    async def _begin(self, mode: Mode) -> None:
        if mode not in (self._mode, "snapshot"):
            await self._run(f"PRAGMA synchronous = {'FULL' if mode == 'flushed' else 'NORMAL'}")
            self._mode = mode
        await self._run("BEGIN" if mode == "snapshot" else "BEGIN IMMEDIATE")

    async def _commit(self) -> None:
        await self._run("COMMIT")

    async def _roll_back(self) -> None:
        self._connection.rollback()

    async def tidy(self) -> bool:
        """Empties the journal, which a reader prevents."""
        patience = await self.value("PRAGMA busy_timeout")
        await self.run("PRAGMA busy_timeout = 200")  # the broker's event loop waits too
        try:
            return not await self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            await self.run(f"PRAGMA busy_timeout = {patience}")

    async def size(self) -> int:
        return int(await self.value("PRAGMA page_count") * await self.value("PRAGMA page_size"))

    async def rewrite(self) -> bool:
        await self.run("VACUUM")
        return await self.tidy()

    async def scrub(self) -> None:
        if not await self.rewrite():
            raise StateError(
                f"The records are erased, but {self._path}-wal is being read and may still hold "
                "their text. Run the command again when the reader has finished."
            )

    async def aclose(self) -> None:
        async with self._alone():
            self._connection.close()
