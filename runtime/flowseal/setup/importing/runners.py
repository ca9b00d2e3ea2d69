"""Takes a package runner off a command, to find the package that it runs."""

import re
from dataclasses import dataclass

from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.options import (
    Options,
    companions,
    other_source,
    split_options,
    values,
)
from flowseal.setup.importing.tokens import holds_a_token
from flowseal.setup.install.installer import Registry

_NPM = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)(?:@([\w.^~<>=*|+ -]*))?", re.ASCII)
_PYPI = re.compile(r"(\w[\w.-]*(?:\[[\w,.-]+\])?) *(?:@([\w.!+]+)|([<>=!~][\w.<>=!~*,+ -]*))?")
_NPM_RUNNERS = ("npx", "bunx", "pnpx", "npm exec", "npm x", "bun x", "pnpm dlx", "yarn dlx")
_PYPI_RUNNERS = ("uvx", "uv tool run", "pipx run")
_ELSEWHERE = ("docker-compose", "kubectl", "ssh", "sudo", "flatpak")
_PROJECT_RUNNERS = ("npm", "pnpm", "yarn", "poetry", "pipenv", "conda", "cargo", "go", "uv", "pipx")
_OTHER_REGISTRY = re.compile(r"(?i)npm_config_registry|(uv|pip)_(default_|extra_)?index(_url)?")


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
                raise other_source(variable)
            options, rest = split_options(words[len(runner.split()) :], call.notes)
            if not rest:
                raise Untakeable(f"`{runner}` is given nothing to run. Name the package.")
            call.argv = rest[2:] if rest[1:2] == ["--"] else rest[1:]
            return (_npm if runner in _NPM_RUNNERS else _pypi)(options, rest[0])
    if name in _PROJECT_RUNNERS:
        raise Untakeable(
            f"{name} would build or fetch it at every start. Build it, and give the program or "
            "script that results."
        )
    return None


def _npm(options: Options, first: str) -> Wanted:
    named = values(options, "-p", "--package")
    spec, *further = named or [first]
    found, *_ = (_matched(_NPM, one) for one in (spec, *further))
    versions = re.sub(r"^[=v](?=\d)", "", found[2] or "")
    return Wanted("npm", found[1], versions, first if named else None, tuple(further))


def _pypi(options: Options, first: str) -> Wanted:
    named = values(options, "--from", "--spec")
    found = _matched(_PYPI, named[-1] if named else first)
    versions = found[3] or (f"=={found[2]}" if found[2] not in (None, "latest") else "")
    further = tuple(_matched(_PYPI, one)[0] for one in companions(options))
    return Wanted("pypi", found[1], versions, first if named else None, further)


def _matched(form: re.Pattern[str], spec: str) -> re.Match[str]:
    if (found := form.fullmatch(spec.strip())) and not spec.endswith((".whl", ".tgz", ".tar.gz")):
        return found
    shown = "its package" if "\0" in spec or holds_a_token("", spec) else spec[:200]
    raise Untakeable(
        f"{shown} is not a package of a registry, so it has no version to pin. Install it "
        "yourself, and give its program as the command."
    )
