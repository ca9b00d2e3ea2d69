"""Finds the code that a command needs beyond the system folders, and nothing that is data."""

import ast
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.places.paths import SYSTEM, homes, is_within, trace

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_JAVASCRIPT = re.compile(r"node(js)?|bun|deno")
_OTHER_INTERPRETER = re.compile(r"(ba|da|z)?sh|perl|ruby|php|java")
_INLINE_CODE = re.compile(r"-[A-Za-z]*[cme]|-p|--eval|--print")
_TAKES_A_VALUE = frozenset({"-W", "-X", "-r", "--require", "--import", "--loader", "run"})
_SHIM_MANAGER = re.compile(r'(?m)^exec "?([^"\n]+?)"? exec ')
# pip and uv start a script this way when its interpreter's path will not fit on a #! line.
_SHELL_TRAMPOLINE = re.compile(r"""(?m)^'''exec' ["']?(/.+?)["']? "\$0\"""")
_EDITABLE_MAPPING = re.compile(r"(?m)^MAPPING\b[^=]*= (\{.*\})$")
# A folder that holds only these is an installation, with nothing of the user's in it.
_INSTALLED = re.compile(
    r"bin|sbin|lib|lib64|libexec|include|share|etc|man|pyvenv\.cfg|\.gitignore|\.lock"
    r"|CACHEDIR\.TAG|BUILD|LICENSE|(README|CHANGELOG)\.md|uv-receipt\.toml|pipx_metadata\.json"
)
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/home", "/opt", "/srv", "/mnt", "/media")
_MAX_INTERPRETERS = 4


@dataclass(frozen=True)
class Runtime:
    executable: str
    paths: tuple[str, ...]
    """Files and folders of code, to be mounted read-only."""
    argv: tuple[str, ...]
    """The command as it is run: shims and `#!/usr/bin/env` are resolved."""
    env: Mapping[str, str]
    """What the runtime needs in order to find its parts, PATH included."""


def find_runtime(command: Sequence[str], env: Mapping[str, str], cwd: str | None = None) -> Runtime:
    if not command:
        raise SandboxError("the command is empty")
    search = _Search(env.get("PATH", os.environ.get("PATH", os.defpath)), cwd)
    executable = search.locate(command[0])
    argv = search.add_command([executable, *command[1:]])
    path = ":".join(dict.fromkeys([*search.bins, *SYSTEM_PATH]))
    return Runtime(executable, search.outermost(), tuple(argv), {**search.env, "PATH": path})


