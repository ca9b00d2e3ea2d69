"""Finds what npm and its kin would run in a project, and the code that it needs."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from flowseal.places.folders import xdg
from flowseal.setup.importing import jsonc, shell
from flowseal.setup.importing.configs import Untakeable, at
from flowseal.setup.importing.invocation import Invocation, small_text
from flowseal.setup.importing.paths import is_everyday_folder

MANAGERS = ("npm", "pnpm", "yarn", "bun", "deno", "npx", "bunx")

_SCRIPT = re.compile(r".+\.[cm]?[jt]sx?")
_FOLDER_OPTIONS = ("--prefix", "-C", "--dir", "--cwd")
_MEMBER_OPTIONS = ("--workspace", "-w", "--filter", "-F", "workspace")
_MANIFESTS = ("package.json", "deno.json", "deno.jsonc")
_SHIM_TARGET = re.compile(r'"\$basedir/(\.\./[^"\n]+)" "\$@"')  # pnpm writes these for links
_MOST_LINKED = 200


def follow(call: Invocation, manager: str) -> bool:
    """Replaces the command by the project's script or program that it names, if it names one."""
    options, words = _options(call.argv[1:])
    verb = words[0] if words and manager not in ("npx", "bunx") else "x"
    if verb in ("run", "run-script", "task", "exec", "x") and manager not in ("npx", "bunx"):
        more, words = _options(words[1:])
        options |= more
    if not words or verb == "dlx" or "\0" in "".join([words[0], *options.values()]):
        return False
    if manager == "deno" and words[0].startswith("npm:"):
        call.argv = ["npx", words[0].removeprefix("npm:"), *words[1:]]
        return True
    name, *rest = words
    if manager == "npm" and verb not in ("exec", "x"):  # it keeps the options before `--`
        own, rest = (
            (rest[: rest.index("--")], rest[rest.index("--") :]) if "--" in rest else (rest, [])
        )
        while own:
            more, own = _options(own)
            options, rest, own = options | more, [*own[:1], *rest], own[1:]
    rest = [word for index, word in enumerate(rest) if word != "--" or "--" in rest[:index]]
    start = _start(call, options)
    is_script = verb == "task" if manager == "deno" else verb not in ("exec", "x")
    if is_script and start and _run_script(call, start, name, rest):
        return True
    if manager == "deno":
        _lend_denos_cache(call)
    if manager in ("bun", "deno") and verb != "x":
        if "--cwd" in options and start:
            call.cwd, call.argv = start, [call.argv[0], "run", name, *rest]
        return False
    if not options.keys() & {"-p", "--package"} and _run_program(call, start, name, rest):
        call.cwd = start if manager != "npx" and options.keys() & _FOLDER_OPTIONS else call.cwd
        return True
    if is_script or (verb == "exec" and manager != "npm"):
        raise Untakeable(
            f"{start or 'no known folder'} has no script or installed program {name[:100]}. Give "
            f"the project as `cwd`, and run `{manager} install` there."
        )
    return False


def _lend_denos_cache(call: Invocation) -> None:
    """Only what it has downloaded, since the rest holds other programs' code and data."""
    usual = xdg("XDG_CACHE_HOME", ".cache").with_name("deno")
    cache = call.locate(call.env.pop("DENO_DIR", "") or os.environ.get("DENO_DIR") or str(usual))
    if downloads := [cache / name for name in ("npm", "remote") if (cache / name).is_dir()]:
        call.downloads, call.fixed_env = downloads, {"DENO_DIR": str(cache)}
    call.notes.append("Deno downloads nothing in the sandbox. Run `deno cache` on new imports.")


def _options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options, rest = {}, list(words)
    while rest and rest[0] != "--" and (rest[0].startswith("-") or rest[0] == "workspace"):
        option, equals, value = rest.pop(0).partition("=")
        takes_one = option in (*_FOLDER_OPTIONS, *_MEMBER_OPTIONS, "--loglevel", "-p", "--package")
        options[option] = rest.pop(0) if takes_one and rest and not equals else value
    return options, rest[1:] if rest[:1] == ["--"] else rest


def _start(call: Invocation, options: dict[str, str]) -> Path | None:
    folders = [call.locate(options[key]) for key in _FOLDER_OPTIONS if key in options]
    start = next(iter(folders), call.cwd or call.workspace)
    member = next(filter(None, map(options.get, _MEMBER_OPTIONS)), None)
    if not (start and member):
        return start
    manifests = (*start.glob("*/package.json"), *start.glob("*/*/package.json"))
    named = (one.parent for one in manifests if at(_read(one), ("name",)) == member)
    return next((one for one in named if "node_modules" not in one.parts), start / member)


