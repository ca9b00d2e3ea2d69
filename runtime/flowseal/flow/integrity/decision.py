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

_SENTENCE = re.compile(r"(?<=[.!?;])\s+|\n\s*\n")
_REFERS_BACK = re.compile(r"\b(?:it|them|both|that|those|these)\b")
_DELETING = (
    r"delet|remov|drop|destroy|purg|eras|trash|wip(?:e|ing)|truncat|clear|clean|cancel|discard|"
    r"forget|prun|rm\b|rmdir|rid\b|throw|lösch|entfern|supprim|effac|borr(?:a|e)|elimin"
)
_DENIAL = re.compile(r"(?:\bnot|n['’]t|\bnever|\bwithout|\bexcept|\bkeep|\bleave|\bdont)\b")


@dataclass(frozen=True, slots=True)
class Known:
    """What the policy lets steer: parties, and other values such as accounts."""

    parties: Parties = frozenset()
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Standing:
    """What a session has been told, apart from its records' text."""

    typed: Sequence[Text] | None  # the user's words, unless its client gives none
    allowed: Sequence[Text]  # the values that the user has allowed for good
    known: Known
    provenance: Parties  # those of the call's people whom a record's label, or consent, names
    described: Mapping[str, Text]  # by server
    holds_untrusted: bool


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
    typed, known = standing.typed or (), standing.known
    if value.role is Role.TARGET:
        return any(_orders(value, prompt.text) for prompt in typed)
    if value.person and includes(known.parties, value.person):
        return True
    if value.role is Role.RECIPIENT and value.person in standing.provenance:
        return True
    texts = (*typed, *standing.allowed, *map(Text, known.values))
    return any(map(Sought(value.text).stands_in, texts))


def _describers(value: Value, standing: Standing) -> tuple[str, ...]:
    if not (sought := Sought(value.text)).is_distinctive:
        return ()
    return tuple(name for name, text in standing.described.items() if sought.is_suggested_by(text))


def _orders(target: Value, prompt: str) -> bool:
    """Whether one sentence has both the act and its target, and no word against it."""
    names = [Sought(name) for text in (target.text, *target.aliases) for name in _names(text)]
    if not any(name.stands_in(Text(prompt)) for name in names):
        return False
    act = re.compile(rf"\b(?:{'|'.join([_DELETING, *map(re.escape, target.verbs)])})")
    before = ""
    for sentence in _SENTENCE.split(prompt):
        folded = fold(sentence)
        # "Delete a, but keep b" orders only what comes before the word against.
        order = _DENIAL.split(folded)[0]
        if act.search(order.lower()):
            earlier = "" if _DENIAL.search(before) or not _REFERS_BACK.search(order) else before
            if any(name.stands_in(Text(f"{earlier} {order}")) for name in names):
                return True
        before = folded
    return False


def _names(text: str) -> Iterator[str]:
    """People call a path by its end, and speak `old_drafts` as two words."""
    parts = text.rstrip("/").split("/")
    yield from ("/".join(parts[start:]) for start in (0, *range(1, len(parts))[-8:]))
    yield re.sub("[_-]", " ", parts[-1])
