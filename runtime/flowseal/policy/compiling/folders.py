"""Turns the policy's paths into real ones, and works out with whom each part is shared."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TypeVar

from flowseal.flow import Folder, Parties, includes
from flowseal.policy.reading.lines import Place
from flowseal.policy.reading.problems import Findings, quoted
from flowseal.policy.reading.schema import PathTable

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class ListedPath:
    place: Place
    written: str
    absolute: str
    real: str

    @classmethod
    def at(cls, place: Place, written: str, base: Path) -> "ListedPath":
        path = absolute(written, base)
        return cls(place, written, path, os.path.realpath(path))


def absolute(written: str, base: Path) -> str:
    """Keeps symlinks, except before a `..`, whose meaning depends on where they lead."""
    parts = (base / os.path.expanduser(written)).parts[1:]
    cut = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=0)
    return os.path.join(os.path.realpath(PurePath("/", *parts[:cut])), *parts[cut:])


def nearest(path: str, table: Mapping[str, _T]) -> _T | None:
    """The entry for this path, else for the closest folder above it."""
    while path not in table and path != "/":
        path = os.path.dirname(path)
    return table.get(path)


def absence(path: ListedPath) -> str | None:
    """Why the path cannot be used, with the fix; None if it can."""
    shown = quoted(path.written)
    if path.written != path.absolute:
        shown += f" ({path.absolute})"
    try:
        os.stat(path.absolute)
    except (FileNotFoundError, NotADirectoryError):
        fix = "Create it, or correct the path."
        if path.written != path.written.strip():
            fix = "Remove the space around it."
        elif any(mark in path.written for mark in "$*?"):
            fix = "Only ~ is expanded, not variables or patterns; write the path in full."
        return f"names {shown}, which does not exist. {fix}"
    except OSError as error:
        return f"names {shown}, which cannot be reached: {error.strerror}. Correct or remove it."
    return None


class Sharing:
    """The `[paths]` table, by real path."""

    def __init__(self, paths: Mapping[str, PathTable], base: Path, findings: Findings) -> None:
        self.listed: dict[str, ListedPath] = {}
        self._parties: dict[str, Parties] = {}
        for written, table in paths.items():
            path = ListedPath.at(("paths", written), written, base)
            parties = frozenset(table.shared_with)
            if self._parties.setdefault(path.real, parties) != parties:
                other = quoted(self.listed[path.real].written)
                findings.error(
                    path.place, f"is the same place as {other}, shared differently. Keep one."
                )
            self.listed.setdefault(path.real, path)
        parts = self.private_parts()
        for path in self.listed.values():
            # A mistyped entry would leave a shared folder counted as private, or the reverse.
            if reason := absence(path):
                is_pattern = path.real in parts and any(mark in path.written for mark in "*?")
                (findings.error if is_pattern else findings.warn)(path.place, reason)

    def private_parts(self) -> list[str]:
        """The entries that leave out somebody with whom the folder around them is shared."""
        return [
            real
            for real, parties in self._parties.items()
            if not all(includes(parties, one) for one in self.of(os.path.dirname(real)))
        ]

    def of(self, real: str) -> Parties:
        return nearest(real, self._parties) or frozenset()

    def folders(self, read: Iterable[str], write: Iterable[str]) -> tuple[Folder, ...]:
        """One folder for each data path, and for each `[paths]` entry below one."""
        writable = dict.fromkeys(read, False) | dict.fromkeys(write, True)
        below = (real for real in self._parties if nearest(real, writable) is not None)
        return tuple(
            Folder(real, bool(nearest(real, writable)), self.of(real))
            for real in sorted({*writable, *below})
        )
