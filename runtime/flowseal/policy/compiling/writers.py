"""Compiles what the policy says of who writes, and of what may steer (flow rule 11)."""

import os
import re
from collections.abc import Iterable, Mapping

from flowseal.flow import ANYONE, Parties, Party, Person, Reach, Trust
from flowseal.flow.integrity.decision import Known
from flowseal.flow.integrity.writers import UNKNOWN, is_trusted, the_server, united, writers_under
from flowseal.flow.stores import folders_of
from flowseal.policy import values
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.model import IntegritySettings, Server
from flowseal.policy.reading.problems import Place, quoted
from flowseal.policy.reading.schema import NOTHING, FolderTable, PolicyTable, RuleTable, ServerTable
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


def check_steering(place: Place, rule: RuleTable) -> None:
    """Catches the keys of one rule that cannot mean what they say."""
    if rule.kind == "read" and rule.destroys and rule.destroys.text != NOTHING:
        place.at("destroys").error('is only for a write. Remove it, or set kind = "write".')
    if rule.steers and rule.steers.text != NOTHING and not rule.steers.roots:
        place.at("steers").error(
            "is the same for every call, so it guards nothing. Name an argument, like `args.to`."
        )
    if rule.forgeable and not (rule.writers or rule.owner):
        place.at("forgeable").error("has no effect without `writers` or `owner`. Add one of them.")
    if rule.writers and not rule.records and "args" in rule.writers.roots:
        place.at("writers").warn(
            "is relative to the result, so `args` means a field of that. "
            "If there is none, anyone counts as its writer."
        )


def warn_of_trusting_strangers(place: Place, table: ServerTable, trust: Trust) -> None:
    if table.written_by is None or not is_trusted(frozenset(table.written_by), trust):
        return
    if ANYONE in table.network or any(one.scheme.startswith("imap") for one in table.custodians):
        place.at("written_by").warn(
            "names no stranger, but anyone can write what this server reads, and could then steer "
            "your tools. Remove it, or give it only to the tools that return your own words."
        )


def compile_integrity(
    place: Place, table: PolicyTable, shared: Mapping[str, Parties], servers: Iterable[Server]
) -> IntegritySettings:
    """Whoever the policy names as the user, trusted or sharing something may be written to."""
    places = (sharers for server in servers for sharers in server.places.values())
    parties = {*table.user, *table.trusted}.union(*shared.values(), *places) - {ANYONE}
    if table.integrity.known and not table.integrity.enabled:
        place.at("known").warn("has no effect with enabled = false.")
    for index, text in enumerate(table.integrity.known):
        try:
            parties.add(party := values.party(text))
        except ValueError:
            if "*" in text or re.fullmatch(r"\s*@\S+\.\S+\s*", text):
                place.at("known", index).error(
                    f"has {quoted(text)}, which would match nothing. Write a whole domain as "
                    '"*@example.org", and any other value in full.'
                )
            continue
        if party == ANYONE:
            place.at("known", index).warn(
                'is "*", so a stranger may choose any recipient. List addresses or domains.'
            )
    known = Known(frozenset(parties), tuple(table.integrity.known), os.path.expanduser("~"))
    return IntegritySettings(table.integrity.enabled, known)


def in_realm(realm: str, parties: Iterable[Party]) -> Parties:
    return frozenset(one.on(realm) if isinstance(one, Person) else one for one in parties)
