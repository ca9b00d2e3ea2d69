"""What an audience would observe (flow rule 5). All outsiders are taken to compare notes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass

from flowseal.flow.aliases import may_be_among, plainest
from flowseal.flow.audience import audience_of, unlisted_viewers
from flowseal.flow.labels import PUBLIC, Label, RecordId, Trust
from flowseal.flow.parties import ANYONE, Host, Parties, Party, Person, fold, includes
from flowseal.flow.people import parse_people
from flowseal.flow.release import Audience, Ground, Taint
from flowseal.flow.rules import Invocation, SelectorError
from flowseal.flow.stores import past_folders
from flowseal.flow.values import strings
from flowseal.wire.json import Json

_URL = re.compile(r"https?://[^\s\"'<>`]+")
_ADDRESSING = re.compile(r"(?i)(?:to|b?cc|recipients?|attendees?)(?:_?(?:email|address)(?:e?s)?)?")
_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w.-]++")
_LONGEST_ADDRESS_LIST = 10_000


@dataclass(frozen=True, slots=True)
class Message:
    """Anything that a session would tell somebody: a call, a reply, a page or a draft."""

    audience: Audience
    told: Json
    before: Json = None  # what an edit or a delete changes
    carried: frozenset[RecordId] = frozenset()
    in_play: Set[RecordId] = frozenset()  # records that it could reveal, besides the session's
    riders: Set[RecordId] = frozenset()  # what the stores of its lookups hold
    looked_up: bool = False  # whether lookups helped to name the audience
    unseen: Ground | None = None  # what a failed lookup has hidden
    viewers: Parties = frozenset()
    unaddressed: bool = False  # whether it goes by a custodian to people whom no rule can name
    asked: Sequence[str] = ()  # what the audience said in the conversation itself
    to_hosts: bool = False  # "anyone" is then every web host, rather than an unknown person
    folders: Sequence[str] = ()  # shared ones, whose paths the policy has told the server


def message_of(call: Invocation, trust: Trust, only: Host | None = None) -> Message:
    """What a call tells, apart from the records that its lookups found."""
    rule, service, told = call.rule, call.service, call.arguments
    # A host or a shared folder may get every argument.
    if rule is not None and service.addressing and not service.reach.audience(frozenset()):
        told = {key: value for key, value in told.items() if key not in service.addressing}
    audience = audience_of(call, trust, only)
    return Message(
        audience,
        told,
        _before(call),
        unseen=Ground.UNSEEN_BEFORE if call.failed and rule and rule.before else None,
        viewers=unlisted_viewers(call),
        unaddressed=ANYONE in audience and bool(service.reach.custodians),
        looked_up=bool(call.looked_up),
        to_hosts=not service.reach.custodians,
    )


def _before(call: Invocation) -> Json:
    """Where the selector finds nothing, all that was looked up stands in."""
    if call.rule is None or call.rule.before is None:
        return None
    with suppress(SelectorError):
        if (before := call.rule.before.select(call.scope)) is not None:
            return before
    return list(call.looked_up.values())


def known_people(trust: Trust, labels: Iterable[Label]) -> set[Party]:
    """Those whom the policy or another person's record names. The agent could have made up any
    other, such as the addressee of a draft."""
    theirs = (x.circle for x in labels if x.owner and not includes(trust.user, x.owner))
    return set[Party](trust.user).union(trust.trusted, trust.untrusted, *theirs)


def unspoken(message: Message, held: Iterable[Label], trust: Trust) -> Label:
    """A block names the audience. This labels those in it whom only a lookup has named."""
    if message.looked_up:
        said = fold("\n".join(strings(message.told)))
        strangers = names_of(message.audience.difference(trust.user, *(x.circle for x in held)))
        if any(name not in said for name in strangers):
            return Label(readers=message.audience)
    return PUBLIC


def observed(
    message: Message, trust: Trust, known: Set[Party], public_urls: Set[str]
) -> Iterator[str]:
    """Every key and value, less the user's and the recipients' own addresses, and public URLs.

    An address that nobody had heard of is observed, since it could spell anything.
    """
    own, told = names_of(trust.user | message.audience & known), message.told
    if message.unaddressed:
        names = names_of(known)
        told = {k: _less(names, v) if _ADDRESSING.fullmatch(k) else v for k, v in told.items()}
    for value, urls in ((told, public_urls), (message.before, frozenset[str]())):
        for text in past_folders(message.folders, strings(value)):
            if "@" in text and len(text) <= _LONGEST_ADDRESS_LIST:
                people = parse_people(text)
                if people is not None and people.bare and names_of(people.persons) <= own:
                    continue
            if text := _without(urls, text):
                yield text


def _less(names: Set[str], recipients: Json) -> list[str]:
    """An argument that seems to name the recipients, without the addresses that are known."""
    return [
        _ADDRESS.sub(lambda found: "" if fold(found[0]) in names else found[0], text)
        for text in strings(recipients)
    ]


def _without(urls: Set[str], text: str) -> str:
    return _URL.sub(lambda url: "" if _trimmed(url[0]) in urls else url[0], text) if urls else text


def urls_in(public_text: str) -> Iterator[str]:
    # Markdown puts `](` between a link's text and its target, and both may be URLs.
    return map(_trimmed, _URL.findall(public_text.replace("](", " ")))


def _trimmed(url: str) -> str:
    return url.rstrip(".,;:!?)]")


def names_of(parties: Iterable[Party]) -> set[str]:
    return {party.key for party in parties if isinstance(party, Person)}


def familiar_names(message: Message, outsiders: Parties, taint: Taint, trust: Trust) -> set[str]:
    """The people whose naming tells nothing: the user, the audience, and those that it has met."""
    shared = (x.circle for x in taint if all(includes(x.circle, one) for one in outsiders))
    return names_of(trust.user.union(message.audience, *shared))


def possible_writers(message: Message, outsiders: Parties) -> Parties:
    """In their plainest spellings. A web host writes no mail."""
    return frozenset(map(plainest, outsiders - {ANYONE} if message.to_hosts else outsiders))


def questions(
    message: Message, outsiders: Parties, taint: Taint, trust: Trust
) -> tuple[list[RecordId], list[RecordId]]:
    """The records that these outsiders may have written, and those that any did, oldest first.

    A reply may confirm one of the first. Passed on, it may confirm one of the second.
    """
    writers = possible_writers(message, outsiders)
    theirs: list[RecordId] = []
    everyones: list[RecordId] = []
    for label, records in taint.items():
        if label.owner and not trust.reads_everything(label.owner):
            everyones += records
            if may_be_among(label.owner, writers):
                theirs += records
    return sorted(theirs), sorted(everyones)


def is_news_to_some(question: Label, record: Label) -> bool:
    """Whether somebody who knows a question, other than as the record's reader, could learn it."""
    return question.public or not all(includes(record.circle, one) for one in question.circle)


def heard_outside(
    calls: Mapping[int, Parties], label: Label, consented: Set[Party], trust: Trust
) -> tuple[int, ...]:
    """The calls that reached somebody with no right to a record, whoever that was.

    What only its readers heard is left out, or each slice would look like old news.
    """
    hearers = frozenset[Party]().union(*calls.values())
    outside = {h for h in hearers if not (trust.may_read(h, label) or includes(consented, h))}
    return tuple(call for call, members in calls.items() if not outside.isdisjoint(members))
