"""Who hears a `git push`, and what it sends. Git is not run, since its settings can run code."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from flowseal.broker.hooks import disk
from flowseal.flow import ANYONE, Host, Label, Parties, Party
from flowseal.flow.commands import Push
from flowseal.flow.hosts import canonical_host
from flowseal.flow.stores import lies_in, share_data
from flowseal.places.paths import ancestors, homes
from flowseal.policy.compiling.unlisted_parts import history_of
from flowseal.policy.model import Policy

_SETTING = re.compile(
    r'(?m)^[ \t]*(?:\[([^\]\n]*)\])?[ \t]*(?:([\w-]+)[ \t]*=[ \t]*"?([^"#;\n]*))?'
)
_WITH_A_BRANCH = re.compile(r"(git (?:push|pull|fetch)(?: -\S+)*) (\w+) ((?!.*\.\.)[\w./-]+)\s*")
_SCP = re.compile(r"(?:[^/:]*@)?([^/:@]+):(?!//)")


def pushed(push: Push, policy: Policy) -> tuple[Parties, list[str]]:
    """Its audience, and the real paths that it sends: the history, and private parts in it."""
    folder = os.path.realpath(push.folder)
    top = disk.repository(folder) or folder
    history = history_at(folder)
    staged = disk.real(disk.expanded(push.staged, folder))
    tracked = (
        part
        for part in policy.private_parts
        if lies_in(part, top)
        and (
            history_of(part)
            or (any(share_data(part, one) for one in staged) and not _is_ignored(part, history))
        )
    )
    label = Label(readers=disk.sharers(history, policy.shared))
    audience: set[Party] = set()
    for url in urls_of(push.remote, history):
        if url and ":" not in url.removeprefix("file:"):
            place = os.path.join(top, os.path.expanduser(url.removeprefix("file://")))
            audience |= disk.sharers(os.path.realpath(place), policy.shared)
        else:
            hosts = _hosts(url)
            audience.add(next((h for h in hosts if policy.trust.may_read(h, label)), hosts[0]))
    return frozenset(audience), [history, *tracked]


def history_at(folder: str) -> str:
    """The real path of the `.git` folder that serves it."""
    top = disk.repository(folder) or os.path.realpath(folder)
    history = os.path.realpath(f"{top}/.git")
    if link := disk.text_of(history).removeprefix("gitdir:").strip():  # a linked worktree
        history = os.path.join(top, link.partition("\0")[0])
        common = disk.text_of(f"{history}/commondir").strip().partition("\0")[0]
        history = os.path.realpath(os.path.join(history, common))
    return history


def remotes_of(history: str) -> list[str]:
    return [url for _, key, url in _settings(f"{history}/config") if key in ("url", "pushurl")]


def less_branches(command: str, folder: str) -> str:
    """Without the name of a branch that the remote has already."""
    if not (found := _WITH_A_BRANCH.fullmatch(command)):
        return command
    history, name = f"{disk.repository(folder)}/.git", f"refs/remotes/{found[2]}/{found[3]}"
    packed = disk.text_of(f"{history}/packed-refs").split()
    is_known = os.path.isfile(f"{history}/{name}") or name in packed
    return f"{found[1]} {found[2]} …" if is_known else command


def _is_ignored(path: str, history: str) -> bool:
    """As a whole, by the last pattern that names it or a folder above it."""
    top, is_ignored = os.path.dirname(history), False
    lists = [
        *((top, f"{home}/.config/git/ignore") for home in homes()),
        (top, f"{history}/info/exclude"),
        *((one, f"{one}/.gitignore") for one in reversed(ancestors(path)) if lies_in(one, top)),
    ]
    for folder, file in lists:
        names = path.removeprefix(folder).split("/")[1:]
        for line in map(str.rstrip, disk.text_of(file).splitlines()):
            pattern = line.removeprefix("!").removesuffix("/**").removesuffix("/*").rstrip("/")
            ends = range(1, len(names) + 1)
            places = ["/".join(names[:end]) for end in ends] if "/" in pattern else names
            pattern = pattern.removeprefix("/")
            if any(
                fnmatchcase(one, p)
                for one in places
                for p in (pattern, pattern.removeprefix("**/"))
            ):
                is_ignored = line[0] != "!"
    return is_ignored


def urls_of(remote: str, history: str) -> Iterator[str]:
    """Every place that it may go to. An empty one is unknown."""
    users = (f"{home}/{name}" for home in homes() for name in (".gitconfig", ".config/git/config"))
    settings = [one for file in (*users, f"{history}/config") for one in _settings(file)]
    chosen = {value for _, key, value in settings if key in ("remote", "pushremote", "pushdefault")}
    known: dict[str, list[str]] = {}
    for section, key, value in settings:
        if key in ("url", "pushurl") and section.lower().startswith("remote"):
            known.setdefault(section[len("remote.") :].strip(' "'), []).append(value)
    for name in [remote] if remote else chosen | ({"origin"} & known.keys()) or [""]:
        for url in known.get(name, [name if re.search("[:/]|^[.]", name) else ""]):
            yield url
            for section, key, value in settings:
                if key in ("insteadof", "pushinsteadof") and url.startswith(value):
                    yield section[len("url ") :].strip(' "') + url.removeprefix(value)


def _settings(file: str) -> Iterator[tuple[str, str, str]]:
    section = ""
    for heading, key, value in _SETTING.findall(disk.text_of(file).replace("\0", "")):
        section = heading or section
        yield section, key.lower(), value.strip()


def _hosts(url: str) -> list[Party]:
    """A policy may name a git server that is reached by ssh by either of its usual ports."""
    with suppress(ValueError):
        parts = urlsplit(f"ssh://{scp[1]}" if (scp := _SCP.match(url)) else url)
        ports = {"https": [443], "http": [80], "ssh": [443, 22], "git": [9418]}.get(parts.scheme)
        if ports and "\\" not in url and "::" not in url.partition("/")[0]:
            name = canonical_host(parts.hostname or "")
            return [Host(name, port) for port in ([parts.port] if parts.port else ports)]
    return [ANYONE]
