"""What the paths that a client's tool names stand for on disk, and with whom each is shared."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from itertools import islice

from flowseal.flow import ANYONE, Parties
from flowseal.flow.parties import intersect
from flowseal.places.paths import ancestors, is_within, nearest

MOST_NAMES = 5000  # read under one folder, or for one pattern; many patterns get fewer each
MOST_BYTES = 1 << 20  # of one file
MOST_INDEX = 16 << 20  # bytes of git's list of files

_MAGIC = re.compile(r"[*?\[{]")
_OWN_FOLDER = re.compile("^/proc/(?:thread-)?self/cwd(?=/|$)")
_NO_FILE = re.compile(r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/\d+)")


def expanded(paths: Iterable[str], folder: str) -> list[str]:
    """Absolute, with links kept. A pattern gives its matches, or else the folder above them all."""
    whole = (os.path.join(folder, os.path.expanduser(p.partition("\0")[0])) for p in paths)
    ours = (_OWN_FOLDER.sub(lambda _: folder, path) for path in whole)
    files = [path for path in ours if not _NO_FILE.fullmatch(path)]
    budget = MOST_NAMES // max(1, sum(bool(_MAGIC.search(path)) for path in files) // 4)
    return sorted({one for path in files for one in _matches(path, budget)})


def real(paths: Iterable[str]) -> list[str]:
    return sorted(set(map(os.path.realpath, paths)))


def _matches(pattern: str, budget: int) -> list[str]:
    if not (magic := _MAGIC.search(pattern)) or os.path.lexists(pattern):
        return [pattern]
    top = pattern[: magic.start()].rpartition("/")[0]
    found = [top or "/"]
    for part in filter(None, pattern[len(top) :].split("/")):
        if "**" in part or "{" in part:
            return found
        above, found = found, []
        for folder in above:
            # A name may hold brackets, as `[id]` does in a web project.
            if not _MAGIC.search(part) or os.path.lexists(os.path.join(folder, part)):
                found.append(os.path.join(folder, part))
                continue
            entries = _entries(folder, budget)
            if (budget := budget - len(entries) - 1) < 0:
                return [top or "/"]
            shown = (one for one in entries if part[0] == "." or one.name[0] != ".")
            glob = part.replace("[^", "[!")
            found += (one.path for one in shown if fnmatch.fnmatchcase(one.name, glob))
    return list(filter(os.path.lexists, found)) or [pattern]


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return list(islice(listing, most))
    return []


def existing_part(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def repository(folder: str) -> str:
    """The top of the git repository that it lies in, if any."""
    real = os.path.realpath(folder)
    return next((p for p in (real, *ancestors(real)) if os.path.exists(f"{p}/.git")), "")


def project(folder: str) -> str:
    """The real path of its repository, or its own. A home folder or a hidden one is no project."""
    home, real = os.path.realpath(os.path.expanduser("~")), os.path.realpath(folder)
    if (top := repository(folder)) and not is_within(home, top):
        return top
    return "" if is_within(home, real) or real.startswith((f"{home}/.", "/etc")) else real


def is_tracked(path: str, top: str) -> bool:
    """Whether git's index seems to have it, or something in it."""
    with suppress(OSError):
        if os.path.isfile(index := f"{top}/.git/index"):
            name = re.escape(os.fsencode(os.path.relpath(path, top)))
            with open(index, "rb") as file:
                return bool(re.search(name + rb"(?<!/%s)[/\0]" % name, file.read(MOST_INDEX)))
    return False


def arrived_in(folder: str, since: int) -> list[str]:
    """The files that have changed below it. If it is too large, what has changed at its top."""
    if (changed := changed_in(folder, since)) is not None:
        return [path for path in changed if not os.path.isdir(path)]
    found = []
    for entry in _entries(folder, MOST_NAMES):
        with suppress(OSError):
            found += [entry.path] * (entry.stat(follow_symlinks=False).st_ctime_ns >= since)
    return found


def changed_in(folder: str, since: int) -> list[str] | None:
    """The files and folders below it that have changed. None if there are too many to tell."""
    waiting, changed, budget = [folder], [], MOST_NAMES
    while waiting:
        entries = _entries(waiting.pop(), budget)
        if (budget := budget - len(entries)) <= 0:
            return None
        for entry in entries:
            with suppress(OSError):
                waiting += [entry.path] * entry.is_dir(follow_symlinks=False)
                changed += [entry.path] * (entry.stat(follow_symlinks=False).st_ctime_ns >= since)
    return changed


def text_of(path: str) -> str:
    """The start of a regular file. Anything else might never end."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return (file.read(MOST_BYTES) or b"").decode("utf-8-sig", errors="replace")
    return ""


def sharers(path: str, shared: Mapping[str, Parties]) -> Parties:
    """Those who see what is written at a real path."""
    return nearest(path, shared) or frozenset()


def readers(paths: Iterable[str], shared: Mapping[str, Parties]) -> Parties:
    """Those who may read all of these real paths, with all that lies in them."""
    parts = (one for path in paths for one in (path, *(p for p in shared if is_within(p, path))))
    return reduce(intersect, {sharers(one, shared) for one in parts}, frozenset({ANYONE}))
