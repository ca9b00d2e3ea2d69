"""Compiles what the policy says of who writes, and of what may steer (flow rule 11)."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from flowseal.flow import ANYONE, Parties, Party, Person, Reach
from flowseal.flow.integrity.decision import Known
from flowseal.flow.integrity.writers import UNKNOWN, the_server, united, writers_under
from flowseal.flow.stores import folders_of
from flowseal.policy import values
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.model import IntegritySettings, Server
from flowseal.policy.reading.problems import Place
from flowseal.policy.reading.schema import FolderTable, PolicyTable, RuleTable, ServerTable
from flowseal.policy.selectors import Selector

_SENDER = re.compile(r"(?i)(?<![a-z])(?:sender|from)(?![a-z])")


def compile_written_by(place: Place, paths: Mapping[str, FolderTable]) -> dict[str, Parties]:
    """By real path. Whoever shares a path is taken to write there, and anyone in ~/Downloads."""
    written_by = {os.path.realpath(os.path.expanduser("~/Downloads")): UNKNOWN}
    for written, table in paths.items():
        path = ListedPath.at(place.at(written), written)
        if table.written_by is None and table.shared_with is None:
            path.place.at("shared_with").error("is missing. Say who sees this path, or give [].")
        elif table.shared_with is None and (reason := path.absence()):
            path.place.warn(reason)
        parties = table.shared_with if table.written_by is None else table.written_by
        written_by[path.real] = frozenset(parties or ())
    return written_by


def server_writers(
    name: str, table: ServerTable, reach: Reach, written_by: Mapping[str, Parties]
) -> Parties:
    """Those of its sources. With no source, what it returns is its own words."""
    if table.written_by is not None:
        return in_realm(table.realm or name, table.written_by)
    if not (reach.folders or reach.network or reach.custodians):
        return frozenset({the_server(name)})
    is_open = reach.custodians or (table.public and not reach.network)
    sources = writers_under(folders_of(reach), written_by), reach.network
    return UNKNOWN if is_open else united(sources)


def writers_selector(rule: RuleTable) -> Selector | None:
    """A message is its sender's words alone: those who receive it cannot change it."""
    is_message = rule.owner and rule.written_by is None and _SENDER.search(rule.owner.text)
    return rule.writers or (rule.owner if is_message else None)


def compile_integrity(
    table: PolicyTable, shared: Mapping[str, Parties], servers: Iterable[Server]
) -> IntegritySettings:
    """Whoever the policy names as the user, trusted or sharing something may be written to."""
    places = (sharers for server in servers for sharers in server.places.values())
    parties = {*table.user, *table.trusted}.union(*shared.values(), *places) - {ANYONE}
    for text in table.integrity.known:
        with suppress(ValueError):
            parties.add(values.party(text))
    known = Known(frozenset(parties), tuple(table.integrity.known), os.path.expanduser("~"))
    return IntegritySettings(table.integrity.enabled, known)


def in_realm(realm: str, parties: Iterable[Party]) -> Parties:
    return frozenset(one.on(realm) if isinstance(one, Person) else one for one in parties)
