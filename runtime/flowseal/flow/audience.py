"""Who hears a call (flow rule 3), and who sees a place."""

from dataclasses import replace

from flowseal.flow.databases import reaches_out
from flowseal.flow.labels import Label, RecordId, Trust
from flowseal.flow.parties import ANYONE, Host, Parties, Person
from flowseal.flow.people import parse_people, suspects
from flowseal.flow.release import Audience, Taint
from flowseal.flow.rules import Invocation, SelectorError, Selects, Service, place_key
from flowseal.flow.values import strings
from flowseal.wire.json import Json

_UNKNOWN: Parties = frozenset({ANYONE})


def audience_of(call: Invocation, trust: Trust, only: Host | None = None) -> Audience:
    """`only` is the one host that the call's sandbox can reach, if it is held to one."""
    reach = call.service.reach
    if only:
        folders = tuple(one for one in reach.folders if one.path != reach.home)  # it gets none
        reach = replace(reach, network=frozenset({only}), folders=folders)
    audience = reach.audience(_recipients(call))
    if ANYONE in audience and reach.custodians and trust.untrusted:
        # Hiding the recipient from the rule must not turn an untrusted one into a mere stranger.
        audience |= {person for person in suspects(call.arguments) if trust.distrusts(person)}
    return audience


def people_at(selector: Selects | None, value: Json, service: Service) -> frozenset[Person] | None:
    """The people that a selector yields, with each id in its service's realm; None if ambiguous."""
    try:
        people = parse_people(selector.select(value) if selector else None)
    except SelectorError:
        return None
    return None if people is None else frozenset(p.on(service.realm) for p in people.persons)


def _recipients(call: Invocation) -> Parties | None:
    rule, reach = call.rule, call.service.reach
    if reach.databases and reaches_out(call.arguments):
        return _UNKNOWN
    if rule is not None and rule.kind == "read":
        return frozenset()
    if rule is None or not (rule.to or rule.place):
        return None if reach.can_deliver else frozenset()
    people, places = people_at(rule.to, call.scope, call.service), _places(rule.place, call.scope)
    if call.failed or people is None or (rule.place and not places):
        return _UNKNOWN
    stated = call.service.places
    seen_by = (stated.get(place, stated.get("*", _UNKNOWN)) for place in places)
    # A place that the policy shares with nobody has no audience, unlike an empty `to`.
    return people.union(*seen_by) if places else people or None


def place_ids(call: Invocation) -> Parties:
    """A request to a custodian may name a write's place where it would name a recipient."""
    ids = map(Person, _places(call.rule.place if call.rule else None, call.scope))
    return frozenset(one.on(call.service.realm) for one in ids if not one.domain)


def _places(selector: Selects | None, scope: Json) -> set[str]:
    try:
        return set(map(place_key, strings(selector.select(scope)))) if selector else set()
    except SelectorError:
        return set()


def readers_at(selector: Selects | None, scope: Json, service: Service) -> Parties:
    """The readers of what stands in one place: those listed, or a stand-in for the unknown."""
    keys = {key for key in _places(selector, scope) if service.places.get(key) != frozenset()}
    if len(keys) != 1 or keys == {"*"}:
        return frozenset()
    [key] = keys
    # No selector yields a name with "|". The hex keeps apart ids that differ only in case.
    stand_in = Person(f"viewers|{service.name}|{key.encode(errors='surrogatepass').hex()}")
    return service.places.get(key) or frozenset({stand_in})


def unlisted_viewers(call: Invocation) -> Parties:
    """For a write to one place that the policy does not list: its stand-in, and those in `to`."""
    rule, service = call.rule, call.service
    if rule is None or call.failed or service.reach.audience(frozenset()):
        return frozenset()
    also_to = people_at(rule.to, call.scope, service)
    viewers = readers_at(rule.place, call.scope, service)
    if also_to is None or len(viewers) != 1 or viewers in service.places.values():
        return frozenset()
    return viewers | also_to


def as_seen_by(viewers: Parties, taint: Taint) -> Taint:
    """Whoever sees a place, what was read there is no news to them."""
    if not viewers:
        return taint
    seen: dict[Label, list[RecordId]] = {}
    for label, records in taint.items():
        # The owner stays, since what the audience wrote there may be a question.
        shown = Label(label.owner, _UNKNOWN) if viewers <= label.circle else label
        seen.setdefault(shown, []).extend(records)
    return seen