class _Search:
    def __init__(self, path: str, cwd: str | None) -> None:
        self._path = ":".join(folder for folder in path.split(":") if os.path.isabs(folder))
        self._cwd = cwd
        self._homes = homes()
        self._found: dict[str, str] = {}
        self.bins: list[str] = []
        self.env: dict[str, str] = {}

    def outermost(self) -> tuple[str, ...]:
        """A link is kept even if its target is covered, since the way there must exist too."""
        covering = {*self._found.values(), *SYSTEM}
        return tuple(
            path
            for path, real in self._found.items()
            if (path != real and not _in_system(path, real))
            or not any(is_within(real, c) and (c != real or c in SYSTEM) for c in covering)
        )

    def locate(self, name: str) -> str:
        if "/" in name:
            found: str | None = os.path.join(self._cwd or os.getcwd(), name)
        else:
            found = shutil.which(name, path=self._path)
        if found is None or not os.path.exists(found):
            where = "does not exist" if found else "is not on PATH"
            raise SandboxError(f"the command {name} {where}. Install it, or give its full path")
        if not os.path.isfile(found) or not os.access(found, os.X_OK):
            raise SandboxError(f"{found} is not an executable file. Check the path and its mode")
        return _behind_shim(found) if Path(found).parent.name == "shims" else found

    def _add(self, path: Path) -> None:
        if os.path.exists(path) and not self._holds_data(real := os.path.realpath(path)):
            self._found[str(path)] = real

    def _holds_data(self, real: str) -> bool:
        personal = [
            f"{home}/{name}"
            for home in self._homes
            for name in (".local/share", ".config", ".cache", "Documents", "Desktop", "Downloads")
        ]
        return real.endswith("/.local") or any(
            is_within(folder, real) for folder in (*_SHARED_FOLDERS, *personal)
        )

    def add_command(self, argv: list[str], depth: int = 0) -> list[str]:
        if depth > _MAX_INTERPRETERS:
            raise SandboxError(f"the #! line of {argv[0]} leads round in a circle")
        program = Path(argv[0])
        real = Path(os.path.realpath(program))
        self._add(program)
        for place in (program, *map(Path, trace(argv[0]).links), real):
            if place.parent.name == "bin" and os.path.isfile(place.parent.parent / "pyvenv.cfg"):
                self._add_venv(place.parent.parent)
        if not _in_system(str(program)):
            self.bins.append(str(program.parent))
        if interpreter := _interpreter(real):
            self._add_user_site(real.parent.parent)
            return self.add_command(
                [self.locate(interpreter[0]), *interpreter[1:], *argv], depth + 1
            )
        self._add_installation(real)
        if any(p.fullmatch(real.name) for p in (PYTHON, _JAVASCRIPT, _OTHER_INTERPRETER)):
            self._add_script(argv[1:], javascript=bool(_JAVASCRIPT.fullmatch(real.name)))
        elif real.name == "env" and (rest := _after_env(argv[1:])):
            with suppress(SandboxError):
                self.add_command([self.locate(rest[0]), *rest[1:]], depth + 1)
        return argv

    def _add_installation(self, program: Path) -> None:
        prefix = program.parent.parent
        if program.parent.name != "bin" or _in_system(str(program)):
            return
        if _is_installation(prefix):
            self._add(prefix)
        if PYTHON.fullmatch(program.name):
            for part in (*prefix.glob("lib*/python3*"), *prefix.glob("lib*/libpython3*")):
                self._add(part)
            if str(prefix) in self._found and not self._has_venv():
                self._add_site_packages(prefix)

    def _has_venv(self) -> bool:
        return any(path.endswith("/pyvenv.cfg") for path in self._found)

    def _add_venv(self, venv: Path) -> None:
        if str(venv / "pyvenv.cfg") in self._found:
            return
        if _is_installation(venv):
            self._add(venv)
        for name in ("pyvenv.cfg", "bin", "lib", "lib64"):
            self._add(venv / name)
        self.bins.append(str(venv / "bin"))
        self._add(venv / "bin/python")
        self._add_installation(Path(os.path.realpath(venv / "bin/python")))
        # An interpreter that was copied in finds its library through this setting.
        if home := re.search(r"(?m)^home *= *(/.*?)\s*$", _head(venv / "pyvenv.cfg")):
            self._add(Path(home[1], "python3"))
            self._add_installation(Path(os.path.realpath(home[1]), "python3"))
        self._add_site_packages(venv)

    def _add_user_site(self, prefix: Path) -> None:
        if prefix.name == ".local":
            for site in prefix.glob("lib/python3*/site-packages"):
                self._add(site)
                self.env["PYTHONUSERBASE"] = str(prefix)
            self._add_site_packages(prefix)

    def _add_site_packages(self, prefix: Path) -> None:
        for site in prefix.glob("lib/python3*/site-packages"):
            names = os.listdir(site)
            for name in names:
                if name.endswith(".pth"):
                    for line in _head(site / name).splitlines():
                        if line.strip() and not line.startswith(("#", "import ", "import\t")):
                            self._add(site / line.rstrip())
                elif name.startswith("__editable__") and name.endswith("_finder.py"):
                    for target in _editable_targets(site / name):
                        self._add(Path(target))
                        self._add(Path(f"{target}.py"))
            # GitPython runs the git program.
            if "git" in names and not shutil.which("git", path=":".join(SYSTEM_PATH)):
                with suppress(SandboxError):
                    self.add_command([self.locate("git")], _MAX_INTERPRETERS)

    def _add_script(self, arguments: Sequence[str], javascript: bool) -> None:
        for previous, argument in zip(("", *arguments), arguments, strict=False):
            if _INLINE_CODE.fullmatch(argument):
                return
            if argument.startswith("-") or argument == "run":
                continue
            script = Path(self._cwd or "", argument)
            if script.is_absolute():
                if os.path.isfile(script):
                    self._add(script)
                if javascript and os.path.exists(script):
                    self._add_package(Path(os.path.realpath(script)))
            if previous == "run" or previous not in _TAKES_A_VALUE:
                return

    def _add_package(self, script: Path) -> None:
        folders = [script, *script.parents]
        # Dependencies are hoisted, so Node looks in every node_modules above a script.
        for folder in folders:
            self._add(folder / "node_modules")
        if "node_modules" not in script.parts:
            for folder in folders:
                if os.path.isfile(folder / "package.json"):
                    self._add(folder / "package.json")
                    self._add(folder)
                    return


def _in_system(*paths: str) -> bool:
    return all(any(is_within(path, folder) for folder in SYSTEM) for path in paths)


def _is_installation(prefix: Path) -> bool:
    try:
        names = os.listdir(prefix)
    except OSError:
        return False
    return "conda-meta" in names or ("lib" in names and all(map(_INSTALLED.fullmatch, names)))


def _head(file: Path, size: int = 1 << 16) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return os.fsdecode(stream.read(size)).partition("\0")[0]
    return ""


def _interpreter(script: Path) -> list[str]:
    """The command on a script's #! line, or nothing for a binary."""
    head = _head(script, 4096)
    if not head.startswith("#!"):
        return []
    if trampoline := _SHELL_TRAMPOLINE.search(head):
        return [trampoline[1]]
    words = head[2:].partition("\n")[0].strip().split(None, 1)
    if len(words) == 2 and os.path.basename(words[0]) == "env":
        with suppress(ValueError):
            command = shlex.split(words[1].removeprefix("-S"))
            return command if _after_env(command) == command else [words[0], *command]
    return words


def _after_env(arguments: list[str]) -> list[str]:
    for index, argument in enumerate(arguments):
        if "=" not in argument and not argument.startswith("-"):
            return arguments[index:]
    return []


def _editable_targets(finder: Path) -> list[str]:
    with suppress(ValueError, SyntaxError, AttributeError, TypeError):
        if mapping := _EDITABLE_MAPPING.search(_head(finder)):
            return [path for path in ast.literal_eval(mapping[1]).values() if os.path.isabs(path)]
    return []


@cache
def _behind_shim(shim: str) -> str:
    """Asks pyenv, asdf, mise or their kin. They run from "/", where no project can steer them."""
    if match := _SHIM_MANAGER.search(_head(Path(shim), 4096)):
        manager = match[1]
    elif os.path.basename(os.path.realpath(shim)) == "mise":
        manager = os.path.realpath(shim)
    else:
        return shim
    with suppress(OSError, subprocess.SubprocessError):
        question = [manager, "which", os.path.basename(shim)]
        answer = subprocess.run(
            question, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=20, check=True
        )
        if os.path.isfile(program := os.fsdecode(answer.stdout).strip()):
            return program
    raise SandboxError(
        f"{manager} has no program for the shim {shim}. Give the real program's path"
    )