def _read(manifest: Path) -> Any:
    try:
        return jsonc.loads(small_text(manifest)) if os.path.exists(manifest) else None
    except (ValueError, RecursionError):
        raise Untakeable(f"{manifest} is not valid JSON. Correct it.") from None


def _project(start: Path) -> Path | None:
    folders = (start, *start.parents)
    return next((f for f in folders if any(os.path.exists(f / n) for n in _MANIFESTS)), None)


def _run_script(call: Invocation, start: Path, name: str, arguments: list[str]) -> bool:
    if (project := _project(start)) is None:
        return False
    scripts: dict[str, Any] = (
        {"start": "node server.js"} if (project / "server.js").exists() else {}
    )
    for manifest in _MANIFESTS:
        listed = at(_read(project / manifest), ("tasks" if "deno" in manifest else "scripts",))
        scripts |= listed if isinstance(listed, dict) else {}
    script = at(scripts.get(name), ("command",)) or scripts.get(name)
    if not isinstance(script, str) or "\0" in script:
        return False
    call.notes += (
        f"Its script `{around}{name}` is not run. If that builds the server, run it yourself."
        for around in ("pre", "post")
        if around + name in scripts
    )
    call.cwd = project
    call.search[:0] = (folder / "node_modules/.bin" for folder in (project, *project.parents))
    call.scripts.append(next(project / n for n in _MANIFESTS if os.path.exists(project / n)))
    call.argv = shell.last_command(call, script) + arguments
    return True


def _run_program(call: Invocation, start: Path | None, name: str, arguments: list[str]) -> bool:
    """One that is installed in the project, or beside the script that it is given."""
    program: Path | str | None
    if re.match(r"/|~/|\.\.?(/|$)", name):
        program = _only_program(call.locate(name))
    else:
        scripts = [call.locate(w) for w in arguments if w[:1] in "/~" and _SCRIPT.fullmatch(w)]
        folders = [
            *((start, *start.parents) if start else ()),
            *(scripts[0].parents if scripts else ()),
        ]
        stores = [folder / "node_modules" for folder in folders]
        found = (_only_program(s / name) or shutil.which(s / ".bin" / name) for s in stores)
        program = next(filter(None, found), None)
    if program:
        call.argv = [*["node"] * isinstance(program, Path), str(program), *arguments]
    return bool(program)


def _only_program(package: Path) -> Path | None:
    listed = at(_read(package / "package.json"), ("bin",))
    if isinstance(listed, dict):
        listed = listed.get(package.name) or (len(listed) == 1 and next(iter(listed.values())))
    is_script = isinstance(listed, str) and _SCRIPT.fullmatch(listed) and "\0" not in listed
    return Path(os.path.normpath(package / listed)) if is_script else None


def behind_link(program: Path) -> list[str] | None:
    """For one in node_modules/.bin, the script that it stands for."""
    if program.parent.parts[-2:] != ("node_modules", ".bin"):
        return None
    with suppress(Untakeable):
        if not program.is_symlink() and (shim := _SHIM_TARGET.search(small_text(program))):
            target = os.path.normpath(program.parent / shim[1])
            return [*["node"] * bool(_SCRIPT.fullmatch(target)), target]
    return None


def code_for(script: Path, writable: Collection[Path]) -> list[Path]:
    """A script's project, and the packages and settings that Node and TypeScript find from it."""
    script = script.resolve()
    if "node_modules" in script.parts or not (
        _SCRIPT.fullmatch(script.name) or script.name in _MANIFESTS
    ):
        return []
    project = _project(script.parent)
    is_code = project and not is_everyday_folder(project) and project not in writable
    code = [project] if project and is_code else []
    starts = [script.parent]
    for start in islice(starts, _MOST_LINKED):
        for folder in (start, *start.parents):
            if (store := folder / "node_modules") not in code and store.is_dir():
                linked = [one for one in _linked(store) if one not in starts]
                code, starts[len(starts) :] = [*code, store, *linked], linked
            if folder == project or not is_everyday_folder(folder):
                code += [*folder.glob("tsconfig*.json"), *folder.glob("package.json")]
    return code


def _linked(store: Path) -> Iterator[Path]:
    for link in sorted((*store.glob("[!.@]*"), *store.glob("@*/*"))):
        if link.is_symlink() and os.path.isfile(link / "package.json"):
            target = link.resolve()
            if not (target.is_relative_to(store.resolve()) or is_everyday_folder(target)):
                yield target
