"""Follows a recipe: adds to the user's request all that the client needs."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from glob import escape, glob
from pathlib import Path

import flowseal
from flowseal.frontends.client.confined import UNSENT
from flowseal.frontends.run.recipes import documents, environment, shell
from flowseal.frontends.run.recipes import project as projects
from flowseal.frontends.run.recipes.facts import Facts, at
from flowseal.frontends.run.recipes.recipe import Document, Recipe, Table
from flowseal.frontends.run.recipes.sign_in import Withheld
from flowseal.frontends.run.request import Outfit, Request
from flowseal.messages.errors import UsageError
from flowseal.sandbox.forkserver.plan import HOME
from flowseal.sandbox.spec import Furniture
from flowseal.wire.hooks import BEFORE, EVENTS, FAIL_CLOSED, TIMEOUT_SECONDS

# Isolated, so that nothing which the agent writes is imported.
_START = "import sys; sys.path.append(sys.argv.pop(1)); from flowseal.cli import main; main()"
_FLOWSEAL = (sys.executable, "-I", "-c", _START, str(Path(flowseal.__file__).parents[1]))
_COMMAND_SECONDS = 60
_LARGEST_SCRIPT = 64 * 1024


def follow(recipe: Recipe, request: Request) -> Request:
    flags = list(_flags(request.command))
    named = [os.path.realpath(value) for flag, value in flags if flag in recipe.folder_flags]
    starts = projects.allowed(recipe.name, named, bool(request.read or request.write))
    tops = [projects.top_of(folder) for folder in starts]
    project = tops[0] if tops else os.getcwd()
    given = tuple(path for top in tops for path in (top, *projects.git_folders(top)))

    known = {"env": {**os.environ, **request.env}, "flags": dict(flags), "project": project}
    known |= {"home": os.path.expanduser("~"), "flowseal": shlex.join(_FLOWSEAL)}
    facts = Facts(known, recipe.values)
    sources = [_load(document, facts, flags) for document in recipe.documents]
    known |= {name: _printed(facts.first(one), project) for name, one in recipe.commands.items()}
    withheld = Withheld(recipe, facts)

    own = dict.fromkeys(shell.START_UP_FILES, b"") | projects.git_files(project)
    files = {f"{HOME}/{name}": text for name, text in own.items()}
    sealed = [f"{HOME}/{name}" for name in shell.START_UP_FILES]
    for document, (source, table) in zip(recipe.documents, sources, strict=True):
        inside = facts.first(document.inside).replace("~", HOME, 1) or source
        if inside and (table is not None or document.always):
            copy = _copy(recipe, document, table or {}, facts, withheld)
            files[inside] = documents.written(copy, inside)
            sealed += [inside] * document.sealed

    home, folder = f"{HOME}/{recipe.home}", os.path.abspath(facts.first("{folder}"))
    shared = _found([folder], recipe.shared)
    links = {os.path.normpath(f"{home}/{os.path.relpath(one, folder)}"): one for one in shared}
    # Skills and commands are often links into a repository of the user's.
    code = [*shared, *filter(os.path.islink, _found(shared, ["*"])), *shell.programs(given)]
    program = Path(shutil.which(request.command[0]) or request.command[0]).resolve()
    if program.parent.name == "bin":
        code += _found([str(program.parent.parent)], recipe.parts)
    private = [*facts.every(recipe.private), *_holding_a_key(code, withheld)]

    history = {f"{home}/{name}": f"{recipe.name}/{name}" for name in recipe.history}
    place = f"The model's URL for {recipe.name}"
    outfit = Outfit(
        env=environment.passed(recipe, facts, withheld) | {"SHELL": shell.shell(), **recipe.env},
        urls=[(place, url) for url in withheld.urls],
        terms=withheld.terms(place),
        furniture=Furniture({**files, "/etc/passwd": shell.accounts()}, tuple(sealed), links),
        history=history | {UNSENT: "unsent/"},
        code=tuple(code),
        reserved=tuple(f"{one}/{name}" for one in {*starts, *tops} for name in projects.RESERVED),
        settings=(folder,),
        private=tuple(map(os.path.abspath, private)),
        quiet=tuple(recipe.quiet),
        expiry=withheld.expiry(facts.first("{expiry}")),
        renewal=recipe.renewal,
    )
    only_reads = bool(recipe.read_only) and facts.first(recipe.read_only[0]) == recipe.read_only[1]
    return replace(
        request,
        command=tuple(map(withheld.masked, _command(recipe, request.command))),
        read=(*(given if only_reads else ()), *request.read),
        write=(*(() if only_reads else given), *request.write),
        env=documents.rewritten(dict(request.env), withheld.masked),
        model_urls={},
        outfit=outfit,
    )


def _flags(command: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each flag, with what would be its value if it takes one."""
    for word, following in zip(command, (*command[1:], "true"), strict=True):
        if word == "--":
            return
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            yield flag, value if equals else following


