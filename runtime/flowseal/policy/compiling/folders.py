"""Turns the policy's paths into real ones, and works out with whom each part is shared."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flowseal.flow import Folder, Parties, includes
from flowseal.places.paths import absolute, nearest
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import PathTable


@dataclass(frozen=True, slots=True)
class ListedPath:
    place: Place
    written: str
    absolute: str
    real: str

    @classmethod
    def at(cls, place: Place, written: str) -> "ListedPath":
        path = absolute(written, place.folder)
        return cls(place, written, path, os.path.realpath(path))

    def absence(self) -> str | None:
        """Why the path cannot be used, with the fix; None if it can."""
        shown = quoted(self.written)
        if self.written != self.absolute:
            shown += f" ({self.absolute})"
        try:
            os.stat(self.absolute)
        except (FileNotFoundError, NotADirectoryError):
            fix = "Create it, or correct the path."
            if self.written != self.written.strip():
                fix = "Remove the space around it."
            elif any(mark in self.written for mark in "$*?"):
                fix = "Only ~ is expanded, not variables or patterns; write the path in full."
            return f"names {shown}, which does not exist. {fix}"
        except OSError as error:
            return (
                f"names {shown}, which cannot be reached: {error.strerror}. Correct or remove it."
            )
        return None


class Sharing:
    """The `[paths]` table, by real path."""

    def __init__(self, place: Place, paths: Mapping[str, PathTable]) -> None:
        self.listed: dict[str, ListedPath] = {}
        self._parties: dict[str, Parties] = {}
        for written, table in paths.items():
            path = ListedPath.at(place.at(written), written)
            parties = frozenset(table.shared_with)
            if self._parties.setdefault(path.real, parties) != parties:
                other = quoted(self.listed[path.real].written)
                path.place.error(f"is the same place as {other}, shared differently. Keep one.")
            self.listed.setdefault(path.real, path)
        parts = self.private_parts()
        for path in self.listed.values():
            # A mistyped entry would leave a shared folder counted as private, or the reverse.
            if reason := path.absence():
                is_pattern = path.real in parts and any(mark in path.written for mark in "*?")
                (path.place.error if is_pattern else path.place.warn)(reason)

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
