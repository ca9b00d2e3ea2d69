"""Turns a record's prose into what the indexes keep of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from flowseal.declassify import needles, overlap, parties
from flowseal.declassify.layers import record_layers
from flowseal.declassify.sentences import Sentence, is_stock, people, sentences
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import respelled
from flowseal.declassify.structure import unfolded
from flowseal.flow import Content, Person

_BLOCK = 1 << 17  # characters of a record handled at once, so that other threads get their turn


@dataclass(slots=True)
class Digest:
    names: frozenset[str]  # the words that name the record's parties
    circle: frozenset[str] = frozenset()  # those of them that name its owner, readers and sender
    texts: list[str] = field(default_factory=list)  # each way to read it, in ASCII
    needles: set[str] = field(default_factory=set)
    wholes: set[str] = field(default_factory=set)  # what must not be sent in slices
    codes: set[str] = field(default_factory=set)  # those of them that are numbers or keys
    addresses: set[str] = field(default_factory=set)  # those that it discloses
    mentioned: set[str] = field(default_factory=set)  # the others, its parties' aside
    terms: dict[str, dict[str, float]] = field(default_factory=dict)  # by sentence


def digest(content: Content, *, is_whole: bool = True) -> Iterator[Digest]:
    """One for each block. `is_whole` if the record has no other parts. May raise Unreadable."""
    opening = unfolded(content.text[:8192])
    names = people(content.label, opening)
    headers = plain(opening)
    known = [party.name for party in content.label.circle if isinstance(party, Person)]
    own = parties.in_headers(headers) | set(map(str.lower, known))
    circle = frozenset(words(plain(" ".join([*known, parties.sender(headers)]))))
    for block in _blocks(content.text):
        found = Digest(names, circle)
        whole = is_whole and len(block) == len(content.text)
        seen: set[Sentence] = set()
        lines = unfolded(block)
        for layer in record_layers(lines):
            _read(plain(unfolded(layer) if seen else layer), found, seen, whole=whole)
        if lines != block:
            # Unfolding also cuts up prose and code that only look like a structure.
            if not block.lstrip().startswith(("{", '["', "[{", "['", "[(")):
                as_written = Digest(names)
                _read(plain(block), as_written, seen, whole=False)
                found.needles |= as_written.needles
            found.texts.append(plain(block))
        found.addresses |= parties.in_rows(found.texts[0]) if found.texts else set()
        found.addresses -= own
        found.mentioned = set().union(*map(parties.addresses, found.texts)) - own
        found.needles = {needle for needle in found.needles if len(needle) > 2}
        yield found


def _read(text: str, into: Digest, seen: set[Sentence], *, whole: bool) -> None:
    found = [s for s in dict.fromkeys(sentences(text)) if s not in seen]
    telling = {s for s in found if not s.routine and not is_stock(s.text)}
    alone = len(telling) == 1 and not seen and whole
    seen.update(found)
    into.texts.append(text)
    for value in parties.disclosed(text, alone=whole and "\n" not in text.strip()):
        into.addresses |= parties.addresses(value)
        into.needles.update(needles.name(value, into.names))
    for sentence in found:
        respelling = respelled(sentence.text)
        values = set(needles.values(sentence, respelling))
        into.needles |= values
        into.wholes |= values
        if "://" not in sentence.text:
            into.codes.update(value for value in values if not value.isalpha())
        if sentence.routine:
            into.needles.update(needles.labelled(sentence))
        if sentence not in telling:
            continue
        for spelling in {sentence.text.lower(), respelling}:
            stated = set(needles.statements(sentence, spelling, into.names, alone=alone))
            into.needles |= stated
            if stated and "://" not in spelling:
                into.wholes.update("".join(words(w)) for w in overlap.windows(spelling))
        for part in overlap.windows(sentence.text):
            spelling = respelling if part == sentence.text else respelled(part)
            into.terms[part] = overlap.terms(spelling, into.names)


def _blocks(text: str) -> Iterator[str]:
    """Parts that end with a line where they can, and otherwise overlap."""
    start = 0
    while len(text) - start > _BLOCK:
        end = text.rfind("\n", start + _BLOCK // 2, start + _BLOCK) + 1
        yield text[start : end or start + _BLOCK]
        start = end or start + _BLOCK - 4096
    yield text[start:]
