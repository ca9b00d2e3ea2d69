"""Settles where a server starts and saves, and says how that differs from before."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from flowseal.sandbox.protected import IN_HOME
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation, small_text
from flowseal.setup.importing.paths import is_everyday_folder

_PLACES = (".*", ".config/*", ".local/share/*", ".local/state/*")
_QUOTED = re.compile(r"""["'`/](\.?[\w-]+(?:\.\w+)?)(?=["'`/])""")
_MOST_NAMED = 5


def settle(
    name: str, call: Invocation, draft: Draft, program: str, scripts: Sequence[Path]
) -> None:
    """For a server with no profile, once its paths are listed."""
    table = draft.table
    seen = [Path(path) for key in ("program", "read", "write") for path in table[key]]
    if not table["cwd"] and call.workspace and _lies_in(call.workspace, seen):
        table["cwd"] = str(call.workspace)
    draft.notes += _about_the_folder(call, draft, seen)
    own = call.env.get("HOME") or "~"
    if (
        own[:1] in "/~"
        and "\0" not in own
        and (home := call.locate(own)).is_dir()
        and not is_everyday_folder(home)
    ):
        table["home"] = str(home)
        return
    table["home"] = True
    names = [name, draft.wanted.name.rpartition("/")[2] if draft.wanted else Path(program).name]
    saved = set(_saved_before(names, scripts)) - {*seen, *Path(program).parents}
    found = sorted(saved - {Path.home() / name for name in IN_HOME})[:_MOST_NAMED]
    such_as = f", such as {', '.join(map(str, found))}" if found else ""
    draft.notes.append(
        "Its home (~) is now a folder of its own, which is kept and labelled. It does not see what "
        f"it saved in yours before{such_as}. To give it that back, list it in `write`."
    )


def _lies_in(folder: Path, paths: Sequence[Path]) -> bool:
    return any(folder.is_relative_to(path) for path in paths)


def _about_the_folder(call: Invocation, draft: Draft, seen: Sequence[Path]) -> Iterator[str]:
    table, folder = draft.table, call.cwd or call.workspace
    code, writable = ([*map(Path, table[key])] for key in ("program", "write"))
    if folder is None:
        yield "Its working folder is its home, not the client's. To change that, set `cwd`."
    elif _lies_in(folder, code):
        yield (
            f"Its working folder {folder} holds its code, so no tool can change it. If it saves "
            "files there, list them or their subfolder in `write`."
        )
    elif not _lies_in(folder, seen):
        kind = "working folder" if call.cwd else "project"
        some = ", but for the paths above" if any(p.is_relative_to(folder) for p in seen) else ""
        starts = "" if table["cwd"] else " Its working folder is its home."
        yield (
            f"It does not see its {kind} {folder}{some}.{starts} If it works on that, add it to "
            "`read` or `write`, and name it in `cwd`. It can then have only `trusted` hosts."
        )
    elif not _lies_in(folder, writable):
        yield f"It can only read its working folder {folder}."


def _saved_before(names: Sequence[str], scripts: Sequence[Path]) -> Iterator[Path]:
    """What in the user's home has the server's name, or is named in its script.

    That gives it no right to them, since a package chooses its own name.
    """
    quoted: set[str] = set()
    for script in scripts:
        with suppress(Untakeable):
            quoted.update(_QUOTED.findall(small_text(script)))
    cores = set(map(_core, names)) - {""}
    for place in _PLACES:
        for path in Path.home().glob(place):
            is_named = path.name in quoted or _core(path.stem) in cores
            if is_named and not is_everyday_folder(path):
                yield path


def _core(name: str) -> str:
    return "".join(w for w in re.findall(r"[a-z\d]+", name.lower()) if w not in ("mcp", "server"))
