"""A working shell for a confined client: the user's own, with the programs on their PATH."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.paths import SYSTEM, homes, is_within
from flowseal.places.runtimes import find_runtime
from flowseal.sandbox.forkserver.plan import HOME, TOOL_ID

START_UP_FILES = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin"),
)
"""Hooks are run by a shell that reads these. They stay empty, since the user's own hold secrets."""

_PROGRAM_FOLDERS = ("bin", "sbin", ".bin")


def shell() -> str:
    choices = (os.environ.get("SHELL", ""), "/bin/bash", "/usr/bin/bash")
    usable = (one for one in choices if one.endswith(("/bash", "/zsh")) and os.path.exists(one))
    return next((one for one in usable if _is_within_any(os.path.realpath(one), SYSTEM)), "/bin/sh")


def accounts() -> bytes:
    return f"tool:x:{TOOL_ID}:{TOOL_ID}:tool:{HOME}:{shell()}\n".encode()


def programs(skipped: tuple[str, ...]) -> list[str]:
    """The code behind PATH. A folder that is not named as one for programs may hold anything."""
    found: dict[str, None] = {}
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if os.path.isdir(folder) and not _is_within_any(os.path.realpath(folder), skipped):
            found |= dict.fromkeys(_code_in(Path(folder), found))
    real = {path: os.path.realpath(path) for path in found}
    return [
        path
        for path in found
        if not _is_within_any(real[path], skipped)
        and not any(is_within(home, real[path]) for home in homes())
    ]


def _code_in(folder: Path, known: dict[str, None]) -> Iterator[str]:
    if folder.name == "shims" and (folder.parent / "versions").is_dir():
        yield str(folder.parent)
    if folder.name not in _PROGRAM_FOLDERS or _is_within_any(str(folder.resolve()), SYSTEM):
        return
    shown = {*known, *SYSTEM}
    with suppress(OSError):
        # One program of an installation brings all of it, and so spares the search for the rest.
        for program in sorted(folder.iterdir()):
            if not _is_within_any(os.path.realpath(program), tuple(shown)):
                with suppress(SandboxError):
                    shown.update(find_runtime([str(program)], {"PATH": _without_shims()}).paths)
    yield str(folder)
    # Within the folder, what is no link needs no mount of its own.
    yield from sorted(
        one for one in shown - {*SYSTEM} if Path(one).parent != folder or os.path.islink(one)
    )


def _without_shims() -> str:
    """Resolving a shim runs its manager."""
    return ":".join(one for one in os.get_exec_path() if not one.rstrip("/").endswith("/shims"))


def _is_within_any(path: str, folders: tuple[str, ...]) -> bool:
    return any(is_within(path, folder) for folder in folders)
