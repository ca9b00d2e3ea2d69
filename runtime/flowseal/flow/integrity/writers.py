"""Who could have written a record. The user always could, so no writers means the user alone."""

from collections.abc import Iterable, Mapping

from flowseal.flow.audience import people_at
from flowseal.flow.labels import PUBLIC, Content, Label, Trust
from flowseal.flow.parties import ANYONE, Parties, Party, Person, includes
from flowseal.flow.rules import Invocation, Rule, SelectorError, Service
from flowseal.flow.stores import lies_in
from flowseal.places.paths import nearest
from flowseal.wire.json import Json

UNKNOWN: Parties = frozenset({ANYONE})
MOST_JOINED = 16  # more than these are taken for anyone

# What an agent leaves in the files and custodians that it changes after reading untrusted text. Its
# words may be that text's in any disguise, so nothing clears this.
SWAYED = Content(PUBLIC, "", writers=UNKNOWN)

_SERVER = "server|"  # no selector yields a name with "|"


def the_server(name: str) -> Person:
    return Person(_SERVER + name)


def server_named(party: Party) -> str:
    """Empty unless it stands for a server."""
    name = party.name if isinstance(party, Person) else ""
    return name.removeprefix(_SERVER) if name.startswith(_SERVER) else ""


def is_a_servers_own(writers: Parties) -> bool:
    """Whether it had no source but the server, and so may be the agent's own words over again."""
    return bool(writers) and all(map(server_named, writers))


def is_trusted(writers: Parties, trust: Trust) -> bool:
    return all(map(trust.reads_everything, writers))


def implied_by(label: Label) -> Parties:
    """Of a record that states no writers, as none did in the first formats of the state."""
    return frozenset({label.owner}) if label.owner else UNKNOWN


def united(writers: Iterable[Parties]) -> Parties:
    whole = frozenset[Party]().union(*writers)
    return UNKNOWN if ANYONE in whole or len(whole) > MOST_JOINED else whole


def writers_under(paths: Iterable[str], written_by: Mapping[str, Parties]) -> Parties:
    """Those who can write any of these real paths, or anything in them."""
    parts = (one for path in paths for one in (path, *(p for p in written_by if lies_in(p, path))))
    return united(nearest(one, written_by) or frozenset() for one in parts)


def uncovered_writers(service: Service, rule: Rule | None) -> Parties:
    """Of a result, or the part of one, whose writers no selector gives."""
    if rule and rule.written_by is not None:
        return rule.written_by | service.other_writers
    if rule and (rule.writers or rule.owner):  # people write there, and this does not say who
        return UNKNOWN
    if rule and rule.public and not (service.reach.network or service.writers_are_stated):
        return UNKNOWN
    return service.writers


def error_writers(service: Service) -> Parties:
    """An error is the server's words, and may quote any of its sources."""
    return united([service.writers, frozenset({the_server(service.name)})])


def covered_writers(
    call: Invocation, rule: Rule, record: Json, label: Label, base: Label
) -> Parties:
    """The user's name is no proof where the rule says that anybody could have put it there."""
    writers = _named_writers(call, rule, record, label, base)
    is_users = any(includes(call.service.user, one) for one in writers)
    is_forged = is_users and _is_forgeable(call, rule, record)
    return UNKNOWN if is_forged else writers | call.service.other_writers


def _is_forgeable(call: Invocation, rule: Rule, record: Json) -> bool:
    try:
        said = rule.forgeable.select({**call.scope, "record": record}) if rule.forgeable else None
    except SelectorError:
        return True
    return said not in (None, False, [])


def _named_writers(
    call: Invocation, rule: Rule, record: Json, label: Label, base: Label
) -> Parties:
    """Unless the rule says otherwise, whoever a thing is shared with may be able to edit it."""
    stated = rule.written_by or frozenset()
    if rule.writers:
        return (people_at(rule.writers, record, call.service) or UNKNOWN) | stated
    if rule.written_by is not None:
        return stated
    sharers = label.circle - base.readers
    return sharers if rule.owner else sharers | call.service.writers


def is_anothers(writers: Parties, rule: Rule | None, trust: Trust) -> bool:
    """Whether the rule names who wrote it, and it was not the user, whom an agent can pose as."""
    is_named = bool(rule and rule.writers)
    return is_named and not any(includes(trust.user, one) for one in writers)
