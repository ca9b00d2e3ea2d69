"""Compiles a server's request rules and secrets. No secret's value is read here."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from flowseal.flow import ANYONE, Host, Parties, Party, Person
from flowseal.flow.people import parse_people
from flowseal.places.paths import absolute
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.compiling.network import own_hosts
from flowseal.policy.model import SecretSource
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import RequestTable, SecretTable, ServerTable, SourceTable
from flowseal.policy.requests import ARGUMENT, RequestRule
from flowseal.policy.selectors import Selector, SelectorError
from flowseal.wire.json import JsonObject

_HTTP = ("http", "https")
_SOURCES = ("env", "file", "credential")


def compile_requests(entries: list[RequestTable]) -> tuple[RequestRule, ...]:
    return tuple(
        replace(
            entry.request,
            recipients=partial(_recipients, entry.to) if entry.to else None,
            where=partial(_holds, entry.where) if entry.where else None,
            times=entry.times,
        )
        for entry in entries
    )


def _holds(selector: Selector, request: JsonObject, args: JsonObject | None = None) -> bool:
    try:
        return selector.select({**request, "args": args}) is True
    except SelectorError:
        return False


def _recipients(selector: Selector, request: JsonObject) -> frozenset[Person] | None:
    try:
        people = parse_people(selector.select(request))
    except SelectorError:
        return None
    return None if people is None else people.persons


def check_requests(place: Place, server: ServerTable) -> None:
    hosts = [custodian.host for custodian in server.custodians if custodian.scheme in _HTTP]
    lists = {place.at(*keys, "requests"): rule.requests for _, keys, rule in server.each_rule()}
    for here, entries in {place.at("requests"): server.requests, **lists}.items():
        if entries and not hosts:
            here.warn("has no effect, as the server has no http:// or https:// custodian.")
        elif entries and server.opts_out and (here in lists or len(entries) > 1):
            here.error('has no effect beside the server\'s "*". Remove one or the other.')
        for index, entry in enumerate(entries if hosts else ()):
            named = entry.request.host
            if named is not None and not any(named in (host, host.name) for host in hosts):
                here.at(index).error(
                    f"names {named}, which is not an HTTP custodian of the server."
                )
            if entry.to and (stray := entry.to.roots - {"body", "query"}):
                here.at(index).error(
                    f"has a `to` that starts from `{min(stray)}`. Start from `body` or `query`."
                )
            _check_binding(here.at(index), entry, is_a_calls=here in lists)
    if hosts and not server.requests and not any(lists.values()):
        place.at("custodians").warn(
            'can be sent no HTTP request. List those that it needs, like requests = ["GET /*"].'
        )
    schemes: dict[Host, str] = {}
    for index, custodian in enumerate(server.custodians):
        if schemes.setdefault(custodian.host, custodian.scheme) != custodian.scheme:
            place.at("custodians", index).error(f"lists {custodian.host} twice. Keep one scheme.")


def _check_binding(place: Place, entry: RequestTable, *, is_a_calls: bool) -> None:
    if not is_a_calls and (entry.where or entry.times > 1 or ARGUMENT.search(entry.request.path)):
        place.error("is always open, so it has no `where`, `times` or {args.…}. Move it to a tool.")
    elif entry.where and (stray := entry.where.roots - {"body", "query", "args"}):
        place.error(
            f"has a `where` that starts from `{min(stray)}`. Start from `body`, `query` or `args`."
        )


def check_logins(place: Place, server: ServerTable) -> None:
    for index, custodian in enumerate(server.custodians):
        here, login = place.at("custodians", index), custodian.login
        earlier = [one.login for one in server.custodians[:index] if one.host == custodian.host]
        if any(x != login and (not (x and login) or x.user == login.user) for x in earlier):
            here.error(f"lists {custodian.host} twice. List it once for each user.")
        if login and login.secret and login.secret not in server.secrets:
            here.error(f"names the secret {login.secret}. Add that to the server's `secrets`.")
        elif login and login.secret and server.secrets[login.secret].expose:
            here.error(f"logs in with {login.secret}, so the tool needs no copy. Remove `expose`.")


def compile_secrets(
    place: Place, server: ServerTable, allowed: Parties
) -> tuple[SecretSource, ...]:
    """`allowed` are the hosts that the server may reach."""
    secrets = []
    for name, table in server.secrets.items():
        here = place.at("secrets", name)
        if name in server.env:
            here.error("is also in the server's `env`. Remove it from there.")
        if (secret := compile_source(here, name, table)) is None:
            continue
        logins = (one for one in server.custodians if one.login and one.login.secret == name)
        hosts = frozenset(one.host for one in logins) or _hosts(here, table, server, allowed)
        if table.expose:
            here.at("expose").warn(
                "gives the tool the real value, which it can then use as it likes."
            )
        secrets.append(replace(secret, hosts=hosts, expose=table.expose, in_url=table.in_url))
    return tuple(secrets)


def compile_source(place: Place, name: str, table: SourceTable) -> SecretSource | None:
    if sum(getattr(table, source) is not None for source in _SOURCES) != 1:
        place.error("needs exactly one of `env`, `file` and `credential`.")
        return None
    file = Path(absolute(table.file, place.folder)) if table.file else None
    source = SecretSource(name, table.env, file, table.credential, frozenset(), expose=False)
    if table.file and place.at("file").template:
        if reason := ListedPath.at(place.at("file"), table.file).absence():
            place.at("file").warn(reason)
        return replace(source, is_personal=True)
    if (table.env and not os.environ.get(table.env)) or (file and not os.path.exists(file)):
        place.warn(f"comes from {source.origin}, which is missing here.")
    return source


def _hosts(place: Place, table: SecretTable, server: ServerTable, allowed: Parties) -> Parties:
    if table.expose:
        return frozenset()
    unread = {one.host for one in server.custodians if one.scheme == "tcp" or one.is_database}
    hosts: set[Party] = set()
    for index, entry in enumerate(table.hosts):
        if not (named := _named_hosts(entry, allowed)):
            place.at("hosts", index).error(
                f"names {entry}, which the server does not list in `network` or `custodians`."
            )
            return frozenset()
        hosts |= named
    if not table.hosts:
        hosts = set(allowed)
        names = {host.name if isinstance(host, Host) else None for host in hosts}
        if len(names) > 1 or None in names:
            place.error("needs `hosts`, to say which of the server's hosts may get it.")
            return frozenset()
    if not hosts - unread:
        place.error(
            "has no host that the broker could give it to: a tcp:// stream is left unread. List "
            "the host with its protocol's scheme, a database as in postgres://USER:{secret:NAME}@"
            "HOST, or set expose = true."
        )
    return frozenset(hosts - unread)


def _named_hosts(entry: str | Party, allowed: Parties) -> Parties:
    """Under `network = ["*"]` a secret may still be kept for one named web host."""
    if ANYONE in allowed and isinstance(entry, str | Host):
        name = entry if isinstance(entry, str) else entry.name
        allowed |= {Host(name, 443)}
    return own_hosts(entry, allowed)