def _command(recipe: Recipe, command: tuple[str, ...]) -> Iterator[str]:
    for previous, word in zip(("", *command), command, strict=False):
        flag, equals, _ = word.partition("=")
        if equals and flag in recipe.arguments:
            yield f"{flag}={recipe.arguments[flag]}"
        else:
            yield recipe.arguments.get(previous, word)


def _load(
    document: Document, facts: Facts, flags: list[tuple[str, str]]
) -> tuple[str, Table | None]:
    """Adds it to the facts. Gives its path, if it is a file, and what it holds."""
    if source := facts.first(*document.source):
        table = documents.read(source)
    else:
        given = [value for flag, value in flags if flag in document.assigned_by]
        table = documents.assigned(given) if given else None
    facts.known[document.name] = documents.merged(facts.known.get(document.name), table or {})
    return os.path.realpath(source) if os.path.isfile(source) else "", table


def _copy(
    recipe: Recipe, document: Document, table: Table, facts: Facts, withheld: Withheld
) -> Table:
    copy = documents.rewritten(documents.edited(table, document, facts), withheld.masked)
    for *keys, last in [keys for path in document.variables for keys in facts.places(copy, path)]:
        if isinstance(variables := at(copy, keys)[last], dict):
            at(copy, keys)[last] = environment.sifted(recipe, variables, withheld)
    if document.hooks:
        copy = documents.merged(copy, {"hooks": dict(_hooks(recipe.hooks))})
    return dict(copy)


def _hooks(client: str) -> Iterator[tuple[str, list[Table]]]:
    command = shlex.join((*_FLOWSEAL, "hook", client))
    hook = {"type": "command", "command": command, "timeout": TIMEOUT_SECONDS}
    for event, phase in EVENTS[client].items():
        yield event, [{"hooks": [hook | (FAIL_CLOSED[client] if phase == BEFORE else {})]}]


def _found(folders: Iterable[str], patterns: list[str]) -> list[str]:
    paths = (path for one in folders for each in patterns for path in glob(f"{escape(one)}/{each}"))
    return [os.path.normpath(path) for path in paths if os.path.exists(path)]


def _holding_a_key(code: list[str], withheld: Withheld) -> Iterator[str]:
    """Such as the script that prints the key, or one that starts the client with it."""
    for path in filter(os.path.isfile, (*code, *_found(code, ["*", ".*"]))):
        with suppress(OSError):
            if os.path.getsize(path) <= _LARGEST_SCRIPT and withheld.is_in(Path(path).read_bytes()):
                yield path


def _printed(command: str, project: str) -> str:
    """It runs unconfined, so away from the project."""
    if not command:
        return ""
    try:
        done = subprocess.run(
            ["/bin/sh", "-c", command],
            cwd=os.path.expanduser("~"),
            env={**os.environ, "PATH": projects.path_outside(project)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_COMMAND_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        raise UsageError("The command in your settings that prints the key failed.") from None
    return os.fsdecode(done.stdout).strip()
