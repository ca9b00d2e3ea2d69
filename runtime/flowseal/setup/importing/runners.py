"""Takes the wrappers and package runners off a command, to find what it really runs."""

import os
import re
import shlex
from dataclasses import dataclass

from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.tokens import holds_a_token
from flowseal.setup.install.installer import Registry

_NPM = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)(?:@([\w.^~<>=*|+ -]*))?", re.ASCII)
_PYPI = re.compile(r"(\w[\w.-]*(?:\[[\w,.-]+\])?) *(?:@([\w.!+]+)|([<>=!~][\w.<>=!~*,+ -]*))?")
_NPM_RUNNERS = ("npx", "bunx", "pnpx", "npm exec", "npm x", "bun x", "pnpm dlx", "yarn dlx")
_PYPI_RUNNERS = ("uvx", "uv tool run", "pipx run")
_ELSEWHERE = ("docker", "podman", "nerdctl", "docker-compose", "kubectl", "ssh", "sudo", "flatpak")
_PROJECT_RUNNERS = ("npm", "pnpm", "yarn", "poetry", "pipenv", "conda", "cargo", "go", "uv", "pipx")
_OTHER_SOURCE = re.compile(
    r"--(registry|userconfig|index|index-url|default-index|extra-index-url|find-links|pip-args"
    r"|with-editable|with-requirements|env-file|call|overrides|constraints?)|-[icf]"
)
_OTHER_REGISTRY = re.compile(r"(?i)npm_config_registry|(uv|pip)_(default_|extra_)?index(_url)?")
_TAKES_A_VALUE = re.compile(
    r"--(package|from|spec|with|python|directory|project|cache|cache-dir|loglevel|prefix|color"
    r"|refresh-package|reinstall-package|upgrade-package|prerelease|python-preference|extra|group"
    r"|link-mode|exclude-newer|resolution|index-strategy|config-file|node-options)|-[pwP]"
)


@dataclass(frozen=True, slots=True)
class Wanted:
    """A package as a runner was asked for it. `versions` may be empty, a tag or a range."""

    registry: Registry
    name: str
    versions: str
    command: str | None = None
    companions: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """As a profile lists it."""
        if self.registry == "npm":
            return f"npm:{self.name}"
        return f"pypi:{re.sub(r'[-_.]+', '-', self.name.partition('[')[0]).lower()}"


def stem(command: str) -> str:
    return re.sub(r"\.(exe|cmd|bat|ps1)$", "", re.split(r"[/\\]", command)[-1].lower())


def unwrap(call: Invocation) -> None:
    """Removes `cmd /c`, `wsl`, `env` and a shell that runs one plain command."""
    for _ in range(8):
        if not call.argv or not call.argv[0].strip():
            raise Untakeable("its command is empty. Give the program to run.")
        first, *rest = call.argv[0].strip(), *call.argv[1:]
        name = stem(first)
        if re.match(r"[^\s\\]+\s", first) and not _is_path_with_spaces(first):
            call.argv = [*_split(first), *rest]
        elif name in ("cmd", "wsl"):
            while rest and re.fullmatch(r"/[a-zA-Z]|-e|--exec|--", rest[0]):
                rest.pop(0)
            call.argv = rest
        elif name == "env" and not "".join(rest[:1]).startswith("-"):
            while rest and (pair := re.fullmatch(r"(\w+)=(.*)", rest[0], re.DOTALL)):
                call.env[pair[1]], rest = pair[2], rest[1:]
            call.argv = rest
        elif name in ("sh", "bash", "zsh", "dash") and re.fullmatch(r"-\w*c", "".join(rest[:1])):
            call.argv = ["env", *_shell_words(call, "".join(rest[1:2]))]
        else:
            call.argv[0] = first
            return
    raise Untakeable("its command has too many wrappers. Give the program itself.")


def is_flowseal(argv: list[str]) -> bool:
    """A folder called flowseal among another server's arguments does not count."""
    for index, word in enumerate(argv):
        is_program = index == 0 or "/" not in word or word.endswith("/bin/flowseal")
        if is_program and stem(word) == "flowseal":
            return "mcp" in argv[index:]
    return False


