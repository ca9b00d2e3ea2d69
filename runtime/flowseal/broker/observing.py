"""Who hears a call (flow rule 3), and what they would observe (flow rule 5)."""

import re
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from flowseal.broker.channels import Call
from flowseal.broker.leaves import strings
from flowseal.broker.lookups import Lookups
from flowseal.flow import ANYONE, Audience, Label, Parties, Party, RecordId, Taint, Trust, includes
from flowseal.policy.model import place_key
from flowseal.policy.people import parse_people, suspects
from flowseal.policy.selectors import SelectorError
from flowseal.state.records import Records
from flowseal.state.sessions import Session
from flowseal.wire.json import Json

MAX_QUESTIONS = 200
MAX_QUESTION_CHARACTERS = 100_000

_URL = re.compile(r"https?://[^\s\"'<>`]+")
_LONGEST_ADDRESS_LIST = 10_000


def audience_of(call: Call, lookups: Lookups, trust: Trust) -> Audience:
    reach = call.server.reach
    if call.only:
        reach = replace(reach, network=frozenset({call.only}))
    audience = reach.audience(_recipients(call, lookups))
    if ANYONE in audience and call.server.custodians and trust.untrusted:
        # Hiding the recipient from the rule must not turn an untrusted one into a mere stranger.
        audience |= {person for person in suspects(call.told) if trust.distrusts(person)}
    return audience


def _recipients(call: Call, lookups: Lookups) -> Parties | None:
    rule = call.rule
    if rule is not None and rule.kind == "read":
        return frozenset()
    if rule is None or not (rule.to or rule.place):
        return None
    if lookups.failed:
        return frozenset({ANYONE})
    scope = lookups.scope(call)
    try:
        people = parse_people(rule.to.select(scope) if rule.to else None)
        places = list(strings(rule.place.select(scope))) if rule.place else []
    except SelectorError:
        people = None
    if people is None or (rule.place and not places):
        return frozenset({ANYONE})
    stated = call.server.places
    elsewhere = stated.get("*", frozenset({ANYONE}))
    seen_by = (stated.get(place_key(place), elsewhere) for place in places)
    # A place that the policy shares with nobody has no audience, unlike an empty `to`.
    return people.persons.union(*seen_by) if places else people.persons or None


def before_of(call: Call, lookups: Lookups) -> Json:
    """What an edit changes. Where the selector finds nothing, all that was looked up stands in."""
    if call.rule is None or call.rule.before is None:
        return None
    with suppress(SelectorError):
        if (before := call.rule.before.select(lookups.scope(call))) is not None:
            return before
    return list(lookups.values.values())


def questions_of(
    members: Parties, taint: Taint, trust: Trust, records: Records
) -> tuple[tuple[RecordId, str], ...]:
    """The latest records that these members wrote. An unknown recipient could be any writer."""
    written = [
        record
        for label, ids in taint.items()
        if label.owner and includes(members, label.owner) and label.owner not in trust.user
        for record in ids
    ]
    latest = records.contents(sorted(written)[-MAX_QUESTIONS:])
    return tuple((r, one.text[:MAX_QUESTION_CHARACTERS]) for r, one in latest if one.readable)


def known_people(trust: Trust, labels: Iterable[Label]) -> set[Party]:
    return set[Party](trust.user).union(trust.trusted, trust.untrusted, *(x.circle for x in labels))


def observed(told: Json, known: Set[Party], public_urls: Set[str]) -> Iterator[str]:
    """Every key and value, less bare known addresses and URLs copied whole from public records."""
    for text in strings(told):
        if "@" in text and len(text) <= _LONGEST_ADDRESS_LIST:
            people = parse_people(text)
            if people is not None and people.bare and people.persons <= known:
                continue
        if public_urls:
            text = _URL.sub(lambda url: "" if _trimmed(url[0]) in public_urls else url[0], text)
        if text:
            yield text


def _trimmed(url: str) -> str:
    return url.rstrip(".,;:!?)]")


class PublicUrls:
    """The URLs in each session's public records, gathered when first needed."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._read: WeakKeyDictionary[Session, tuple[int, set[str]]] = WeakKeyDictionary()

    def of(self, session: Session) -> Set[str]:
        done, urls = self._read.get(session, (0, set()))
        public = (record for record in session.order[done:] if self._records.label(record).public)
        for _, content in self._records.contents(public):
            # Markdown puts `](` between a link's text and its target, and both may be URLs.
            urls.update(map(_trimmed, _URL.findall(content.text.replace("](", " "))))
        self._read[session] = len(session.order), urls
        return urls
