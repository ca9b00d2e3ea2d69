"""Works out which files and folders an entry names, and which of them are its code."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from flowseal.places.paths import SYSTEM
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.tokens import names_a_token, words_of

SCRIPT = re.compile(r".+\.(py|pyz|[cm]?[jt]sx?|jar|rb|php|pl|sh)")

_SETTINGS_OF_CODE = re.compile(r"(tsconfig[\w.-]*|deno)\.jsonc?")
_DATABASE = re.compile(r".+\.(db|db3|sqlite3?|duckdb)")
_DATA_FILE = re.compile(r"[\w./ -]+\.(db|db3|sqlite3?|duckdb|jsonl?|ya?ml|toml|csv|txt|log|md)")
_URI = re.compile(r"file://(?=/)|(sqlite|duckdb)(\+\w+)?:///")
_NOT_A_FILE = re.compile(r"/(api|v\d+|mcp|sse|graphql|dev|proc|sys)(/.*)?")
_OF_THE_WEB = {"url", "uri", "endpoint", "route", "prefix", "pattern", "regex", "glob"}
_ONLY_READ = {
    "config",
    "conf",
    "cert",
    "certs",
    "ca",
    "credentials",
    "key",
    "spec",
    "schema",
    "env",
}
_MADE_AS_NEEDED = re.compile(r"out|cache|data|stor|log|state|download|te?mp|profile|memory")
_PROJECT_FILES = ("package.json", "pyproject.toml", "setup.py", "deno.json", "Gemfile")
_MAX_NEIGHBOURS = 200
_MAX_SEARCHED = 20_000  # names; a larger project is taken to hold data
_NOT_DATA = re.compile(
    r".+\.(pyi|pyc|so|node|wasm|map|lockb?|tsbuildinfo)|py\.typed|\.(git\w+|python-version|nvmrc)"
    r"|(readme|licen[cs]e|changelog|makefile|dockerfile|requirements|tsconfig|package-lock|pnpm)\b.*"
    r"|(contributing|code_of_conduct|security)\.md|(smithery|glama|biome|jsconfig)\.(jsonc?|ya?ml)"
    r"|\.env\.(example|sample|template)|\.\w+ignore|\.(eslintrc|prettierrc|pre-commit-config)\b.*"
    r"|\.(editorconfig|flake8|node-version)|manifest\.in|setup\.cfg|(tox|pytest|mypy)\.ini",
    re.IGNORECASE,
)
_NOT_SEARCHED = re.compile(r"\.git(hub)?|\.?venv|node_modules|__pycache__|\.\w+_cache|.+\.egg-info")


@dataclass
class Paths:
    """`beside` is for a server that keeps further files next to each one that it is given."""

    call: Invocation
    beside: bool = False
    only_folders: bool = False
    read: list[Path] = field(default_factory=list)
    write: list[Path] = field(default_factory=list)
    scripts: list[Path] = field(default_factory=list)
    new_folders: list[Path] = field(default_factory=list)
    new_files: list[Path] = field(default_factory=list)

    def take(self, name: str, value: str) -> str | None:
        """If the value names paths, lists them, and gives it with each one written in full."""
        if re.match(r"[A-Za-z]:[\\/](?!/)|\\\\\w", value) and not names_a_token(name):
            raise Untakeable(f"{value[:200]} is a Windows path. Give its path on this machine.")
        value = re.sub(r"^\$HOME(?=/|$)", "~", value)
        if "\0" in value or "\n" in value or not 0 < len(value.encode()) < 4000:
            return None
        if uri := _URI.match(value):
            inner = unquote(value[uri.end() :])
            taken = self.take("file", inner)
            return taken and (value if taken == inner else uri[0] + taken)
        if (named := re.fullmatch(r"(.+\.py)(:[\w.]+)", value)) and self._exists(named[1]):
            return self._add(name, self.call.locate(named[1])) + named[2]
        for separator in ",:;":
            parts = [part.strip() for part in value.split(separator)]
            if len(parts) > 1 and all(p.startswith(("/", "~")) and self._exists(p) for p in parts):
                return separator.join(self._add(name, self.call.locate(part)) for part in parts)
        return self._add(name, self.call.locate(value)) if self._is_path(name, value) else None

    def _exists(self, value: str) -> bool:
        try:
            return os.path.exists(self.call.locate(value))
        except Untakeable:
            return False

    def _is_path(self, name: str, value: str) -> bool:
        words = set(words_of(name))
        if words & _OF_THE_WEB or _NOT_A_FILE.fullmatch(value):
            return self.only_folders or (len(value) > 1 and bool(_DATA_FILE.fullmatch(value)))
        if names_a_token(name) and not _DATA_FILE.fullmatch(value):
            return value.startswith(("/", "~/", "./")) and self._exists(value)
        if self.only_folders or re.match(r"/(?!/)|(~|\.\.?)(/|$)", value):
            return True
        if _DATA_FILE.fullmatch(value) or SCRIPT.fullmatch(value):
            return self._exists(value) or bool(words & {"path", "file", "db"})
        is_named = bool(
            words & {"path", "file", "dir", "directory", "folder", "root", "repository"}
        )
        return (is_named or "/" in value) and self._exists(value)

    def _add(self, name: str, path: Path) -> str:
        words = words_of(name)
        only_read = bool(set(words) & _ONLY_READ) and not os.path.isdir(path)
        if any(path.is_relative_to(folder) for folder in SYSTEM) and os.path.exists(path):
            return str(path)
        if os.path.isfile(path) and any(
            p.fullmatch(path.name) for p in (SCRIPT, _SETTINGS_OF_CODE)
        ):
            self.scripts.append(path)
        elif os.path.isdir(path):
            self.write.append(path)
        elif os.path.isfile(path):
            if only_read or os.access(path, os.X_OK) or path.is_relative_to("/etc"):
                self.read.append(path)
            elif self.beside or _DATABASE.fullmatch(path.name):
                self._add_with_folder(path)
            else:
                self.write.append(path)
        elif os.path.exists(path):
            raise Untakeable(f"{path} is a socket or a device, which no tool is given. Remove it.")
        elif only_read or self.only_folders or SCRIPT.fullmatch(path.name):
            raise _missing(path)
        elif path.suffix or {"file", "db"} & set(words):
            if not os.path.isdir(path.parent):
                self._make_folder(path.parent)
            self._add_with_folder(path)
        elif _MADE_AS_NEEDED.search(name.lower()):
            self._make_folder(path)
            self.write.append(path)
        else:
            raise _missing(path)
        return str(path)

    def _make_folder(self, folder: Path) -> None:
        if not os.path.isdir(folder.parent) or folder.parent == Path("/"):
            raise _missing(folder)
        self.new_folders.append(folder)

    def _add_with_folder(self, file: Path) -> None:
        if not is_everyday_folder(file.parent):
            self.write.append(file.parent)
            return
        self.write.append(file)
        self.new_files += [] if file.exists() else [file]
        self.call.notes.append(
            f"It gets {file} but not all of {file.parent}, so it cannot keep a journal or a "
            "temporary copy beside it. If saving fails, move the file into a folder of its own, "
            "and list that in `write`."
        )


def _missing(path: Path) -> Untakeable:
    return Untakeable(f"{path} does not exist. Create it or correct the path, and import again.")


def is_everyday_folder(folder: Path) -> bool:
    """One that holds all sorts of things, so that naming a file in it says nothing of the rest."""
    home, real = Path.home().resolve(), folder.resolve()
    personal = ("Desktop", "Documents", "Downloads", ".config", ".cache", ".local", ".local/share")
    shared = ("/tmp", "/var/tmp", "/var", "/opt", "/srv", "/mnt", "/media", "/etc", "/home")
    return home.is_relative_to(real) or real in [*(home / n for n in personal), *map(Path, shared)]


def code_around(script: Path, data: Iterable[Path]) -> list[Path]:
    """The script's project, or only the code beside it if the project holds some of `data`.

    Nothing under `program` is labelled, so a folder is listed whole only if it is the server's own.
    """
    script = script.resolve()
    if any(script.is_relative_to(f) for f in SYSTEM) or "node_modules" in script.parts:
        return []  # the sandbox finds these itself
    real = [path.resolve() for path in data]

    def is_own(folder: Path) -> bool:
        return not is_everyday_folder(folder) and not any(p.is_relative_to(folder) for p in real)

    for folder in script.parents[:4]:
        if not is_own(folder):
            break
        if any((folder / name).exists() for name in _PROJECT_FILES):
            return [folder]
    if is_own(script.parent):
        return [script.parent]
    return sorted({script, *code_in(script.parent, script.suffix)})


def data_among(code: Path) -> Path | None:
    """A file in this folder that is neither code nor a project's usual paperwork, if it has one."""
    seen = 0
    for parent, folders, files in () if "node_modules" in code.parts else os.walk(code):
        folders[:] = sorted(name for name in folders if not _NOT_SEARCHED.fullmatch(name))
        seen += len(folders) + len(files)
        for name in sorted(files):
            known = SCRIPT.fullmatch(name) or _NOT_DATA.fullmatch(name) or name in _PROJECT_FILES
            if not known or seen > _MAX_SEARCHED:
                return Path(parent, name)
    return None


def code_in(folder: Path, suffix: str) -> list[Path]:
    """The modules in a folder that holds other things too."""
    if not SCRIPT.fullmatch(f"x{suffix}"):
        return []
    found = [*folder.glob(f"*{suffix}")]
    if suffix == ".py":
        found += (marker.parent for marker in folder.glob("*/__init__.py"))
    return sorted(path for path in found if not path.is_symlink())[:_MAX_NEIGHBOURS]
