"""Opens and migrates the database, and runs transactions on it."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flowseal.state.files import StateError, connect, create, damaged, explained, version_of, vet
from flowseal.state.migrations import MIGRATIONS, upgrade

__all__ = ["Database", "StateError"]


class Database:
    def __init__(
        self, path: Path, migrations: Sequence[str] = MIGRATIONS, *, read_only: bool = False
    ) -> None:
        """Reading needs no lock on the folder, so it works beside a broker or without one."""
        self.path = path
        self._after_commit: list[Callable[[], object]] = []
        self._flushing: bool | None = None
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
        for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
            self.run(f"PRAGMA {pragma}")
        try:
            if version < len(migrations):
                upgrade(self._connection, version, migrations)
        except sqlite3.Error as error:
            raise explained(self.path, error) from error

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[None]:
        """All or nothing, and never open across an `await`. An inner one joins the outer one.

        Every commit survives the broker's death. With `flush` it survives a power cut too.
        """
        if self._connection.in_transaction:
            yield
            return
        if flush != self._flushing:
            self.run(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
            self._flushing = flush
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        except BaseException:
            self._after_commit.clear()
            self._connection.rollback()
            raise
        actions, self._after_commit = self._after_commit, []
        for action in actions:
            action()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads within it see one moment, whatever a broker writes meanwhile."""
        self.run("BEGIN")
        try:
            yield
        finally:
            self._connection.rollback()

    def scrub(self) -> None:
        """Rewrites the files, so that no deleted text stays in a free page or in the journal."""
        self.run("VACUUM")
        if not self.empty_journal():
            raise StateError(
                f"The records are erased, but {self.path}-wal is being read and may still hold "
                "their text. Run the command again when the reader has finished."
            )

    def empty_journal(self) -> bool:
        """Whether it could be done, which a reader prevents."""
        [(patience,)] = self.run("PRAGMA busy_timeout")
        self.run("PRAGMA busy_timeout = 200")  # the broker's event loop waits too
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run(f"PRAGMA busy_timeout = {patience}")

    def after_commit(self, action: Callable[[], object]) -> None:
        """Copies in memory change here, so that they never run ahead of the disk."""
        self._after_commit.append(action)

    def run(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._connection.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise explained(self.path, error) from error

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise explained(self.path, error) from error

    def insert(self, sql: str, *values: object) -> int:
        """Runs an INSERT and gives the new row's id."""
        try:
            return self._connection.execute(sql, values).lastrowid or 0
        except sqlite3.Error as error:
            raise explained(self.path, error) from error

    def damaged(self, cause: str) -> StateError:
        return damaged(self.path, cause)

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(sql, *values)
        return rows[0][0] if rows else None

    def close(self) -> None:
        self._connection.close()
