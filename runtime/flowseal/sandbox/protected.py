"""Finds the files through which a tool could later run code outside its sandbox."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from flowseal.places.paths import ancestors, homes

SEARCH_ENTRIES = 200_000
"""How many names are read under each listed folder, nearest first."""
_ENTRIES_IN_PROTECTED_FOLDER = 256
_CONFIG_BYTES = 1 << 20

_FOLDER, _EMPTY, _JSON = None, b"", b"{}\n"
# Bash reads only the first login file that exists, so these two pass it on to the next.
_LOGIN = b"if [ -r ~/.profile ]; then . ~/.profile; fi\n"
_PROFILE = b"if [ -r ~/.bash_login ]; then . ~/.bash_login; else " + _LOGIN.rstrip() + b"; fi\n"

# Each path in a home folder, with what stands in for it while it is missing.
IN_HOME: dict[str, bytes | None] = {
    ".bash_profile": _PROFILE,
    ".bash_login": _LOGIN,
    **dict.fromkeys((".profile", ".bashrc", ".bash_aliases", ".bash_logout"), _EMPTY),
    **dict.fromkeys((".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout"), _EMPTY),
    **dict.fromkeys((".xprofile", ".xsessionrc", ".pam_environment", ".gitconfig"), _EMPTY),
    **dict.fromkeys((".ssh", ".bashrc.d", ".config/git", ".config/fish"), _FOLDER),
    **dict.fromkeys((".config/autostart", ".config/environment.d"), _FOLDER),
    **dict.fromkeys((".config/systemd", ".local/share/systemd", ".local/bin"), _FOLDER),
    **dict.fromkeys((".claude", ".codex", ".cursor", ".gemini", ".codeium", ".copilot"), _FOLDER),
    **dict.fromkeys((".config/Claude", ".config/Code/User", ".config/zed"), _FOLDER),
    ".claude.json": _JSON,
}
# Protected wherever they exist: a project has its own, and a folder may be somebody's home.
_ANYWHERE = frozenset(
    {name for name in IN_HOME if "/" not in name}
    | {".mcp.json", "claude_desktop_config.json", ".vscode", ".envrc"}
    | {".cshrc", ".tcshrc", ".login", ".kshrc", ".xinitrc", ".xsession"}
)
_NOT_SEARCHED = frozenset({"node_modules", "__pycache__", "site-packages"})
_GIT_PATH_SETTING = re.compile(r'(?im)^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"#;\r\n\0]+)')


@dataclass
class Findings:
    protected: set[str] = field(default_factory=set)
    placeholders: dict[str, bytes | None] = field(default_factory=dict)
    """Protected paths that must also be kept from being created."""
    banned: set[str] = field(default_factory=set)


def home_placeholders() -> set[str]:
    """Every path in a home folder at which a placeholder may stand."""
    names = {part for name in IN_HOME for part in (f"/{name}", *ancestors(f"/{name}"))}
    return {os.path.realpath(home + name) for home in homes() for name in names}


def find_protected(writable: Iterable[str]) -> Findings:
    found = Findings()
    for home in homes():
        found.placeholders.update({os.path.join(home, n): text for n, text in IN_HOME.items()})
    if os.path.isabs(config := os.environ.get("XDG_CONFIG_HOME", "")):
        found.protected.update(
            config + name.removeprefix(".config") for name in IN_HOME if name.startswith(".config/")
        )
    for root in writable:
        for above in ancestors(root):
            if os.path.lexists(f"{above}/.git"):
                _note_worktree(found, above)
        for folder, entries in _walk(root):
            # A tool could close a folder to this search, and open it again once it runs.
            if not os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder):
                found.protected.add(folder)
            names = {entry.name for entry in entries}
            found.protected.update(f"{folder}/{name}" for name in names & _ANYWHERE)
            if names & {".config", ".local"}:
                found.protected.update(f"{folder}/{name}" for name in IN_HOME if "/" in name)
            if "hooks" in names and folder.endswith("/.github"):  # VS Code runs these
                found.protected.add(f"{folder}/hooks")
            if ".git" in names:
                _note_worktree(found, folder)
            if "HEAD" in names and ({"objects", "refs"} <= names or "commondir" in names):
                _note_git_folder(found, folder, folder)
    return found


def contents(path: str) -> list[os.DirEntry[str]]:
    """The first entries under a protected folder, which may be links to unprotected places."""
    return [entry for _, batch in _walk(path, _ENTRIES_IN_PROTECTED_FOLDER) for entry in batch]


def other_names(paths: Iterable[str], roots: Iterable[str]) -> set[str]:
    """Hard links, under the roots, to these files and to those in these folders."""
    shared = set()
    for path in paths:
        for file in (path, *(entry.path for entry in contents(path))):
            with suppress(OSError):
                status = os.lstat(file)
                if status.st_nlink > 1 and os.path.isfile(file):
                    shared.add((status.st_dev, status.st_ino))
    inodes = {inode for _, inode in shared}
    found = set()
    for root in roots if shared else ():
        entries = (entry for _, batch in _walk(root) for entry in batch)
        for name in (root, *(entry.path for entry in entries if entry.inode() in inodes)):
            with suppress(OSError):
                status = os.lstat(name)
                if (status.st_dev, status.st_ino) in shared:
                    found.add(name)
    return found


def _walk(root: str, budget: int = SEARCH_ENTRIES) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    folders = deque([root])
    while folders and budget > 0:
        folder = folders.popleft()
        try:
            with os.scandir(folder) as listing:
                entries = list(islice(listing, budget))
        except OSError:
            entries = []
        budget -= len(entries)
        yield folder, entries
        skipped = _NOT_SEARCHED | ({"objects", "refs"} if folder.endswith(".git") else set())
        folders += (
            e.path for e in entries if e.name not in skipped and e.is_dir(follow_symlinks=False)
        )


def _note_worktree(found: Findings, worktree: str) -> None:
    git = f"{worktree}/.git"
    if os.path.isfile(git):
        found.protected.add(git)
        git = os.path.join(worktree, _text(git).removeprefix("gitdir:").strip())
    if "\0" not in git and os.path.isdir(git):
        _note_git_folder(found, git, worktree)


def _note_git_folder(found: Findings, git: str, worktree: str) -> None:
    found.protected.update(f"{git}/{name}" for name in ("config", "config.worktree", "hooks"))
    # This file makes git take its settings and hooks from another folder. Only the folder of a
    # linked worktree, which has no objects, rightly holds one.
    if os.path.lexists(f"{git}/commondir"):
        found.protected.add(f"{git}/commondir")
    elif os.path.isdir(f"{git}/objects"):
        found.banned.add(f"{git}/commondir")
        found.placeholders.update({f"{git}/hooks": _FOLDER, f"{git}/config": _EMPTY})
    config = _text(f"{git}/config")
    if "worktreeconfig" in config.lower():
        found.placeholders[f"{git}/config.worktree"] = _EMPTY
    for key, value in _GIT_PATH_SETTING.findall(config):
        base = worktree if key.lower() == "hookspath" else git
        path = os.path.join(base, os.path.expanduser(value.strip()))
        if os.path.realpath(path) != os.path.realpath(worktree):
            found.protected.add(path)


def _text(path: str) -> str:
    """A tool may have left anything here, such as a pipe that would never end."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return os.fsdecode(file.read(_CONFIG_BYTES) or b"")
    return ""
