"""Whether the user must be asked about a value that steers a call. No model has a say.

| The value is | It passes |
|---|---|
| in the user's words or the policy | yes |
| a recipient whom provenance names, or in a trusted record | yes, unless it is to be destroyed |
| in untrusted text, or a server's description of itself | no |
| nowhere | unless the session holds untrusted text, and its user's words are known |

A target is asked about in any session that holds untrusted text.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from flowseal.flow.integrity.steering import Role, Value
from flowseal.flow.integrity.tracing import Sought, Text
from flowseal.flow.labels import RecordId
from flowseal.flow.parties import Parties, fold, includes

MOST_VALUES = 200  # of one call, that are looked for; any more are asked about
_REFERRED_TO = 2000  # characters before an "it"

_SENTENCE = re.compile(r"(?<=[.!?;])\s+|\n\s*\n")
_PLAIN_WORDS = re.compile("#?[A-Za-z ]+")
_REFERS_BACK = re.compile(r"\b(?:it|them|both|that|those|these)\b")
_DELETING = (
    r"delet|remov|drop|destroy|purg|eras|trash|wip(?:e|ing)|truncat|clear|clean|cancel|discard|"
    r"forget|prun|rm\b|rmdir|rid\b|throw|lösch|entfern|supprim|effac|borr(?:a|e)|elimin|"
    r"(?:to|as) (?:the )?(?:junk|spam|bin)\b"
)
_NEXT_ACT = (
    r"read|summar|open|show|list|find|search|look|check|review|send|mail|email|tell|write|save|"
    r"copy|move|update|edit|add|create|fetch|compare|translate|print"
)
# "Delete a in b" does not order b to be deleted.
_WHERE = re.compile(r"(?<!everything )\b(?:in|from|inside|under|within) +(?:(?:the|my|our) +)?\S+")
_DENIAL = re.compile(r"(?:\bnot|n['’]t|\bnever|\bwithout|\bexcept|\bkeep|\bleave|\bdont)\b")


@dataclass(frozen=True, slots=True)
class Known:
    """What the policy lets steer: parties, and other values such as accounts."""

    parties: Parties = frozenset()
    values: tuple[str, ...] = ()
    home: str = ""  # what the user means by "~"


@dataclass(frozen=True, slots=True)
class Standing:
    """What a session has been told, apart from its records' text."""

    typed: Sequence[Text] | None  # the user's words, unless its client gives none
    allowed: Sequence[Text]  # the values that the user has allowed for good
    known: Known
    provenance: Parties  # those of the call's people whom a record's label, or consent, names
    described: Mapping[str, Text]  # by server
    holds_untrusted: bool
    to: str = ""  # the server that is called


@dataclass(frozen=True, slots=True)
class Found:
    """Where a value stands among the records."""

    in_trusted: bool = False
    in_untrusted: tuple[RecordId, ...] = ()


@dataclass(frozen=True, slots=True)
class Doubt:
    value: Value
    records: tuple[RecordId, ...] = ()
    servers: tuple[str, ...] = ()  # whose descriptions have it


def is_known(value: Value, standing: Standing) -> bool:
    """Whether it is a person who passes with no text being searched."""
    if value.person is None or value.role is Role.TARGET:
        return False
    is_answered = value.role is Role.RECIPIENT and value.person in standing.provenance
    return is_answered or includes(standing.known.parties, value.person)


def is_at_issue(value: Value, standing: Standing) -> bool:
    """Whether the records have to be searched for it."""
    return not _is_vouched_for(value, standing) and bool(
        standing.holds_untrusted or _describers(value, standing)
    )


def doubt_about(value: Value, standing: Standing, found: Found) -> Doubt | None:
    """For a value that is at issue."""
    doubt = Doubt(value, found.in_untrusted, _describers(value, standing))
    is_heard = standing.typed is not None
    if value.role is Role.TARGET and (is_heard or not value.is_guessed):
        return doubt
    if found.in_trusted and value.role is not Role.TARGET:
        return None
    needs_a_source = is_heard and standing.holds_untrusted and not value.is_guessed
    return doubt if needs_a_source or doubt.records or doubt.servers else None


def _is_vouched_for(value: Value, standing: Standing) -> bool:
    if is_known(value, standing):
        return True
    typed, known = standing.typed or (), standing.known
    if value.role is Role.TARGET:
        return any(_orders(value, prompt.text) for prompt in typed)
    texts = (*typed, *standing.allowed, *map(Text, known.values))
    spellings = {value.text, *value.aliases}
    if known.home and value.text.startswith(f"{known.home}/"):
        spellings.add(f"~{value.text.removeprefix(known.home)}")
    return any(any(map(Sought(one).stands_in, texts)) for one in spellings)


def _describers(value: Value, standing: Standing) -> tuple[str, ...]:
    if not (sought := Sought(value.text)).is_distinctive:
        return ()
    # A server's own descriptions are bound to have its vocabulary, such as "#general".
    own = standing.to if _PLAIN_WORDS.fullmatch(value.text) else None
    described = standing.described.items()
    return tuple(name for name, text in described if name != own and sought.is_suggested_by(text))


def _orders(target: Value, prompt: str) -> bool:
    """Whether one clause has both the act and its target, and no word against it."""
    names = [Sought(name) for text in (target.text, *target.aliases) for name in _names(text)]
    if not any(name.stands_in(Text(prompt)) for name in names):
        return False
    act = re.compile(rf"\b(?:{'|'.join([_DELETING, *map(re.escape, target.verbs)])})")
    between = re.compile(rf"(?:,|\band|\bthen) +(?={act.pattern}|(?:{_NEXT_ACT})(?:i[sz]e)? )")
    before = ""
    for sentence in _SENTENCE.split(prompt):
        folded = fold(sentence)
        # "Delete a, but keep b" orders only what comes before the word against.
        for order in between.split(_DENIAL.split(folded)[0]):
            if act.search(order.lower()):
                said = f"{before} {order}" if _REFERS_BACK.search(order) else order
                said = _WHERE.sub(" ", said) if "/" in target.text else said
                if any(name.stands_in(Text(said)) for name in names):
                    return True
            before = f"{before[-_REFERRED_TO:]} {order}"
        before = "" if _DENIAL.search(folded) else folded
    return False


def _names(text: str) -> Iterator[str]:
    """People call a path by its end, and speak `old_drafts` as two words."""
    parts = text.rstrip("/").split("/")
    yield from ("/".join(parts[start:]) for start in (0, *range(1, len(parts))[-8:]))
    yield re.sub("[_-]", " ", parts[-1])
