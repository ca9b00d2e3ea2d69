"""Drafts the table for one entry. It installs nothing and changes no file."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from flowseal.places.folders import xdg
from flowseal.places.runtimes import SYSTEM_PATH, find_runtime
from flowseal.policy.reading.profiles import Document, profiles
from flowseal.setup.importing import (
    browsers,
    containers,
    git,
    node_projects,
    profiled,
    qdrant,
    surroundings,
)
from flowseal.setup.importing.configs import Untakeable, at
from flowseal.setup.importing.databases import take_databases
from flowseal.setup.importing.docker import Run, read_run
from flowseal.setup.importing.draft import Draft, Settled
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.paths import (
    SCRIPT,
    Paths,
    code_around,
    code_in,
    data_among,
    is_everyday_folder,
)
from flowseal.setup.importing.remote import draft_remote, from_mcp_remote
from flowseal.setup.importing.runners import stem, take_package
from flowseal.setup.importing.tokens import holds_a_token
from flowseal.setup.importing.variables import REFERENCE, variable_for
from flowseal.setup.install.settings import CA_VARIABLES

_INTERPRETER = re.compile(r"(python|pypy)[\d.]*|py|node|bun|deno|ruby|perl|php|java|(ba|z)?sh")
# The sandbox has its own of each, or has no use for it.
_NOT_PASSED = re.compile(
    r"(?i)PATH|HOME|TMPDIR|VIRTUAL_ENV|(https?|all|no)_proxy|(npm_config|uv|pip|nvm)_\w+"
)
_CODE_PATHS = {"PYTHONPATH": ".py", "NODE_PATH": ".js"}
_OF_NODE = re.compile(r"/node_modules/|^(--import|--loader|--require|-r)(=|$)")
_READ_ONLY = re.compile(r"--read-?only(=true)?")
_HOST = re.compile(r"\bhttps?://([\w.-]+)(:\d+)?")


def draft_server(name: str, call: Invocation, private: Sequence[Path]) -> Draft:
    """`private` are files, such as the client's config, that no `program` folder may hold."""
    run = None if call.url else read_run(call.argv)
    wanted = None if call.url or run else take_package(call)
    if wanted and wanted.key == "npm:mcp-remote":
        call.tools.ignore_as_mcp_remote(call.argv)
        from_mcp_remote(call)
    if call.url:
        draft = draft_remote(call)
        profiled.recognise_remote(draft)
    elif run:
        draft = _draft_container(name, call, run)
    else:
        draft = Draft(wanted=wanted)
        _draft_local(name, call, draft, private)
    draft.table["limits"] = draft.table.get("limits", {}) | call.limits
    draft.table |= call.tools.keys_beside(profiles().get(draft.table.get("profile", ""), {}))
    draft.notes += call.notes
    if filled := ", ".join(f"${name}" for name in sorted(call.variables.filled)):
        draft.notes.append(f"The policy has today's value of {filled}, and will not follow it.")
    sources = [secret["env"] for secret in draft.secrets.values() if "env" in secret]
    sources += draft.table.get("env_from", {}).values()
    draft.passed_on = {name: call.variables.spellings.get(name, f"${{{name}}}") for name in sources}
    return draft


def _draft_local(name: str, call: Invocation, draft: Draft, private: Sequence[Path]) -> None:
    table, wanted = draft.table, draft.wanted
    known = profiled.profile_for(wanted, call.argv)
    profile = profiles()[known] if known else {}
    uses = " ".join([*profile.get("command", []), *profile.get("env", {}).values()])
    paths = Paths(call, beside="{path}" in uses or "{cache}" in uses, scripts=[*call.scripts])
    program = [] if wanted else [_program(call.argv.pop(0), call, paths)]
    profiled.lift_bearer_token(profile, call.env)
    profiled.lift_saved_limits(profile, call.env)
    profiled.lift_urls(profile, call.argv, call.env)
    options, scripts = browsers.take_settings(call, draft) if profile.get("browser") else ([], [])
    take_databases(call, draft, paths, " ".join([name, wanted.name if wanted else "", *program]))
    code = qdrant.take_settings(call, draft, paths) if known == "qdrant" else []
    code += _take_env(call, draft, paths, profile)
    arguments = _take_arguments(call.argv, draft, paths, folders="{paths}" in uses) + options
    if "{path}" in uses and not paths.write and not profile.get("custodians"):
        folder = xdg("XDG_DATA_HOME", ".local/share") / "data" / variable_for(name).lower()
        paths.write.append(folder)
        paths.new_folders.append(folder)
        draft.notes.append(f"It named no file, so it starts empty in {folder}.")
    sign_in = profile.get("about", {}).get("saved_sign_in")
    if sign_in and not paths.write and (saved := Path(sign_in).expanduser()).is_dir():
        paths.write.append(saved)
    _settle_paths(call, draft, paths, code, private, [*program, *arguments])
    if profile.get("browser"):
        browsers.complete(name, profile, draft, arguments, scripts)
    if known == "git":
        git.complete(draft, call)
    if known:
        table["profile"] = known
        profiled.add_custodians(profile, draft)
    else:
        surroundings.settle(name, call, draft, "".join(program), paths.scripts)
    if not (known or "custodians" in table):
        draft.notes.append(_about_the_network(name, [*arguments, *table["env"].values()]))
    if known and wanted:
        table["args"] = profiled.further_arguments(profile, arguments, table["write"])
    else:
        table["args" if wanted else "command"] = program + arguments
    profiled.bind_secrets(profile, draft)
    # A secret's host refuses every other credential, and so would refuse the saved tokens.
    for secret in draft.secrets.values() if sign_in else ():
        secret.pop("hosts", None)
        secret["expose"] = True


