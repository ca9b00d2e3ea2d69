"""Copies the state out, and back in."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder
from flowseal.state import homes
from flowseal.state.database import Database, StateError
from flowseal.state.folder import claim
from flowseal.state.log import Entry, Log
from flowseal.state.questions import Questions
from flowseal.state.records import Records
from flowseal.state.sqlite.engine import Sqlite
from flowseal.state.sqlite.files import journal_of, put_in_place

RESTORED = Entry("restored", note="later entries, labels and tokens are gone")


async def back_up(folder: StateFolder, target: Path) -> None:
    """Works beside a running broker."""
    if not folder.database.exists():
        raise UsageError(f"There is no state at {folder.database}.")
    if os.path.lexists(target) or not target.absolute().parent.is_dir():
        raise UsageError(f"{target} exists, or its folder does not. Name a new file.")
    with _draft(target.absolute().parent) as copy:
        async with aclosing(Sqlite(folder.database, read_only=True)) as database:
            await database.run("VACUUM INTO ?", str(copy))
        async with aclosing(Sqlite(copy)) as database:
            await Records(database).check_packed()
            await _withdraw_leave(database)
            await database.run("PRAGMA journal_mode = DELETE")
        put_in_place(copy, target)


async def restore(folder: StateFolder, source: Path) -> Path | None:
    """Gives the folder into which the state that was there has been moved, if there was any."""
    if not source.is_file():
        raise UsageError(f"There is no file {source}. Name one that `flowseal state backup` wrote.")
    with claim(folder), _draft(folder.path) as copy:
        shutil.copyfile(source, copy)
        # A state that was set aside after a crash has its latest labels there.
        if journal_of(source).exists():
            shutil.copyfile(journal_of(source), journal_of(copy))
        try:
            async with aclosing(Sqlite(copy)) as database:
                await Records(database).check_packed()
                await _withdraw_leave(database)
                await Log(database).add(RESTORED)
        except StateError as error:
            cause = str(error).replace(str(copy), str(source)).partition(". ")[0]
            raise StateError(f"{cause}. Nothing was restored.") from None
        homes.remove(folder)  # They may know more than their sessions did when the copy was made.
        aside = set_aside(folder, "replaced") if _files_of(folder) else None
        put_in_place(copy, folder.database)
    return aside


async def _withdraw_leave(database: Database) -> None:
    """A conversation may have read more since the copy was made, and consent been revoked."""
    async with database.transaction():
        await database.run("DELETE FROM tokens")
        await database.run("DELETE FROM peoples_tokens")
        await Questions(database).drop_all()
        query = "UPDATE consents SET expires = min(expires, ?) WHERE status IN (?, ?)"
        await database.run(query, time.time(), "pending", "approved")


def _files_of(folder: StateFolder) -> list[Path]:
    """The journal comes first: left beside a new database, it would be played into that."""
    files = [journal_of(folder.database), Path(f"{folder.database}-shm"), folder.database]
    return list(filter(os.path.lexists, files))


def set_aside(folder: StateFolder, why: str) -> Path:
    aside = Path(tempfile.mkdtemp(prefix=time.strftime(f"{why}-%Y%m%d-"), dir=folder.path))
    for file in _files_of(folder):
        file.rename(aside / file.name)
    return aside


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".flowseal-", dir=parent) as scratch:
        (copy := Path(scratch, "state.db")).touch(0o600)
        yield copy
