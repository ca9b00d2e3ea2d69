"""Finds where a shared folder may hold a private file's content under a name that is not listed."""

import glob
import os
import re
from contextlib import suppress
from itertools import islice

from flowseal.places.paths import ancestors

_DEPTHS = ("", "*/", "*/*/", "*/*/*/")
_MOST_FOUND = 10
_INDEX_BYTES = 64 << 20
_BELOW = rb"(?:\0|/(?!\.git(?:keep|ignore)\0))"  # the path itself, or a file with content in it
_EXAMPLES = ("example", "sample", "template", "dist", "defaults")


def matching(pattern: str) -> list[str]:
    """The first files that a pattern means. `**` is followed for three levels."""
    deep = re.sub(r"(\*\*/)+", "\0", pattern, count=1)
    patterns = dict.fromkeys(deep.replace("\0", depth) for depth in _DEPTHS)
    found = (path for one in patterns for path in sorted(glob.glob(one)))
    return list(islice((path for path in found if "/node_modules/" not in path), _MOST_FOUND))


def namesakes(part: str, top: str) -> list[str]:
    """For `.env`, such files as `.env.local` and `packages/x/.env`."""
    name = os.path.basename(part)
    if not name.startswith(".env"):
        return []
    found = matching(f"{glob.escape(top)}/**/.env*")
    return [p for p in found if os.path.isfile(p) and not p.endswith((*_EXAMPLES, ".envrc"))]


def history_of(part: str) -> str | None:
    """The git folder that tracks this path, and so has copies of it."""
    for worktree in ancestors(part):
        index = f"{worktree}/.git/index"
        with suppress(OSError):
            if os.path.isfile(index):
                with open(os.open(index, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    entries = file.read(_INDEX_BYTES) or b""
                # An entry's path follows two bytes that end with its length.
                name = re.escape(os.fsencode(os.path.relpath(part, worktree)))
                if re.search(rb"(?s)(?<=\0.)" + name + _BELOW, entries):
                    return os.path.realpath(f"{worktree}/.git")
    return None
