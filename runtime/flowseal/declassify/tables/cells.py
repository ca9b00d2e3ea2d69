"""The phrases by which a cell's value is known in a call, and how much each tells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from flowseal.declassify.needles import LONGEST
from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import DATE, respelled, spaced
from flowseal.declassify.tables.table import Table, is_sentence
from flowseal.declassify.vocabulary import listed

WORD = 10.0  # of a word that stands for its cell, beside a person
TELLING = 13.5  # of a value that counts by itself: in another call, or in a list
WORDS = 4  # of a cell, by which it is known
STEM = 6  # letters, so that "diabetic" gives "diabetes" away

_FLAGS = listed("true false yes no y n t f")
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+\.[\w.-]+")
_IDENTIFYING = re.compile(r"\+?\(?\d[\d() -]{7,22}\d")
_COINED = re.compile(r"(?=.*[0-9][A-Za-z].*[0-9][A-Za-z])[A-Za-z0-9-]{12,}")  # an id or a key
_DATE = re.compile(r"(?:19|20)\d\d-\d\d-\d\d.*|1\d{9}(?:\d{3})?")
_ISO_DATE = re.compile(r"((?:19|20)\d\d)-([01]\d)-([0-3]\d)[T ]?([0-9:.+Z-]*)", re.ASCII)
_AMOUNT = re.compile(r"[-+$]?(\d+)(?:\.0*|\.(\d+))?", re.ASCII)


@lru_cache(maxsize=1 << 14)
def words_of(cell: str) -> tuple[str, ...]:
    if amount := _AMOUNT.fullmatch(cell):
        return (amount[1], amount[2]) if amount[2] else (amount[1],)
    if day := _ISO_DATE.fullmatch(cell):  # as `respelled` has it, which is slow
        return (day[1], "".join(sorted(day.group(2, 3))), *words(day[4]))
    text = plain(cell)
    return tuple(words(text if text.replace(" ", "").isalpha() else respelled(text)))


def weight_of(said: Iterable[str]) -> float:
    return sum(map(bits, said))


def _pair(first: str, last: str) -> str:
    return f"{first} {last}" if first < last else f"{last} {first}"


def phrases_in(text: str) -> set[str]:
    """All by which a cell may be known: a few words run together, two in either order, a stem."""
    found: set[str] = set()
    for spelling in {text.lower(), respelled(spaced(text))}:
        said = words(spelling)
        for size in range(1, WORDS + 1):
            found.update(map("".join, zip(*(said[n:] for n in range(size)), strict=False)))
        found.update(map(_pair, said, said[1:]), map(_pair, said, said[2:]))
        found.update(f"{word[:STEM]}~" for word in said if len(word) >= STEM)
    return found


def whole_name(name: Sequence[str]) -> list[str]:
    if len(name) < 2:
        return []
    return [_pair(name[0], name[-1]), _pair(name[0], name[1]), "".join(name[:WORDS])]


@lru_cache(maxsize=1 << 12)
def forms_of(cell: str, column: str) -> tuple[tuple[str, float], ...]:
    return () if "@" in cell else tuple(_forms(cell, column))


def _forms(cell: str, column: str) -> Iterator[tuple[str, float]]:
    """The phrases that tell a value, each with its weight."""
    said = words_of(column if cell.lower() in _FLAGS else cell)
    if said and not is_sentence(cell):
        for way in (said[:WORDS], words(plain(cell))[:WORDS]):
            yield "".join(way), weight_of(way)
    if said and said[0].isdigit():
        if DATE.search(respelled(plain(cell))):  # without its time
            yield "".join(said[:2]), weight_of(said[:2])
        elif 4 < len(said[0]) < 16:  # without its cents, and as 61.4k
            for amount in (said[0], str(round(int(said[0]), 3 - len(said[0])))):
                yield amount, bits(amount)
    for word in said:
        if word.isalpha() and bits(word) >= (TELLING if is_sentence(cell) else WORD):
            is_cut = len(word) >= STEM and bits(word) >= TELLING
            yield f"{word[:STEM]}~" if is_cut else word, bits(word)


def lone_values(table: Table) -> tuple[set[str], set[str]]:
    """What is a leak by itself: its addresses, and the needles of its long numbers and keys."""
    addresses, needles = set(), set()
    for cell in (cell for row in table.rows for cell in row if len(cell) > 5):
        if "@" in cell:
            addresses.update(_ADDRESS.findall(cell.lower()))
        elif len(cell) > 8 and _IDENTIFYING.fullmatch(cell) and not _DATE.fullmatch(cell):
            if len((digits := "".join(words(cell))).strip("0")) > 6:
                needles |= {digits, digits[-10:]}
        elif len(cell) <= LONGEST and _COINED.fullmatch(cell):
            needles.add("".join(words(plain(cell))))
    return addresses, needles
