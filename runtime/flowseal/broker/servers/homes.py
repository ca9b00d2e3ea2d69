"""What a server finds under `~`, and what becomes of the files that it saves there."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from flowseal.flow.stores import within
from flowseal.messages.errors import FlowsealError
from flowseal.policy.model import Server
from flowseal.sandbox.forkserver.plan import HOME
from flowseal.sandbox.spec import Spec

NOT_KEPT = (
    "it saved files in its home (~), which are lost when its sandbox ends. Set `home = true` to "
    "keep them, or `home = false` if they do not matter."
)
_CACHES = (".cache", ".npm")
_MOST_SEARCHED = 32  # folders, and names in each, after every call


def make(server: Server) -> None:
    """Its home, and the folders that it writes for this person alone."""
    for path, parent in server.to_make:
        with suppress(OSError):  # the sandbox's start says what is missing
            os.close(_made_in(parent, Path(path).relative_to(parent).parts))
    if (home := server.reach.home) is None:
        return
    try:
        with suppress(FileExistsError):
            os.makedirs(home, mode=0o700)
            Path(f"{home}.made").write_text(_changed(home))
    except OSError as error:
        raise FlowsealError(f"Cannot make {home}, a server's home: {error.strerror}.") from None
    for name, path in _shortcuts(server).items():
        with suppress(OSError):  # the server has put something of its own there
            _link(home, name, path)


def furnished(spec: Spec, server: Server) -> Spec:
    """A sandbox that is trusted with more than the server's hearers leaves nothing in its home."""
    make(server)  # the user may have removed it
    if server.reach.home and not server.routes.only and server.view != "unhidden":
        return replace(spec, furniture=replace(spec.furniture, kept={HOME: server.reach.home}))
    links = {f"{HOME}/{name}": path for name, path in _shortcuts(server).items()}
    return replace(spec, furniture=replace(spec.furniture, links=links))


def has_no_source_yet(server: Server) -> bool:
    """Whether its only source is a home that nothing was ever put in. No tool can reset a ctime."""
    reach = server.reach
    if not reach.home or reach.folders[1:] or reach.network or reach.custodians or server.secrets:
        return False
    with suppress(OSError, ValueError):
        return Path(f"{reach.home}.made").read_text() == _changed(reach.home)
    return False


def holds_files(sandbox_pid: int) -> bool:
    """For a home that is not kept."""
    folders = [f"/proc/{sandbox_pid}/root{HOME}"]
    for folder in islice(folders, _MOST_SEARCHED):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_SEARCHED):
                if entry.is_file(follow_symlinks=False):
                    return True
                if entry.is_dir(follow_symlinks=False) and entry.name not in _CACHES:
                    folders.append(entry.path)
    return False


def _changed(folder: str) -> str:
    return str(os.stat(folder).st_ctime_ns)


def _shortcuts(server: Server) -> dict[str, str]:
    """A data path in the user's home has the same place in the server's, by a link."""
    home = os.path.expanduser("~").rstrip("/") + "/"
    paths = {path for path in (*server.read, *server.write) if path.startswith(home)}
    return {path.removeprefix(home): path for path in paths if not within(path, paths - {path})}


def _link(home: str, name: str, target: str) -> None:
    *above, last = name.split("/")
    folder = _made_in(home, above)
    try:
        os.symlink(target, last, dir_fd=folder)
    finally:
        os.close(folder)


def _made_in(top: str, names: Sequence[str]) -> int:
    """Makes and opens each folder in the last. Follows no link, since a tool may have made any."""
    folder = os.open(top, os.O_PATH | os.O_DIRECTORY)
    for name in names:
        try:
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
            inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        finally:
            os.close(folder)
        folder = inner
    return folder
