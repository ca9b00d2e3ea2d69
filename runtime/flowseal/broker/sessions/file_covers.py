"""Tells whether a sandbox is still kept from the private parts of its folders (flow rule 7).

What covers a part stays with that file, so it does not cover the new one that an editor saves. The
sandbox then ends itself, but only after a moment, in which a call could otherwise be answered.
"""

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
