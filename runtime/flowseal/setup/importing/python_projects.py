"""Finds what `uv run` and its kin would run: a venv's program, or one with packages to install."""

import base64
import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from flowseal.places.folders import xdg
from flowseal.setup.importing.configs import Untakeable, at
from flowseal.setup.importing.invocation import Invocation, small_text
from flowseal.setup.importing.options import Options, companions, split_options, values

MANAGERS = {
    "uv": "uv sync",
    "poetry": "poetry install",
    "pdm": "pdm install",
    "pipenv": "pipenv install",
    "rye": "rye sync",
}

_FOLLOWED = ("--with-editable", "--with-requirements", "--env-file")
_INLINE = re.compile(r"(?m)^# /// script\r?\n((?:#(?: .*|\r?)\n)+?)# ///\r?$")
_SCRIPT = re.compile(r"(.+\.py)(:[\w.]+)?")
_ENTRY_POINT = re.compile(r"([\w.]+) *: *(\w+)([\w.]*)")


def follow(call: Invocation, manager: str) -> None:
    """Replaces `MANAGER run ...`."""
    words = call.argv[1:]
    words.remove("run")
    options, rest = split_options(words, call.notes, _FOLLOWED)
    if not rest or "\0" in "".join([rest[0], *(value for _, value in options)]):
        raise Untakeable(
            f"it is not clear what `{manager} run` runs. Give the script and its folder."
        )
    for folder in values(options, "--directory", "-C"):
        call.cwd = call.locate(folder)
    for file in values(options, "--env-file"):
        call.read_env_file(call.locate(file))
    extra, inline = _extra(call, options), None
    if values(options, "-m", "--module"):
        rest = ["python", "-m", *rest]
    elif rest[0].endswith(".py") or values(options, "--script", "-s"):
        inline = _inline_requirements(script := call.locate(rest[0]))
        call.scripts.append(script)
        rest = ["python", *rest]
    scripts = [found[1] for word in rest if (found := _SCRIPT.fullmatch(word)) and "\0" not in word]
    chosen = values(options, "--project", *["-P"] * (manager == "poetry"))
    start = call.locate(chosen[-1]) if chosen else call.cwd or call.workspace
    start = start or (call.locate(scripts[0]).parent if scripts else None)
    project = _project(start) if start and not values(options, "--no-project") else None
    is_own = scripts or rest[0].startswith("python") or not extra or _entry_point(project, rest[0])
    if inline is not None or not (start and is_own):
        _install(call, [*(inline or ()), *extra], rest)
    elif (venv := _venv(call, start, project, manager, rest[0])) and _has_all(venv, extra):
        call.scripts += [project / "pyproject.toml"] if project and not scripts else []
        call.argv = [str(venv / "bin" / rest[0]), *rest[1:]]
    elif project:
        run_project(call, project, rest, extra, MANAGERS[manager])
    elif manager == "uv":
        _install(call, extra, rest)
    else:
        raise _not_installed(start, MANAGERS[manager])


def follow_conda(call: Invocation) -> None:
    """Replaces `conda run -n NAME ...`."""
    words, named = call.argv[call.argv.index("run") + 1 :], ""
    while words and words[0].startswith("-"):
        option, equals, value = words.pop(0).partition("=")
        if option in ("-n", "--name", "-p", "--prefix", "--cwd") and words:
            value = value if equals else words.pop(0)
            call.cwd, named = (
                (call.locate(value), named) if option == "--cwd" else (call.cwd, value)
            )
    listing = Path.home() / ".conda/environments.txt"
    known = map(Path, small_text(listing).splitlines() if listing.exists() else ())
    found = [call.locate(named)] if "/" in named else [one for one in known if one.name == named]
    if not found:
        raise Untakeable("its conda environment was not found. Give its program's full path.")
    call.search.insert(0, found[0] / "bin")
    call.argv = words


def run_project(
    call: Invocation, project: Path, argv: list[str], extra: list[str], fix: str
) -> None:
    """From its source, with its requirements from the registry."""
    needed = _requirements_of(call, project, fix)
    if found := _entry_point(project, argv[0]):
        code = f"import sys; from {found[1]} import {found[2]}; sys.exit({found[2]}{found[3]}())"
        argv = ["python", "-c", code, *argv[1:]]
    _install(call, [*needed, *extra], argv)
    call.notes.append(
        f"Its requirements were read from {project} once. Import it anew if they change."
    )


def _not_installed(project: Path, fix: str) -> Untakeable:
    return Untakeable(
        f"{project} has no environment that can run it. Run `{fix}` there, and import again."
    )


