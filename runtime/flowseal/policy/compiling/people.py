"""Compiles `[people]`, and refuses a policy by which one of them could reach another's data."""

import os
from collections.abc import Iterator, Sequence

from flowseal.flow import Folder, Parties, Trust
from flowseal.flow.separation import (
    USER,
    Breach,
    Kind,
    Use,
    breaches,
    is_own_account,
    meets,
    takes_in,
)
from flowseal.places.paths import absolute, trace
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.compiling.servers import Compiled, Setting
from flowseal.policy.model import PeopleSettings
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import PolicyTable, ServerTable
from flowseal.policy.values import Custodian

_BREACHES = {
    Breach.ASTRAY: "leads to {other}, outside that person's own. Remove the symlink or the `..`.",
    Breach.IN_A_LOT: "leads into one person's {other}. Name a place that is nobody's own.",
    Breach.AROUND_LOTS: (
        "holds {other}, so it would show each person everybody else's. Name only the part that "
        "the server needs, or move those out of it."
    ),
    Breach.NAMESAKE: (
        "could be the same place as somebody else's {other}. Give each kind a folder of its own."
    ),
    Breach.REPLACEABLE: (
        "lies in {other}, where a tool could replace it with a symlink to what is another "
        "person's. Move it out of that folder."
    ),
    Breach.UNSHARED: (
        "every person's tools would reach, so one could read another's data there. Give each "
        "their own with {user} in the path, or add {all} to `shared_with` under [paths.{entry}]."
    ),
    Breach.SHARED_UNASKED: (
        "would count as shared with other people, since {other} is. Say who sees it, with "
        "`shared_with` under [paths.{written}]."
    ),
}


def compile_people(top: Place, table: PolicyTable, trust: Trust) -> PeopleSettings:
    place, people = top.at("people"), table.people
    allowed = frozenset(people.allowed)
    if people.issuer and not people.audience:
        place.at("issuer").error("needs `audience`, the name that its tokens for flowseal bear.")
    for key in ("audience", "ca_file"):
        if getattr(people, key) and not people.issuer:
            place.at(key).warn("has no effect without `issuer`.")
    ca_file = ListedPath.at(place.at("ca_file"), people.ca_file) if people.ca_file else None
    if ca_file and (reason := ca_file.absence()):
        ca_file.place.error(reason)
    if meets(trust.trusted, allowed):
        top.at("trusted").warn(
            "names people who may sign in, and holds for every person. So each one's data may be "
            "sent to them unasked, and their words may steer each one's tools."
        )
    if allowed and table.consent.smtp:
        top.at("consent", "smtp").warn("asks owners only for `user`, not for those in [people].")
    return PeopleSettings(
        allowed,
        people.issuer,
        people.audience or "",
        ca_file.absolute if ca_file else None,
        people.calls_per_minute,
        people.max_people,
    )


def uses_of(
    top: Place, table: PolicyTable, servers: Sequence[Compiled], setting: Setting
) -> list[tuple[Use, ListedPath]]:
    """Every path that the policy names, at the real path to which its sandboxes are held."""
    # `Sharing` keeps one spelling of each place, and a symlink may have made two places one.
    entries = [ListedPath.at(top.at("paths", written), written) for written in table.paths]
    named: list[tuple[Kind, ListedPath]]
    named = [("entry", path) for path in (*setting.sharing.listed.values(), *entries)]
    for one in servers:
        named += [("program", path) for path in one.program]
        named += [("write" if p.absolute in one.server.write else "read", p) for p in one.data]
        for name, secret in table.servers[one.server.name].secrets.items():
            if secret.file:
                place = one.place.at("secrets", name, "file")
                named.append(("secret", ListedPath.at(place, secret.file)))
    return [
        (Use(kind, path.real, tuple(trace(path.absolute).links), path.lots), path)
        for kind, path in named
    ]


def refuse_common_paths(
    uses: Sequence[tuple[Use, ListedPath]], name: str, setting: Setting
) -> None:
    entries = [Folder(real, False, parties) for real, parties in setting.sharing.parties.items()]
    names = {real: path.written for real, path in setting.sharing.listed.items()}
    found = breaches([use for use, _ in uses], name, setting.allowed, entries)
    faults = {use: (breach, other) for use, breach, other in found}
    for use, path in (pair for pair in uses if pair[0] in faults):
        breach, other = faults[use]
        written = quoted(path.place.template or path.written)
        entry = written if other == use.real else quoted(names.get(other, other))
        fault = _BREACHES[breach].format(
            other=other, written=written, entry=entry, user=USER, all=_listed(setting.allowed)
        )
        path.place.error(f"names {written}, which {fault}")


def refuse_common_accounts(compiled: Compiled, table: ServerTable, setting: Setting) -> None:
    place, server = compiled.place, compiled.server
    common = [
        custodian
        for index, custodian in enumerate(table.custodians)
        if not is_own_account(_credentials(compiled, index, custodian))
    ]
    hosts = {one.host for one in common}
    own = [one for one in table.custodians if one.host not in hosts]
    if common and own:
        place.at("custodians").error(
            f"has {own[0]}, where each person has an account, and {common[0]}, where all have the "
            "same, so the server could copy from one to the other by itself. Give it only secrets "
            f"whose `file` has {USER}, or split the server in two."
        )
    elif common and not takes_in(server.reach.sharers, setting.allowed):
        role = f" log in as {USER}," if common[0].login else ""
        login = " If only `user` logs in there, say so with oauth = {}." if server.oauth else ""
        place.at("custodians").error(
            f"has {common[0]}, which every person would reach as the same account, so one could "
            f"read what another saved there. Either{role} give it only secrets whose `file` has "
            f"{USER}, or add shared_with = [{_listed(setting.allowed)}] to the server.{login}"
        )
    for key in table.env_from:
        place.at("env_from", key).warn("gives every person's sandbox the same value, unmasked.")
    has_own = is_own_account(secret.is_personal for secret in server.secrets)
    for host in sorted(filter(setting.trust.reads_everything, server.reach.network), key=str):
        if not (has_own or takes_in(server.reach.sharers, setting.allowed)):
            place.at("network").warn(
                f"has the trusted {host}, which cannot tell the people apart. If it shows one what "
                f"another told it, add shared_with = [{_listed(setting.allowed)}] to the server."
            )


def _credentials(compiled: Compiled, index: int, custodian: Custodian) -> Iterator[bool]:
    """For each that the tool can use at the custodian, whether it is the person's own."""
    place, login = compiled.place, custodian.login
    if login:  # a password belongs to a role, so the role must be the person's too
        is_named = place.at("custodians", index).is_personal
        yield is_named and place.at("secrets", login.secret or "").is_personal
        return
    for secret in compiled.server.secrets:
        if secret.expose or custodian.host in secret.hosts:
            yield secret.is_personal


def writable_by_all(top: Place, table: PolicyTable) -> frozenset[str]:
    """The real paths that the same server writes for every person."""
    written = {
        ("servers", name, *keys): path
        for name, server in table.servers.items()
        for keys, path in (
            *((("write", index), path) for index, path in enumerate(server.write)),
            (("home",), server.home),
        )
        if isinstance(path, str)
    }
    common = (path for keys, path in written.items() if not top.at(*keys).template)
    return frozenset(os.path.realpath(absolute(path, top.folder)) for path in common)


def _listed(allowed: Parties) -> str:
    if len(allowed) > 5:
        return "all of people.allowed"
    return ", ".join(sorted(quoted(str(one)) for one in allowed))
