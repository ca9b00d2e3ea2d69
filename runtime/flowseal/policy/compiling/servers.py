"""Compiles one `[servers.NAME]` table."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace

from flowseal.flow import ANYONE, Parties, Reach, Trust
from flowseal.flow.integrity.writers import united
from flowseal.flow.rules import place_key
from flowseal.flow.stores import folders_of, sharing_data_with
from flowseal.places.folders import StateFolder
from flowseal.places.packages import Package
from flowseal.places.paths import absolute, is_within
from flowseal.policy.compiling.adapters import compile_adapter
from flowseal.policy.compiling.browsers import compile_browser
from flowseal.policy.compiling.custody import (
    check_logins,
    check_requests,
    compile_requests,
    compile_secrets,
)
from flowseal.policy.compiling.folders import ListedPath, Sharing
from flowseal.policy.compiling.homes import with_home
from flowseal.policy.compiling.images import compile_mounts
from flowseal.policy.compiling.network import compile_routes
from flowseal.policy.compiling.oauth import compile_oauth, without_client_secrets
from flowseal.policy.compiling.private_parts import hiding_private_parts
from flowseal.policy.compiling.remote import origin_of, shown_url, with_remote_host
from flowseal.policy.compiling.rules import compile_rules
from flowseal.policy.compiling.writers import in_realm, server_writers, warn_of_trusting_strangers
from flowseal.policy.limits import Limits
from flowseal.policy.model import ConsentSettings, Server
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import ServerTable


@dataclass(frozen=True, slots=True)
class Setting:
    """What every server of one policy is compiled against."""

    trust: Trust
    consent: ConsentSettings
    sharing: Sharing
    written_by: Mapping[str, Parties]
    state: StateFolder | None
    locks: Mapping[str, str]
    allowed: Parties  # to sign in
    writable_by_all: frozenset[str]  # of them


@dataclass(frozen=True, slots=True)
class Compiled:
    """A server, with the places in the file that the flow check needs for its errors."""

    place: Place
    server: Server
    program: tuple[ListedPath, ...]
    data: tuple[ListedPath, ...]


def compile_server(place: Place, name: str, table: ServerTable, setting: Setting) -> Compiled:
    oauth = compile_oauth(place, name, table, setting.state)
    table = with_remote_host(place, without_client_secrets(table))
    program = _paths(place.at("program"), table.program, setting)
    write = _paths(place.at("write"), table.write, setting)
    home = _home(place.at("home"), table.home, write, setting)
    write += home
    read = _paths(place.at("read"), table.read, setting)
    read = tuple(path for path in read if all(path.absolute != w.absolute for w in write))
    listed = (*program, *read, *write)
    if (mounts := compile_mounts(place, table, listed)) is None:
        env = {key: os.path.expanduser(value) for key, value in table.env.items()}
        cwd = _cwd(place.at("cwd"), table.cwd, listed)
    else:
        env, cwd = dict(table.env), table.cwd and os.path.normpath(table.cwd)
    for key, variable in table.env_from.items():
        if value := os.environ.get(variable):
            env[key] = value
        elif key not in env:
            place.at("env_from", key).warn(f"names ${variable}, which is not set here.")
    if home:
        env.setdefault("HOME", home[0].absolute)
    reach = Reach(
        folders=setting.sharing.folders((p.real for p in read), (p.real for p in write)),
        network=frozenset(table.network),
        custodians=frozenset(table.custodian_hosts),
        databases=frozenset(one.host for one in table.custodians if one.is_database),
        holds_secret=bool(table.secrets or (oauth and oauth.login)),
        sharers=in_realm(table.realm or name, table.shared_with),
        is_personal=place.is_personal or bool(oauth and oauth.login),
    )
    if reach.sharers and not (reach.custodians or reach.network):
        place.at("shared_with").error("is for an account at a host. Share a folder under [paths].")
    is_written = any(map(sharing_data_with(setting.writable_by_all), folders_of(reach)))
    other_writers = united([reach.sharers, setting.allowed if is_written else frozenset()])
    writers = server_writers(name, table, reach, setting.written_by)
    routes = compile_routes(place, table, setting.trust.untrusted, setting.consent)
    check_requests(place, table)
    check_logins(place, table)
    package = table.package and replace(table.package, companions=tuple(table.companions))
    package = package and replace(package, lock=setting.locks.get(package.key, ""))
    realm = table.realm or name
    server = Server(
        name=name,
        realm=realm,
        prefix=table.prefix,
        hide=tuple(table.hide),
        only=("*",) if table.only is None else tuple(table.only),
        may_lose_files=table.home is None
        and not (table.profile or table.url or "HOME" in env or mounts is not None),
        command=_command(place, table, package, cwd or place.folder, env),
        env=env,
        cwd=cwd,
        program=_distinct(program),
        read=_distinct(read),
        write=_distinct(write),
        resolved={path.absolute: path.real for path in listed},
        to_make=tuple(
            (path.real, lots.parent)
            for path in write
            if (lots := path.lots) and is_within(path.real, lots.parent)
        ),
        limits=Limits(table.limits.memory, table.limits.processes, table.limits.scratch),
        call_seconds=table.limits.call_seconds,
        start_seconds=table.limits.start_seconds,
        public=table.public,
        reach=reach,
        routes=routes,
        custodians=tuple(dict.fromkeys(table.custodians)),
        tools=compile_rules(table, realm),
        writers=united([writers, other_writers]) if other_writers else writers,
        other_writers=other_writers,
        writers_are_stated=table.written_by is not None,
        user=setting.trust.user,
        package=package,
        has_browser=table.browser,
        mounts=mounts,
        addressing=frozenset(table.addressing),
        places={place_key(k): in_realm(realm, v.shared_with) for k, v in table.places.items()},
        requests=None if table.opts_out else compile_requests(table.requests),
        secrets=compile_secrets(place, table, routes.allowed),
        ca_file=_ca_file(place.at("ca_file"), table.ca_file),
        remote=origin_of(table.url).host if table.url else None,
        url=table.url and shown_url(table.url),
        oauth=oauth,
    )
    adapter = compile_adapter(place, table, cwd, name if oauth else None)
    if table.browser and server.command:
        adapter = compile_browser(place, server.command, env, cwd)
    if adapter:
        code = tuple(dict.fromkeys(server.program + adapter.code))
        server = replace(server, command=adapter.command, program=code, adapted=adapter.tools)
        server = replace(server, searched=adapter.searched)
    server = hiding_private_parts(server, setting.trust)
    _warn_of_opt_outs(place, table, server.reach)
    if table.home is True:
        state = setting.state or StateFolder.find()
        reach = with_home(place.at("home"), name, server.reach, setting.trust, state)
        live = server.live and replace(server.live, reach=reach)
        server = replace(server, reach=reach, live=live)
    warn_of_trusting_strangers(place, table, setting.trust)
    return Compiled(place, server, program, (*read, *write))


def _distinct(paths: tuple[ListedPath, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(path.absolute for path in paths))


def _paths(place: Place, written: list[str], setting: Setting) -> tuple[ListedPath, ...]:
    return tuple(_checked(ListedPath.at(place.at(i), x), setting) for i, x in enumerate(written))


def _checked(path: ListedPath, setting: Setting) -> ListedPath:
    state = os.path.realpath(setting.state.top.path) if setting.state else None
    if state and is_within(path.real, state):
        path.place.error(
            f"names {quoted(path.written)}, in the state folder {state}, which no tool may "
            "see. Use another path, or move the state folder with --state."
        )
    elif reason := path.absence():
        path.place.lacks(reason)
    return path


def _home(
    place: Place, home: bool | str | None, write: tuple[ListedPath, ...], setting: Setting
) -> tuple[ListedPath, ...]:
    """The folder that it names, or else the user's own home if the server may write all of it."""
    if not isinstance(home, str):
        users = os.path.realpath(os.path.expanduser("~"))
        return tuple(path for path in write if home is None and path.real == users)[:1]
    path = _checked(ListedPath.at(place, home), setting)
    if os.path.isfile(path.real):
        place.error(f"names the file {quoted(home)}. Name a folder.")
    return (path,)


