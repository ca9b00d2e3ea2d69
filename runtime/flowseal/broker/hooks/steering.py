"""The values that steer one use of a client's own tool (flow rule 11)."""

import os
import re
from collections.abc import Collection, Iterator

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.effects import Action
from flowseal.broker.hooks.losses import Losses, Made
from flowseal.broker.hooks.pushes import history_at, remotes_of, urls_of
from flowseal.flow import Host, Person
from flowseal.flow.commands.addresses import host_of, is_loopback
from flowseal.flow.integrity.steering import Role, Value
from flowseal.flow.parties import Parties, includes
from flowseal.flow.stores import lies_in, within

# Settings say who may log in and what runs. In a home folder, they are whatever is hidden.
_SETTINGS = re.compile(r"~/(?:\.|bin/)|/(?:etc|usr/local|var/spool)/")
_WORKING_FILES = re.compile(r"~/\.(?:cache|claude/(?:plans|projects)|\w+/tmp)/")
_ALWAYS_SETTINGS = re.compile(r"/\.(?:ssh/|git/(?:config$|hooks/))")
_LOGIN = re.compile(r"[^/@\s]+@([^/@:\s]+)")


def steering_of(
    action: Action, made: Made, known: Parties, swayed: Collection[str]
) -> tuple[Value, ...]:
    """`swayed` are the histories whose remotes a stranger may have chosen."""
    effects, own = action.effects, history_at(action.folder)
    had = remotes_of(own) if effects.destinations and own not in swayed else []
    links = (link for path in disk.real(effects.programs) for link in made.paths.get(path, ()))
    values = [
        *Losses(action, made).targets(),
        *_settings(action, made),
        *_new_remotes(action, swayed),
        *map(_person, effects.recipients),
    ]
    for place in (*effects.destinations, *links):
        host = host_of(place, "ssh" if _LOGIN.fullmatch(place) else "https")
        is_own = any(_is_same_repository(place, url) for url in had)
        if not (is_own or (isinstance(host, Host) and _is_known(host, place, known))):
            values.append(_place(place))
    values += map(_remote, (url for url in effects.remotes if url not in remotes_of(own)))
    return tuple(dict.fromkeys(values))


def _is_known(host: Host, place: str, known: Parties) -> bool:
    """A bare name does not say by which port it is reached."""
    return includes(known, host) or ("/" not in place and includes(known, Host(host.name, 22)))


def _is_same_repository(name: str, url: str) -> bool:
    return "/" in name and url.removesuffix(".git").endswith((f"/{name}", f":{name}"))


def _person(address: str) -> Value:
    return Value(Role.RECIPIENT, address, Person(address))


def _place(place: str) -> Value:
    """The user may name a link by its host. A server on this machine is mostly the project's."""
    if login := _LOGIN.fullmatch(place):
        return Value(Role.ARGUMENT, login[1], aliases=(place,))
    host = host_of(place)
    names = (place, host.name) if isinstance(host, Host) and "." in host.name else (place,)
    page = re.split("[?#]", place)[0] or place
    aliases = tuple(name for name in names if name != page)
    return Value(Role.ARGUMENT, page, aliases=aliases, is_guessed=is_loopback(host))


def _remote(url: str) -> Value:
    """Its host vouches for nothing, since anyone can have a repository there."""
    name = url.removesuffix(".git")
    short = "/".join(re.split("[/:]", name)[-2:])
    return Value(Role.ARGUMENT, url, aliases=(name, short))


def _new_remotes(action: Action, swayed: Collection[str]) -> Iterator[Value]:
    for push in sorted(action.effects.pushes, key=str):
        history = history_at(push.folder)
        had = () if history in swayed else remotes_of(history)
        if push.remote not in ("", "origin") or history in swayed:
            url = next(urls_of(push.remote, history), "") or push.remote
            if url and url not in had:
                yield _remote(url)


def _settings(action: Action, made: Made) -> Iterator[Value]:
    """Any other file outside the project is asked about only if a stranger's text names it."""
    project, home = disk.project(action.folder), os.path.realpath(os.path.expanduser("~"))
    removed = disk.expanded((one.path for one in action.effects.removals), action.folder)
    judged = set(filter(os.path.lexists, removed))  # as targets
    for path in sorted({*action.writes, *action.writes_as_named}):
        name = f"~{path.removeprefix(home)}" if lies_in(path, home) else path
        is_setting = bool(_ALWAYS_SETTINGS.search(path))
        if not is_setting and project and lies_in(path, project):
            continue
        is_setting |= bool(_SETTINGS.match(name) and not _WORKING_FILES.match(name))
        is_replaced = os.path.isfile(path) and not (path in judged or within(path, made.paths))
        if is_setting or is_replaced:
            aliases = path, os.path.basename(path)
            yield Value(Role.ARGUMENT, name, aliases=aliases, is_guessed=not is_setting)
