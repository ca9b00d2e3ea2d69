"""Tells the parties to a record, who may be mentioned, from the names that it discloses."""

import re
from collections.abc import Iterator, Sequence

from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import words
from flowseal.declassify.structure import field_words
from flowseal.declassify.vocabulary import HEADER_FIELDS, NAME_QUALIFIERS

ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")

_LABELLED = re.compile(
    r"^[ \t>*#-]{0,12}([A-Za-z][\w' -]{0,60}+)\*{0,2}:\*{0,2} ([^\n]{3,200})$", re.MULTILINE
)
_CELL = re.compile(rf'(?:^|[,;|\t]) ?"?({ADDRESS.pattern})"? ?(?=[,;|\t]|$)', re.MULTILINE)
_CAPITALISED_LINE = re.compile(
    r"^[ *#-]{0,8}((?:[A-Z][a-z]{1,20} ?){2,3})[ *:]{0,4}$", re.MULTILINE
)
_NAME_BITS = 28.0


def discloses(label: str, value: str, *, alone: bool) -> bool:
    """Whether a name or an address is what the record says, as in `Doctor Name: Ann Lee`.

    A bare `name` or `email` is how a service lists its users, unless the record has nothing else.
    """
    field = field_words(label)
    if not HEADER_FIELDS.isdisjoint(field):
        return False
    if ADDRESS.search(value):
        return alone or label[0].isupper() or not NAME_QUALIFIERS.issuperset(field)
    return field[-1:] in (["name"], ["names"]) and (alone or not NAME_QUALIFIERS.issuperset(field))


def disclosed(plain_text: str, *, alone: bool) -> Iterator[str]:
    for label, value in _LABELLED.findall(plain_text):
        if discloses(label, value, alone=alone):
            yield value


def addresses(plain_text: str) -> set[str]:
    return set(ADDRESS.findall(plain_text.lower())) if "@" in plain_text else set()


def in_rows(plain_text: str) -> set[str]:
    """The addresses that are cells of a table, as in a CSV file."""
    return set(_CELL.findall(plain_text.lower())) if "@" in plain_text else set()


def in_headers(plain_text: str) -> set[str]:
    """The addresses that a record's own headers name."""
    fields = _LABELLED.findall(plain_text[:4096])
    named = (value for label, value in fields if not HEADER_FIELDS.isdisjoint(field_words(label)))
    return addresses("\n".join(named))


def sender(plain_text: str) -> str:
    """Whom a record's own first header names as its writer."""
    fields = _LABELLED.findall(plain_text[:512])
    return next((value for label, value in fields if label.lower() in ("from", "sender")), "")


def full_names(plain_text: str) -> Iterator[str]:
    """Those that a field gives, or that stand alone on a line and are too rare for a heading."""
    for label, value in _LABELLED.findall(plain_text):
        if field_words(label)[-1:] == ["name"] and " " in value.strip():
            yield value
    lines = _CAPITALISED_LINE.findall(plain_text)
    yield from (line for line in lines if sum(map(bits, words(line))) >= _NAME_BITS)


def addressed(texts: Sequence[str]) -> set[str]:
    """The addresses to which a call is sent. Writing to someone does not give them away."""
    found: set[str] = set()
    header = False
    for text in texts:
        if header and (named := addresses(text)) and len(words(ADDRESS.sub("", text))) < 9:
            found |= named
        elif not (header and text in NAME_QUALIFIERS):
            header = len(text) < 40 and " " not in text and _is_header(text)
    return found


def _is_header(key: str) -> bool:
    return key == "email" or not HEADER_FIELDS.isdisjoint(field_words(key))
