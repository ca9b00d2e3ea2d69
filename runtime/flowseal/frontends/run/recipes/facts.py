"""Fills a recipe's templates. No I/O.

`{config.model_providers.$provider.base_url}` is a path into the facts. In it, `$provider` is the
text of another fact, and a name with `*` is a pattern that ignores case. A template gives one text
for each way of filling it, and so none if a fact is missing, empty or false.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

_FIELD = re.compile(r"\{([^{}]+)\}")


class Facts:
    def __init__(self, known: dict[str, Any], values: Mapping[str, list[str]]) -> None:
        self.known, self._values = known, values

    def every(self, templates: Iterable[str]) -> list[str]:
        found: list[str] = []
        for template in templates:
            parts = enumerate(_FIELD.split(template))
            choices = [self._texts(part) if index % 2 else [part] for index, part in parts]
            found += map("".join, product(*choices))
        return found

    def first(self, *templates: str) -> str:
        """Empty if none resolves."""
        return next(iter(self.every(templates)), "")

    def filled(self, tree: Any) -> Any:
        """A table leaves out each text that does not resolve."""
        if isinstance(tree, dict):
            pairs = ((self.first(key), self.filled(value)) for key, value in tree.items())
            return {key: value for key, value in pairs if key and value is not None}
        if isinstance(tree, list):
            return [self.filled(one) for one in tree]
        return next(iter(self.every([tree])), None) if isinstance(tree, str) else tree

    def matching(self, name: str, key: str) -> bool:
        """Whether a key answers to one name of a path."""
        if name.startswith("$"):
            return key in self._texts(name[1:])
        return fnmatchcase(key.lower(), name.lower()) if "*" in name else key == name

    def places(self, tree: Any, path: str) -> Iterator[tuple[str, ...]]:
        """The keys that lead to each value at the path."""
        name, _, rest = path.partition(".")
        for key in list(tree) if isinstance(tree, dict) else ():
            if self.matching(name, key):
                yield from (
                    (key, *more) for more in (self.places(tree[key], rest) if rest else [()])
                )

    def _texts(self, path: str) -> list[str]:
        if path in self._values:
            return self.every(self._values[path])[:1]
        found = (at(self.known, keys) for keys in self.places(self.known, path))
        return [str(one) for one in found if one and not isinstance(one, dict | list)]


def at(tree: Any, keys: Iterable[str]) -> Any:
    for key in keys:
        tree = tree[key]
    return tree
