"""Each session's folder for a confined client's transcripts, which must not outlive its taint."""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from flowseal.places.folders import StateFolder

_FOLDER = "homes"


def make(folder: StateFolder, session: int) -> Path:
    home = folder.path / _FOLDER / str(session)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def sessions(folder: StateFolder) -> list[int]:
    return [int(one.name) for one in folder.path.glob(f"{_FOLDER}/*") if one.name.isdecimal()]


def remove(folder: StateFolder, session: int | None = None) -> None:
    """With no session, all of them."""
    home = folder.path / _FOLDER / str(session or "")
    if home.exists():
        # Whatever cannot be deleted is then at least no session's.
        ended = home.rename(folder.path / f"ended-{secrets.token_hex(8)}")
        with suppress(RecursionError):
            shutil.rmtree(ended, ignore_errors=True)


def remove_everybodys(folder: StateFolder) -> None:
    for path in (folder.path, *folder.path.glob("people/*")):
        remove(StateFolder(path))
