"""Turns the policy's paths into real ones, and works out with whom each part is shared."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from flowseal.flow import Folder, Parties, Party, includes
from flowseal.flow.parties import intersect
from flowseal.flow.separation import Lots
from flowseal.places.paths import absolute, ancestors, nearest
from flowseal.policy.compiling.unlisted_parts import history_of, matching, namesakes
from flowseal.policy.reading.placeholder import PLACEHOLDER
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import FolderTable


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

    @property
    def lots(self) -> Lots | None:
        """If it was written with `{user}`, the first name that has it, in the folder above that."""
        template = self.place.template or ""
        if not (found := PLACEHOLDER.search(template)):
            return None
        start = template.rfind("/", 0, found.start()) + 1
        parent = os.path.realpath(absolute(template[:start] or ".", self.place.folder))
        return Lots(parent, template[start:].partition("/")[0])

    def absence(self) -> str | None:
        """Why the path cannot be used, with the fix; None if it can, or can for some people."""
        if lots := self.lots:
            fault = (
                f"names {quoted(self.place.template or '')}, but there is no folder {lots.parent} "
                "to hold each person's. Create it, or correct the path."
            )
            return None if os.path.isdir(lots.parent) else fault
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

    def __init__(self, place: Place, paths: Mapping[str, FolderTable]) -> None:
        self.listed: dict[str, ListedPath] = {}
        self.parties: dict[str, Parties] = {}
        self._named: set[str] = set()  # in a warning
        for written, table in paths.items():
            if table.shared_with is None:
                continue
            path = ListedPath.at(place.at(written), written)
            parties = frozenset(table.shared_with)
            if self.parties.setdefault(path.real, parties) != parties:
                other = quoted(self.listed[path.real].written)
                path.place.error(f"is the same place as {other}, shared differently. Keep one.")
            self.listed.setdefault(path.real, path)
        for path in self.listed.values():
            # A mistyped entry would leave a shared folder counted as private, or the reverse.
            is_pattern = any(mark in path.written for mark in "*?[{")
            if is_pattern and not os.path.exists(path.absolute) and self._leaves_out_a_sharer(path):
                path.place.error(self._fix_for_pattern(path))
            elif reason := path.absence():
                path.place.warn(reason)
        for part in self.private_parts():
            self._look_for_copies(self.listed[part])

    def _leaves_out_a_sharer(self, path: ListedPath) -> bool:
        sharers = frozenset[Party]().union(*self.parties.values())
        return not all(includes(self.parties[path.real], one) for one in sharers)

    def _fix_for_pattern(self, pattern: ListedPath) -> str:
        found = ", ".join(map(quoted, matching(pattern.absolute)))
        return (
            "is a pattern, which would keep nothing private: only ~ is expanded, not variables or "
            f"patterns. Give each file an entry with its full path{found and f': {found}'}."
        )

    def _look_for_copies(self, part: ListedPath) -> None:
        parties = self.parties[part.real]

        def is_wider(path: str) -> bool:
            return not all(includes(parties, one) for one in self.of(path))

        if (history := history_of(part.real)) and is_wider(history):
            self.parties[history] = intersect(parties, self.of(history))
            self.listed.setdefault(history, replace(part, absolute=history, real=history))
            part.place.warn(
                f"is tracked by git, so {history} is private too, and no tool can commit. Run "
                "`git rm --cached` on it, add it to .gitignore, and change any secret that was "
                "committed, since the history will then count as shared."
            )
        top = next(folder for folder in (*ancestors(part.real), "/") if folder in self.parties)
        found = [
            p
            for p in namesakes(part.real, top)
            if is_wider(p) and p not in {*self._named, *self.listed}
        ]
        if found:
            self._named.update(found)
            part.place.warn(
                f"does not cover {', '.join(map(quoted, found))}. Give each an entry of its own, "
                "or it is shared like its folder."
            )

    def private_parts(self) -> list[str]:
        """The entries that leave out somebody with whom the folder around them is shared."""
        return [
            real
            for real, parties in self.parties.items()
            if not all(includes(parties, one) for one in self.of(os.path.dirname(real)))
        ]

    def of(self, real: str) -> Parties:
        return nearest(real, self.parties) or frozenset()

    def folders(self, read: Iterable[str], write: Iterable[str]) -> tuple[Folder, ...]:
        """One folder for each data path, and for each `[paths]` entry below one."""
        writable = dict.fromkeys(read, False) | dict.fromkeys(write, True)
        below = (real for real in self.parties if nearest(real, writable) is not None)
        return tuple(
            Folder(real, bool(nearest(real, writable)), self.of(real))
            for real in sorted({*writable, *below})
        )
