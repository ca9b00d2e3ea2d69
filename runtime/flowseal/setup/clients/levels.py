"""Where each client keeps its servers and its hooks, for a user and for a project."""

import os
from dataclasses import dataclass
from pathlib import Path

from flowseal.places.folders import xdg

TITLES = {
    "claude-code": "Claude Code",
    "claude-desktop": "Claude Desktop",
    "codex": "Codex",
    "cursor": "Cursor",
    "gemini": "Gemini CLI",
    "vscode": "VS Code",
}
_VS_CODES = ("Code", "Code - Insiders", "Code - OSS", "VSCodium")


@dataclass(frozen=True)
class Level:
    client: str
    configs: tuple[Path, ...]
    """The files that may list servers, the usual one first."""
    hook_files: tuple[Path, ...]
    """The files that may list hooks, the usual one first."""
    project: Path | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((*self.configs, *self.hook_files)))

    def hook_file_for(self, file: Path) -> Path:
        same = (one for one in self.hook_files if os.path.realpath(one) == os.path.realpath(file))
        return next(same, self.hook_files[0])


def user_level(client: str, home: Path | None = None) -> Level:
    def named(variable: str) -> Path | None:
        value = None if home else os.environ.get(variable)
        return Path(os.path.abspath(value)) if value else None

    root, config = home or Path.home(), xdg("XDG_CONFIG_HOME", ".config").parent
    if client == "claude-code":
        folder = named("CLAUDE_CONFIG_DIR")
        settings = (folder or root / ".claude") / "settings.json"
        return Level(client, ((folder or root) / ".claude.json",), (settings,))
    if client == "claude-desktop":
        return Level(client, (config / "Claude/claude_desktop_config.json",), ())
    if client == "vscode":
        users = [config / name / "User" for name in _VS_CODES] + [root / ".vscode-server/data/User"]
        users += [profile for user in users for profile in sorted(user.glob("profiles/*"))]
        configs = (user / name for user in users for name in ("mcp.json", "settings.json"))
        return Level(client, tuple(configs), (root / ".copilot/hooks/flowseal.json",))
    if client == "codex":
        return _in_folder(client, named("CODEX_HOME") or root / ".codex")
    root = (client == "gemini" and named("GEMINI_CLI_HOME")) or root
    return _in_folder(client, root / f".{client}")


def project_level(client: str, project: Path) -> Level:
    if client == "claude-code":
        # The hooks name this machine's paths, so they go in the file that is not for sharing.
        settings = project / ".claude/settings.local.json", project / ".claude/settings.json"
        return Level(client, (project / ".mcp.json",), settings, project)
    if client == "claude-desktop":
        return Level(client, (), (), project)
    if client == "vscode":
        configs = [project / ".vscode/mcp.json", project / ".vscode/settings.json"]
        configs += sorted(project.glob("*.code-workspace"))
        return Level(client, tuple(configs), (project / ".github/hooks/flowseal.json",), project)
    return _in_folder(client, project / f".{client}", project)


def _in_folder(client: str, folder: Path, project: Path | None = None) -> Level:
    config, hooks = {
        "codex": ("config.toml", "hooks.json"),
        "cursor": ("mcp.json", "hooks.json"),
        "gemini": ("settings.json", "settings.json"),
    }[client]
    return Level(client, (folder / config,), (folder / hooks,), project)


def level_of(file: Path) -> Level | None:
    """The client with hooks whose config this is, if its place says so."""
    levels = [user_level(client) for client in TITLES]
    folders = [folder for folder in file.parents[:3] if folder.is_dir()]
    levels += [project_level(client, folder) for folder in folders for client in TITLES]
    levels += [user_level("claude-code", file.parent)] if file.parent.is_dir() else []
    real = os.path.realpath(file)
    found = (one for one in levels if one.hook_files and real in map(os.path.realpath, one.files))
    return next(found, None)
