"""Who sees a place. Whoever they are, what was read there is no news to them."""

from flowseal.broker.channels import Call
from flowseal.broker.leaves import strings
from flowseal.broker.lookups import Lookups
from flowseal.flow import ANYONE, Label, Parties, Person, RecordId, Taint
from flowseal.policy.model import Server, place_key
from flowseal.policy.people import parse_people
from flowseal.policy.selectors import SelectorError
from flowseal.wire.json import Json


def readers_at(server: Server, places: Json) -> Parties:
    """The readers of what stands in one place: those listed, or a stand-in for the unknown."""
    keys = {place_key(place) for place in strings(places)}
    keys = {key for key in keys if server.places.get(key) != frozenset()}
    if len(keys) != 1 or keys == {"*"}:
        return frozenset()
    [key] = keys
    return server.places.get(key) or frozenset({_stand_in(server, key)})


def _stand_in(server: Server, key: str) -> Person:
    # No selector yields a name with "|". The hex keeps apart ids that differ only in case.
    return Person(f"viewers|{server.name}|{key.encode(errors='surrogatepass').hex()}")


def as_seen_from_its_place(call: Call, lookups: Lookups, taint: Taint) -> Taint:
    """For a write to one unlisted place, what came from there is readable by its audience."""
    rule, server = call.rule, call.server
    if rule is None or rule.place is None or lookups.failed or server.reach.audience(frozenset()):
        return taint
    scope = lookups.scope(call)
    try:
        also_to = parse_people(rule.to.select(scope) if rule.to else None)
        viewers = readers_at(server, rule.place.select(scope))
    except SelectorError:
        return taint
    if also_to is None or len(viewers) != 1 or viewers in server.places.values():
        return taint
    seen: dict[Label, list[RecordId]] = {}
    for label, records in taint.items():
        # The owner stays, since what the audience wrote there may be a question.
        known = viewers | also_to.persons <= label.circle
        seen.setdefault(Label(label.owner, frozenset({ANYONE})) if known else label, []).extend(
            records
        )
    return seen


def shown(call: Call) -> Json:
    """The arguments that the audience can see. A host or a shared folder may get them all."""
    if call.rule is None or call.server.reach.audience(frozenset()):
        return call.told
    return {key: value for key, value in call.told.items() if key not in call.server.addressing}