def _toml(text: str, source: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        raise Untakeable(f"{source} holds TOML that is not valid. Correct it.") from None


def _settings(file: Path) -> dict[str, Any]:
    return _toml(small_text(file), file) if os.path.exists(file) else {}


def _project(start: Path) -> Path | None:
    return next((f for f in (start, *start.parents) if os.path.exists(f / "pyproject.toml")), None)


def _entry_point(project: Path | None, name: str) -> re.Match[str] | None:
    settings = _settings(project / "pyproject.toml") if project else {}
    return _ENTRY_POINT.fullmatch(str(at(settings, ("project", "scripts", name))))


def _inline_requirements(script: Path) -> list[str] | None:
    """PEP 723."""
    if not (os.path.exists(script) and (block := _INLINE.search(small_text(script)))):
        return None
    settings = _toml(re.sub(r"(?m)^# ?", "", block[1]), script)
    if at(settings, ("tool", "uv", "sources")) or at(settings, ("tool", "uv", "index")):
        raise Untakeable(f"{script} names sources of its own. Make a venv, and give its python.")
    return _listed(settings.get("dependencies"))


def _listed(requirements: Any) -> list[str]:
    return list(map(str, requirements)) if isinstance(requirements, list) else []


def _extra(call: Invocation, options: Options) -> list[str]:
    extra = companions(options)
    for file in values(options, "--with-requirements"):
        lines = small_text(call.locate(file)).replace("\\\n", " ").splitlines()
        extra += filter(None, (re.sub(r"(^|\s)(#|--hash).*", "", line).strip() for line in lines))
    for folder in values(options, "--with-editable"):
        extra += _requirements_of(call, call.locate(folder), "uv sync")
    return extra


def _requirements_of(call: Invocation, project: Path, fix: str) -> list[str]:
    """At the versions in its lock file. Also puts its source on the module path."""
    settings = _settings(project / "pyproject.toml")
    elsewhere = (
        ("tool", "uv", "sources"),
        ("tool", "uv", "index"),
        ("tool", "poetry", "dependencies"),
    )
    is_dynamic = "dependencies" in _listed(at(settings, ("project", "dynamic")))
    if is_dynamic or "project" not in settings or any(at(settings, keys) for keys in elsewhere):
        raise _not_installed(project, fix)
    source = project / "src" if (project / "src").is_dir() else project
    call.env["PYTHONPATH"] = ":".join(filter(None, [call.env.get("PYTHONPATH"), str(source)]))
    call.scripts.append(project / "pyproject.toml")
    locks = (_settings(project / name).get("package") for name in ("uv.lock", "poetry.lock"))
    locked = [one for lock in locks if isinstance(lock, list) for one in lock]
    needed = []
    for one in _parsed(_listed(at(settings, ("project", "dependencies")))):
        versions = [
            at(x, ("version",)) for x in locked if at(x, ("name",)) == canonicalize_name(one.name)
        ]
        needed.append(_spelled(one, f"=={versions[0]}" if len(versions) == 1 else ""))
    return needed


def _parsed(requirements: list[str]) -> Iterator[Requirement]:
    for text in requirements:
        try:
            one = Requirement(re.sub(r"@(?=\d)", "==", text.removesuffix("@latest")))
        except InvalidRequirement:
            one = None
        if one is None or one.url:
            raise Untakeable(
                "one of its requirements is not a package of a registry, so it has no version to "
                "pin. Install them in a venv, and give its program as the command."
            )
        if one.marker is None or one.marker.evaluate():
            yield one


def _spelled(one: Requirement, versions: str = "") -> str:
    extras = f"[{','.join(sorted(one.extras))}]" if one.extras else ""
    return f"{one.name}{extras}{versions or one.specifier}"


def _install(call: Invocation, requirements: list[str], argv: list[str]) -> None:
    needed = dict.fromkeys(map(_spelled, _parsed(requirements)))
    options = [f"--{'with' if index else 'from'}={one}" for index, one in enumerate(needed)]
    call.argv = ["uvx", *options, *argv] if needed else argv


def _venv(
    call: Invocation, start: Path, project: Path | None, manager: str, program: str
) -> Path | None:
    """A workspace's members share one, which lies above them."""
    venvs = [folder / ".venv" for folder in (start, *start.parents)]
    if project and not any(_is_workspace(folder) for folder in project.parents):
        venvs = [project / ".venv"]
    named = call.env.get("UV_PROJECT_ENVIRONMENT") or call.env.get("VIRTUAL_ENV")
    venvs += [call.locate(named)] if named else []
    if manager == "poetry" and project:
        digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project.resolve())).digest())
        cache = xdg("XDG_CACHE_HOME", ".cache").parent / "pypoetry/virtualenvs"
        venvs += sorted(cache.glob(f"*-{digest[:8].decode()}-py*"), reverse=True)
    if manager == "pipenv":
        for mark in xdg("XDG_DATA_HOME", ".local/share").parent.glob("virtualenvs/*/.project"):
            venvs += [mark.parent] if small_text(mark).strip() == str(start.resolve()) else []
    return next((venv for venv in venvs if os.path.exists(venv / "bin" / program)), None)


def _is_workspace(folder: Path) -> bool:
    with suppress(Untakeable):
        return at(_settings(folder / "pyproject.toml"), ("tool", "uv", "workspace")) is not None
    return False


def _has_all(venv: Path, requirements: list[str]) -> bool:
    found = (one.stem.partition("-") for one in venv.glob("lib/*/site-packages/*.dist-info"))
    have = {canonicalize_name(name): version for name, _, version in found}
    return all(
        (version := have.get(canonicalize_name(one.name))) and one.specifier.contains(version)
        for one in _parsed(requirements)
    )