def take_package(call: Invocation) -> Wanted | None:
    """If a package is run, leaves only its arguments in `call.argv`."""
    name = stem(call.argv[0])
    if name in _ELSEWHERE:
        raise Untakeable(
            f"it runs through {name}, which would take it out of the sandbox. Run the server's "
            "npm or PyPI package instead, or give its `url`."
        )
    words = [name, *call.argv[1:]]
    for runner in (*_NPM_RUNNERS, *_PYPI_RUNNERS):
        if words[: len(runner.split())] == runner.split():
            if variable := next(filter(_OTHER_REGISTRY.fullmatch, call.env), None):
                raise _other_source(variable)
            options, rest = _options(words[len(runner.split()) :])
            if not rest:
                raise Untakeable(f"`{runner}` is given nothing to run. Name the package.")
            call.argv = rest[2:] if rest[1:2] == ["--"] else rest[1:]
            return (_npm if runner in _NPM_RUNNERS else _pypi)(options, rest[0])
    if name == "uv" and "run" in words:
        words.remove("run")
        return _uv_run(call, *_options(words[1:]))
    if name in _PROJECT_RUNNERS:
        raise Untakeable(
            f"{name} would build or fetch it at every start. Build it, and give the program or "
            "script that results."
        )
    return None


def _is_path_with_spaces(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text)) or (
        "/" in text.split()[0] and not os.path.isfile(os.path.expanduser(text.split()[0]))
    )


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise Untakeable("its command has an unclosed quote. Close it.") from None


def _shell_words(call: Invocation, script: str) -> list[str]:
    if moved := re.match(r"\s*cd\s+([^;&|$`\0]+?)\s*&&", script):
        call.cwd, script = call.locate(" ".join(_split(moved[1]))), script[moved.end() :]
    if re.search(r"[;&|<>$`(\n]", script):
        raise Untakeable("it runs a shell script. Give the program and its arguments instead.")
    return _split(script.strip().removeprefix("exec "))


def _options(words: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        if option == "--":
            break
        if _OTHER_SOURCE.fullmatch(option):
            raise _other_source(option)
        if not equals and rest and _TAKES_A_VALUE.fullmatch(option):
            value = rest.pop(0)
        options.append((option, value))
    return options, rest


def _other_source(setting: str) -> Untakeable:
    return Untakeable(
        f"its {setting} changes what is installed. Remove it; a registry belongs in your .npmrc, "
        "pip.conf or uv.toml."
    )


def _values(options: list[tuple[str, str]], *names: str) -> list[str]:
    return [value for option, value in options if option in names]


def _npm(options: list[tuple[str, str]], first: str) -> Wanted:
    named = _values(options, "-p", "--package")
    spec, *companions = named or [first]
    found, *_ = (_matched(_NPM, one) for one in (spec, *companions))
    versions = re.sub(r"^[=v](?=\d)", "", found[2] or "")
    return Wanted("npm", found[1], versions, first if named else None, tuple(companions))


def _pypi(options: list[tuple[str, str]], first: str) -> Wanted:
    named = _values(options, "--from", "--spec")
    found = _matched(_PYPI, named[-1] if named else first)
    versions = found[3] or (f"=={found[2]}" if found[2] not in (None, "latest") else "")
    companions = tuple(_matched(_PYPI, one)[0] for one in _companions(options))
    return Wanted("pypi", found[1], versions, first if named else None, companions)


def _companions(options: list[tuple[str, str]]) -> list[str]:
    lists = _values(options, "--with", "-w")
    return [one.strip() for text in lists for one in re.split(r",(?![^\[]*\])(?= *\w)", text)]


def _matched(form: re.Pattern[str], spec: str) -> re.Match[str]:
    if (found := form.fullmatch(spec.strip())) and not spec.endswith((".whl", ".tgz", ".tar.gz")):
        return found
    shown = "its package" if "\0" in spec or holds_a_token("", spec) else spec[:200]
    raise Untakeable(
        f"{shown} is not a package of a registry, so it has no version to pin. Install it "
        "yourself, and give its program as the command."
    )


def _uv_run(call: Invocation, options: list[tuple[str, str]], rest: list[str]) -> Wanted | None:
    if not rest or "\0" in "".join(value for _, value in options):
        raise Untakeable("it is not clear what `uv run` runs. Give the script and its folder.")
    for folder in _values(options, "--directory"):
        call.cwd = call.locate(folder)
    if _values(options, "-m", "--module"):
        rest = ["python", "-m", *rest]
    elif rest[0].endswith(".py"):
        rest = ["python", *rest]
    if extra := _companions(options):
        call.argv = rest[1:]
        return _pypi([("--from", extra[0]), *(("--with", one) for one in extra[1:])], rest[0])
    start = call.locate([".", *_values(options, "--project")][-1])
    for project in (start, *start.parents):
        if (program := project / ".venv/bin" / rest[0]).exists():
            call.argv = [str(program), *rest[1:]]
            return None
        if (project / "pyproject.toml").exists():
            break
    raise Untakeable(f"{start} has no .venv with {rest[0]}. Run `uv sync` there, and import again.")