def _draft_container(name: str, call: Invocation, run: Run) -> Draft:
    known = containers.profile_for(run)
    profile = profiles()[known] if known else {}
    draft = containers.enter(name, run, call, profile)
    table, paths = draft.table, containers.Inside(call, places=draft.table["mounts"])
    own = table["env"]
    profiled.lift_bearer_token(profile, call.env)
    profiled.lift_urls(profile, call.argv, call.env)
    take_databases(call, draft, paths, f"{name} {run.image.repository}")
    _take_env(call, draft, paths, profile)
    table["env"] |= own
    table["args"] = _take_arguments(call.argv, draft, paths, folders=False)
    if known:
        table["profile"] = known
        profiled.add_custodians(profile, draft)
    elif not (run.is_offline or "custodians" in table):
        draft.notes.append(_about_the_network(name, [*table["args"], *table["env"].values()]))
    profiled.bind_secrets(profile, draft)
    return draft


def _program(command: str, call: Invocation, paths: Paths) -> str:
    if "\0" in command:
        raise Untakeable("its command uses a variable with no known path. Write it in full.")
    name, search = stem(command), call.path
    is_interpreter = bool(_INTERPRETER.fullmatch(name))
    if "/" in command:
        found = shutil.which(call.locate(command))
    else:
        # Windows and macOS configs say `python` or `node.exe`.
        others = [name, "python3"] if name in ("python", "py") else [name]
        names = [command, *(others if is_interpreter else [])]
        found = next(filter(None, (shutil.which(one, path=search) for one in names)), None)
    if not found:
        shown = "its command" if holds_a_token("", name) else command[:200]
        raise Untakeable(f"{shown} is not a program on this machine. Install it, or give its path.")
    if is_interpreter:
        options = (word for word in call.argv if word in ("-m", "-c", "-e") or word[:1] != "-")
        script = next((word for word in options if word != "run"), "-")
        if script[:1] != "-" and "\0" not in script:
            _take_script(script, call, paths)
    elif Path(found).parent.name not in ("bin", "shims", ".bin"):
        paths.scripts.append(Path(found))
    if Path(found).parent.name == "shims":
        found = find_runtime([str(found)], {}).executable
    # A client is seldom started with the PATH of the shell that imports.
    return command if shutil.which(command, path=":".join(SYSTEM_PATH)) == found else str(found)


def _take_script(script: str, call: Invocation, paths: Paths) -> None:
    is_file_name = bool(SCRIPT.fullmatch(script))
    if not (is_file_name or call.cwd or call.workspace or script.startswith(("/", "~"))):
        return
    path = call.locate(script)
    if os.path.exists(path):
        paths.scripts.append(path / "index.js" if path.is_dir() else path)
        # Marked as settled, since a script is code even where it has no known suffix.
        call.argv[call.argv.index(script)] = Settled(path)
    elif is_file_name:
        raise Untakeable(f"its script {path} does not exist. Correct the path, and import again.")


def _take_env(call: Invocation, draft: Draft, paths: Paths, profile: Document) -> list[Path]:
    """Gives the code that variables name."""
    env = draft.table["env"] = dict(call.fixed_env)
    code, mixed = [], {}
    if left := [n for n in call.env if _NOT_PASSED.fullmatch(n) and (profile or n != "HOME")]:
        draft.notes.append(f"These of its variables were not carried over: {', '.join(left)}.")
    for name, value in call.env.items():
        if _NOT_PASSED.fullmatch(name):
            continue
        whole = REFERENCE.fullmatch(value)
        if isinstance(value, Settled):
            env[name] = str(value)
        elif name in CA_VARIABLES and os.path.isfile(os.path.expanduser(value)):
            draft.table["ca_file"] = str(call.locate(value))
        elif name in _CODE_PATHS and "\0" not in value:
            folders = [call.locate(part) for part in value.split(":") if part]
            for folder in filter(os.path.isdir, folders):
                is_mixed = is_everyday_folder(folder) or folder == call.workspace
                code += code_in(folder, _CODE_PATHS[name]) if is_mixed else [folder]
            env[name] = ":".join(map(str, folders))
        elif whole and whole[1] in call.variables.plain and name not in profile.get("secrets", ()):
            draft.table.setdefault("env_from", {})[name] = whole[1]
        elif whole or (value and name in profile.get("secrets", ())):
            draft.keep(name, value)
        elif "\0" in value:
            env[name] = mixed[name] = value
        elif path := paths.take(name, value):
            env[name] = path
        elif holds_a_token(name, value):
            draft.keep(name, value)
        else:
            env[name] = value
    for name, value in mixed.items():
        env[name] = _without_tokens(name, value, draft)
    return code