def _cwd(place: Place, written: str | None, listed: tuple[ListedPath, ...]) -> str | None:
    if written is None:
        return None
    path = ListedPath.at(place, written)
    if reason := path.absence():
        place.lacks(reason)
    elif os.path.exists(path.real) and not os.path.isdir(path.real):
        place.error(f"names the file {quoted(written)}. Name a folder.")
    elif path.real not in ("/", "/tmp") and not any(is_within(path.real, p.real) for p in listed):
        place.warn("is outside the server's paths. Add it to `program`, `read` or `write`.")
    return path.absolute


def _ca_file(place: Place, written: str | None) -> str | None:
    if written is None:
        return None
    path = ListedPath.at(place, written)
    if reason := path.absence():
        place.error(reason)
    return path.real


def _command(
    place: Place, table: ServerTable, package: Package | None, base: str, env: dict[str, str]
) -> tuple[str, ...]:
    if not table.command or not table.command[0].strip():
        return ()
    first, *arguments = map(os.path.expanduser, table.command + table.args)
    if package is not None:
        if not package.folder.exists():
            place.at("package").warn("is not installed yet. Run `flowseal install`.")
        if package.is_image:
            return (*table.command, *table.args)
        return (str(package.folder / "bin" / first), *arguments)
    if "/" in first:
        first = absolute(first, base)
    if not shutil.which(first, path=env.get("PATH")):
        fix = "Install it, or give the full path of an executable file."
        if " " in first:
            fix = "Make each argument a separate item of the list."
        place.at("command").warn(f"names {quoted(first)}, which was not found. {fix}")
    return (first, *arguments)


def _warn_of_opt_outs(place: Place, table: ServerTable, reach: Reach) -> None:
    if table.opts_out and table.custodians:
        place.at("requests").warn(
            "lets the tool send its custodians any request, so it is trusted to send only to the "
            "recipients that a call names."
        )
    private = any(ANYONE not in folder.shared_with for folder in reach.folders)
    if table.public and (private or reach.custodians):
        place.at("public").warn(
            "lets anyone be told what this server reads from its paths and custodians. Remove it "
            "unless all of that is public."
        )
