"""Takes the wrappers off a command: shells, `env`, and the ways to start a project's own code."""

import copy
import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from flowseal.places.paths import SYSTEM
from flowseal.setup.importing import node_projects, python_projects, shell
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.invocation import Invocation, small_text
from flowseal.setup.importing.runners import stem

_SHELLS = ("sh", "bash", "zsh", "dash")
_MOST_WRAPPERS = 24
_SHELL_SCRIPT = re.compile(r"#! *\S*/(env +)?(ba|z|da)?sh\b")
_RUNNER_SCRIPT = re.compile(r"#! *\S*/env +-S +((uv|npx) .*)")
_FOLDER = re.compile(r"/|~/|\.\.?(/|$)")


def unwrap(call: Invocation) -> None:
    """Leaves a program, or a runner of a registry's package."""
    for _ in range(_MOST_WRAPPERS):
        if not call.argv or not call.argv[0].strip():
            raise Untakeable("its command is empty. Give the program to run.")
        call.argv[0] = call.argv[0].strip()
        if not _unwrap_one(call):
            return
    raise Untakeable("its command has too many wrappers. Give the program itself.")


def _unwrap_one(call: Invocation) -> bool:
    first, *rest = call.argv
    name = stem(first)
    if re.match(r"[^\s\\]+\s", first) and not _is_path_with_spaces(first):
        call.argv = [*_split(first), *rest]
    elif name in ("cmd", "wsl"):
        while rest and re.fullmatch(r"/[a-zA-Z]|-e|--exec|--", rest[0]):
            rest.pop(0)
        call.argv = rest
    elif name in ("env", "cross-env") and not "".join(rest[:1]).startswith("-"):
        while rest and (pair := re.fullmatch(r"(\w+)=(.*)", rest[0], re.DOTALL)):
            call.env[pair[1]], rest = pair[2], rest[1:]
        call.argv = rest
    elif name in _SHELLS:
        return _unwrap_shell(call, rest)
    elif name in node_projects.MANAGERS:
        return node_projects.follow(call, name)
    elif (
        name in python_projects.MANAGERS
        and "run" in rest
        and "tool" not in rest[: rest.index("run")]
    ):
        python_projects.follow(call, name)
    elif name in ("conda", "mamba", "micromamba") and rest[:1] == ["run"]:
        python_projects.follow_conda(call)
    elif name == "uvx" and rest[:1] == ["--from"] and rest[2:] and _FOLDER.match(rest[1]):
        python_projects.run_project(call, call.locate(rest[1]), rest[2:], [], "uv sync")
    else:
        return _unwrap_file(call, first, rest)
    return True


def _unwrap_shell(call: Invocation, words: list[str]) -> bool:
    while words and words[0].startswith("-"):
        if re.fullmatch(r"-\w*c\w*", words.pop(0)):
            call.argv = shell.last_command(call, "".join(words[:1]), words[1:])
            return True
    with suppress(Untakeable):
        if words and "\0" not in words[0]:
            return _unwrap_script(call, call.locate(words[0]), words[1:])
    return False


def _unwrap_file(call: Invocation, command: str, arguments: list[str]) -> bool:
    if "\0" in command:
        return False
    found = shutil.which(call.locate(command) if "/" in command else command, path=call.path)
    if not found or any(Path(found).is_relative_to(folder) for folder in SYSTEM):
        return False
    if script := node_projects.behind_link(Path(found)):
        call.argv = [*script, *arguments]
        return True
    with suppress(OSError), open(found, "rb") as file:
        head = file.readline(300).decode(errors="replace").strip()
        if runner := _RUNNER_SCRIPT.match(head):
            call.argv = [*_split(runner[1]), found, *arguments]
            return True
        if _SHELL_SCRIPT.match(head) and Path(found).parent.name != "shims":
            return _unwrap_script(call, Path(found), arguments)
    return False


def _unwrap_script(call: Invocation, file: Path, arguments: list[str]) -> bool:
    """One that cannot be followed is run as it is."""
    trial = copy.deepcopy(call)
    try:
        trial.argv = shell.last_command(trial, small_text(file), [str(file), *arguments], file)
    except Untakeable:
        if "'''exec'" not in _head(file):  # as pip starts a Python script
            call.notes.append(
                f"{file} runs as it is, and sees only its own folder and the system's programs. "
                "List any other code that it starts in `program`."
            )
        return False
    vars(call).update(vars(trial))
    call.notes.append(f"{file} was read once, and is not run. Import anew if you change it.")
    return True


def _head(file: Path) -> str:
    with suppress(Untakeable):
        return small_text(file)[:200]
    return ""


def _is_path_with_spaces(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text)) or (
        "/" in text.split()[0] and not os.path.isfile(os.path.expanduser(text.split()[0]))
    )


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise Untakeable("its command has an unclosed quote. Close it.") from None
