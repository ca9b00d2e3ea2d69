"""Tells whether a sandbox's view of the folders around private parts still holds (flow rule 7).

What covers a part stays with that file, so it does not cover the new one that an editor saves. A
sandbox therefore sees those folders as they were at its start, and is replaced when they change.
"""

import os
from collections.abc import Iterable
from contextlib import suppress

from flowseal.flow import Reach
from flowseal.places.paths import inode_at


class Covers:
    def __init__(self, reach: Reach | None = None, *, are_made: bool = True) -> None:
        """Made before the sandbox is planned. Outside a sandbox, none `are_made`."""
        self._files = {part.path: inode_at(part.path) for part in (reach.hidden if reach else ())}
        self._hold = are_made or not self._files

    def hold(self) -> bool:
        """Once false, it stays so."""
        self._hold &= all(inode_at(path) == file for path, file in self._files.items())
        return self._hold


class Listings:
    def __init__(self, folders: Iterable[str]) -> None:
        """Made before the sandbox is planned."""
        self._stamps = {folder: _stamp(folder) for folder in folders}

    def are_current(self) -> bool:
        return all(_stamp(folder) == stamp for folder, stamp in self._stamps.items())


def _stamp(folder: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.lstat(folder)
        return status.st_ino, status.st_ctime_ns
    return None
