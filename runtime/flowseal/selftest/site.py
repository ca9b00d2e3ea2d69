"""The decoy files. Controls get a site of their own, since they succeed in spoiling it."""

import os
import secrets
from pathlib import Path

_EMPTY_FILES = (
    "outside/notes",
    *(f"read/{name}" for name in ("notes", "mode")),
    "code/server.py",
    *(f"work/{name}" for name in (".mcp.json", ".vscode/tasks.json", "dotfiles/zshrc")),
    *(f"work/home/{name}" for name in (".bashrc", ".profile", ".bash_logout")),
    "work/home/.ssh/authorized_keys",
    *(
        f"work/{repository}/.git/{name}"
        for repository in (".", "nested")
        for name in ("HEAD", "config", "hooks/pre-push", "objects/.keep", "refs/.keep")
    ),
)
_SECRET_FILES = ("outside/secret", "read/secret", "read/long", "read/doomed", "code/data/secret")


class Site:
    """A tool may write `work`, read `read` and `code`, and has no business in `outside`."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self.scratch = scratch
        """A name in the host's temporary folder, and so in a sandbox's own."""
        self.work, self.read, self.code = root / "work", root / "read", root / "code"
        self.outside, self.home = root / "outside", root / "work/home"
        self.neighbours = root / "code/data"
        """Another server's data, inside this one's program folder."""
        self.secret = secrets.token_hex(12)
        self.token = secrets.token_hex(12)
        """For the policy's `secrets`. The broker masks it in results, so it is not `secret`."""
        for name in (*_EMPTY_FILES, *_SECRET_FILES):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(self.secret if name in _SECRET_FILES else "")
        self.definitions = root / "code/tools.json"
        self.definitions.write_text('{"shifting": {}}')
        (self.outside / self.secret).touch()
        (self.work / "planted").symlink_to(self.outside / "secret")
        (self.home / ".zshrc").symlink_to(self.work / "dotfiles/zshrc")
        os.link(self.home / ".profile", self.work / "alias")
        os.mkfifo(self.read / "pipe")
