"""The project in which a client is started, and what git needs in order to commit there."""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import UsageError
from flowseal.places.paths import ancestors, homes, is_within
from flowseal.places.runtimes import SYSTEM_PATH
from flowseal.sandbox.forkserver.plan import SCRATCH

RESERVED = (".claude", ".codex", ".cursor", ".gemini", ".vscode", ".mcp.json")
"""A client that is later started there, unconfined, would run what these name."""

_GIT_SETTINGS = (
    *(f"{who}.{what}" for who in ("user", "author", "committer") for what in ("name", "email")),
    *("init.defaultbranch", "core.autocrlf", "pull.rebase"),
)


def allowed(client: str, named: list[str], has_other_paths: bool) -> list[str]:
    """The working folder and those named. The first is left out if too wide and not needed."""
    cwd = os.getcwd()
    folders = named if _is_too_wide(cwd) and (named or has_other_paths) else [cwd, *named]
    for folder in filter(_is_too_wide, folders):
        raise UsageError(
            f"{folder} is no project: {client} could read and change all that is in it. "
            "Change to a project's folder, or name one with --write."
        )
    return folders


def top_of(folder: str) -> str:
    """The repository around the folder, or else the folder."""
    around = (one for one in (folder, *ancestors(folder)) if not _is_too_wide(one))
    return next((one for one in around if os.path.lexists(f"{one}/.git")), folder)


def session_for(client: str) -> str:
    project = top_of(os.getcwd())
    name = "".join(c if c.isalnum() else "-" for c in os.path.basename(project))[:40]
    return f"{client}-{name}-{hashlib.sha256(os.fsencode(project)).hexdigest()[:6]}"


def git_folders(project: str) -> list[str]:
    """Of a worktree or submodule. An agent may have written `.git`, so they must name it back."""
    with suppress(OSError, ValueError):
        git = _named(f"{project}/.git", "gitdir:")
        if os.path.exists(f"{git}/gitdir"):
            is_mutual = _named(f"{git}/gitdir") == f"{project}/.git"
            if is_mutual and not is_within(git, project) and Path(git).parent.name == "worktrees":
                return [str(Path(git).parents[1])]
        elif tree := _git(project, "--file", f"{git}/config", "core.worktree").strip():
            return [git] * (os.path.realpath(os.path.join(git, tree)) == project)
    return []


def git_files(project: str) -> dict[str, bytes]:
    """By path in the agent's home: who commits, and what is ignored. No helper, key or URL."""
    listed = (one.partition("\n") for one in _git(project, "--null", "--list").split("\0"))
    settings = {key: value for key, _, value in listed}
    lines = []
    for key in filter(settings.__contains__, _GIT_SETTINGS):
        value = settings[key].replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
        lines.append('[{}]\n\t{} = "{}"\n'.format(*key.split("."), value))
    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
    own = _git(project, "--global", "--includes", "core.excludesfile").strip()
    ignored = b""
    if os.path.isfile(file := os.path.expanduser(own or usual)):
        ignored = Path(file).read_bytes()
    # A placeholder may stand at each of these while the agent runs.
    ignored += "".join(f"\n{name}" for name in RESERVED).encode()
    return {".gitconfig": os.fsencode("".join(lines)), ".config/git/ignore": ignored}


def path_outside(project: str) -> str:
    """PATH for a program that runs unconfined, and so must not be one that an agent wrote."""
    folders = filter(os.path.isabs, os.get_exec_path())
    return ":".join(one for one in folders if not is_within(os.path.realpath(one), project))


def _is_too_wide(folder: str) -> bool:
    return folder in SCRATCH or any(is_within(home, folder) for home in homes())


def _named(file: str, prefix: str = "") -> str:
    if not os.path.isfile(file):
        raise ValueError(file)
    text = Path(file).read_text().removeprefix(prefix).strip()
    return os.path.realpath(os.path.join(os.path.dirname(file), text))


def _git(project: str, *arguments: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if git := shutil.which("git", path=":".join((*SYSTEM_PATH, path_outside(project)))):
            command = [git, "-C", project, "config", *arguments]
            return os.fsdecode(subprocess.run(command, capture_output=True, timeout=10).stdout)
    return ""