def _take_arguments(words: list[str], draft: Draft, paths: Paths, folders: bool) -> list[str]:
    taken = []
    for previous, word in zip(["", *words], words, strict=False):
        name, lead, value = "", "", word
        if pair := re.fullmatch(r"(--?[\w.-]+|[A-Z]\w*)=(.*)", word, re.DOTALL):
            name, lead, value = pair[1], f"{pair[1]}=", pair[2]
        elif re.fullmatch(r"--?[\w.-]+", previous):
            name = previous
        paths.only_folders = folders and not name
        if isinstance(word, Settled) or re.fullmatch(r"--?[A-Za-z][A-Za-z.-]*", word):
            taken.append(str(word))
        else:
            taken.append(lead + (paths.take(name, value) or _without_tokens(name, value, draft)))
    return taken


def _without_tokens(name: str, value: str, draft: Draft) -> str:
    # A reference stands where the token is, so the text around it is judged without that place.
    around = re.sub("(?i)(bearer +|[^/\\s]*:|[\\w-]+=)?\0[^\0]+\0@?", "", value)
    literal = holds_a_token("" if "\0" in value else name, around)
    return draft.hide_parts(name or "argument", value, literal)


def _settle_paths(
    call: Invocation,
    draft: Draft,
    paths: Paths,
    code: list[Path],
    private: Sequence[Path],
    command: list[str],
) -> None:
    if call.cwd and not call.cwd.is_dir():
        raise Untakeable(f"its working folder {call.cwd} does not exist. Correct the path.")
    data = [*private, *paths.write, *filter(None, [call.workspace])]
    for script in paths.scripts:
        code += code_around(script, data) + node_projects.code_for(script, paths.write)
    code += _shown_by_runtime(call, command) if not draft.wanted else []
    module = next((name for option, name in pairwise(command[:6]) if option == "-m"), None)
    # A runner or a loader is found from where it starts, and finds its settings there.
    needs_it = module or any(_OF_NODE.search(word) for word in command[:3])
    cwd = call.cwd or (call.workspace if needs_it else None)
    if cwd and module:
        top = cwd / module.partition(".")[0].replace("\0", "").replace("/", "")
        code += [*code_in(cwd, ".py"), *([top] if top != cwd and top.is_dir() else [])]
    holds_code = cwd and any(path.is_relative_to(cwd) for path in code)
    if cwd and not holds_code and (not call.cwd or is_everyday_folder(cwd)):
        cwd = cwd if any(cwd.is_relative_to(path) for path in [*code, *paths.write]) else None
    elif cwd and not any(cwd.is_relative_to(path) for path in [*code, *paths.write]):
        is_stated = at(call.variables.entry.value, ("cwd",)) and not is_everyday_folder(cwd)
        if not holds_code or (is_stated and data_among(cwd)):
            paths.write.append(cwd)
    code = [path for path in code if not set(path.parents) & set(code)]
    read, write = paths.read, paths.write
    if any(map(_READ_ONLY.fullmatch, call.argv)):
        read, write = read + write, []
    for folder in dict.fromkeys(code):
        if folder not in (*read, *write) and (file := data_among(folder)):
            read = [*read, folder]
            draft.notes.append(
                f"Its code lies beside other files, such as {file}, so that folder counts as your "
                "private data. If none of it is, take it out of `read`."
            )
    code += call.downloads
    for key, listed in (("program", code), ("read", read), ("write", write)):
        draft.table[key] = list(dict.fromkeys(map(str, listed)))
    draft.table["cwd"] = cwd and str(cwd)
    draft.new_folders, draft.new_files = paths.new_folders, paths.new_files


def _shown_by_runtime(call: Invocation, command: list[str]) -> list[Path]:
    """A project that is installed as editable. It may hold data, which must get a label."""
    folder = call.cwd or call.workspace
    shown = map(Path, find_runtime(command[:1], {}).paths if folder else ())
    return [path for path in shown if folder and folder.is_relative_to(path)]


def _about_the_network(name: str, texts: Sequence[str]) -> str:
    hosts = {
        found[1] + (found[2] or (":443" if found[0].startswith("https") else ":80"))
        for text in texts
        for found in _HOST.finditer(text)
    }
    command = shlex.join(["flowseal", "hosts", name, "--accept", *sorted(hosts)])
    which = "those that its settings name" if hosts else "those that it has tried by then"
    return f"It has no profile, so it gets no hosts in `network`. `{command}` adds {which}."
