"""What a client's own tool would destroy, less what is plainly no loss (flow rule 11).

That is what is absent, what a build makes again, and what the same session has made. That git
ignores a file shows nothing: it ignores `.env` too.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action
from flowseal.flow.commands import Removal
from flowseal.flow.integrity.steering import Role, Value
from flowseal.flow.stores import lies_in, share_data, within
from flowseal.places.paths import ancestors

MOST_MADE = 1000  # paths of one session; to forget one only adds a question

_CACHE = re.compile(
    r"__pycache__|node_modules|\.(?:\w+_cache|tox|nox|DS_Store)|.*\.(?:py[co]|egg-info)"
)
# Elsewhere than in a project, or if git tracks it, such a name may be anything.
_PRODUCT = re.compile(
    r"_?build|dist|target|out|htmlcov|\.?coverage|\.?venv|\.(?:[\w-]*cache|next|nuxt|turbo|gradle)"
    r"|.*\.(?:o|a|so|class|log|tmp|orig|rej|swp|tsbuildinfo)"
)


@dataclass(slots=True)
class Made:
    """The real paths that a session's own tools have made, each with the links that it is from."""

    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def note(self, action: Action) -> None:
        """Before the action runs."""
        effects = action.effects
        for path in (*action.writes, *disk.real(effects.folders)):
            there = disk.existing_part(path)
            if there != path:
                top = os.path.join(there, os.path.relpath(path, there).partition("/")[0])
                self.paths |= {top: (), path: effects.links}
            elif effects.links and path in self.paths:
                self.paths[path] = effects.links
        while len(self.paths) > MOST_MADE:
            del self.paths[next(iter(self.paths))]

    def disown(self, places: Iterable[str]) -> None:
        for place in places:
            self.paths = {p: x for p, x in self.paths.items() if not share_data(p, place)}


class Losses:
    def __init__(self, action: Action, made: Made) -> None:
        self._action, self._made = action, made
        self._project = disk.project(action.folder)

    def targets(self) -> Iterator[Value]:
        effects = self._action.effects
        removed = [path for one in effects.removals for path in (one.path, *self._real(one.path))]
        # What is moved to where nothing is missed could then be removed unasked.
        moved = (
            Removal(old)
            for old, new in effects.moves
            if any(share_data(new, path) for path in removed) or self._is_rebuilt(new)
        )
        for one in sorted({*effects.removals, *moved}, key=str):
            if self._is_a_loss(one):
                folder = [one.path.removesuffix("/*")] * one.path.endswith("/*")
                names = [os.path.join(one.path, name) for name in sorted(one.only)] or [one.path]
                yield from (Value(Role.TARGET, name, aliases=tuple(folder)) for name in names)
        for loss in effects.losses:
            yield Value(Role.TARGET, loss.name, aliases=loss.aliases, verbs=loss.verbs)

    def filled(self) -> list[str]:
        """The real paths to which it moves something that would be missed."""
        moves = self._action.effects.moves
        return disk.real(new for old, new in moves if self._is_a_loss(Removal(old)))

    def _real(self, pattern: str) -> list[str]:
        return disk.real(disk.expanded([pattern], self._action.folder))

    def _is_a_loss(self, removal: Removal) -> bool:
        return any(
            os.path.lexists(path)
            and not within(path, self._made.paths)
            and not all(
                self._is_rebuilt(os.path.normpath(os.path.join(path, name)))
                for name in removal.only or [""]
            )
            for path in self._real(removal.path)
        )

    def _is_rebuilt(self, path: str) -> bool:
        project = self._project
        if lies_in(path, os.path.realpath(os.path.expanduser("~/.cache"))):
            return not (project and share_data(path, project))
        for place in (path, *ancestors(path)):
            name = os.path.basename(place)
            if project and lies_in(project, place):
                break
            if _CACHE.fullmatch(name) or os.path.isfile(f"{place}/CACHEDIR.TAG"):
                return True
            if project and lies_in(place, project) and _PRODUCT.fullmatch(name):
                return not disk.is_tracked(place, project)
        return False
