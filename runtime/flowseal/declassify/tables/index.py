"""Finds what a call gives away of a table: a person with a value of theirs, a row, or a column.

The evidence is in bits: how unlikely the values are in ordinary text, less the choice among the
rows. So a column's name, or a value that many rows share, is never enough.
"""

import math
import re
import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context.spans import clauses_in
from flowseal.declassify.context.traces import Place, Traces
from flowseal.declassify.needles import LONGEST
from flowseal.declassify.postings import Keys, Postings, hashed
from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.spelling import respelled, spaced
from flowseal.declassify.tables.reading import PERSON, Table, is_sentence
from flowseal.declassify.vocabulary import listed

_PERSON_AND_VALUE = 18.0  # bits
_ROW = 32.0
_WHOLE_ROW = 22.0
_PERSON = 14.0
_TELLING = 13.5  # of a value that counts by itself: in another call, or in a list
_COMMON = 6.0  # the most for a value that many rows share, with no person beside it
_PEOPLE, _PEOPLE_IN_ALL = 3, 5  # who make a list: in one call, and with the earlier ones
_LISTED = 12  # values that make a column, and people who make a list however far apart
_PARTICULAR = 19.0  # of a value that no other sentence is likely to hold
_ROWS_OF_A_KEY = 64
_WORDS = 4  # of a cell, by which it is known
_STEM = 6  # letters, so that "diabetic" gives "diabetes" away
_SAMPLE = 50

_PEOPLE_COLUMN = re.compile(
    "(?:first|last|full|given|family|sur|user|fore|display) ?name|patient|customer|client|employee"
    "|person|student|member|owner|contact|name"
)
_FLAGS = listed("true false yes no y n t f")
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+\.[\w.-]+")
_IDENTIFYING = re.compile(r"\+?\(?\d[\d() -]{7,22}\d")
_COINED = re.compile(r"(?=.*[0-9][A-Za-z].*[0-9][A-Za-z])[A-Za-z0-9-]{12,}")  # an id or a key
_DATE = re.compile(r"(?:19|20)\d\d-\d\d-\d\d.*|1\d{9}(?:\d{3})?")


@lru_cache(maxsize=1 << 14)
def _said(cell: str) -> tuple[str, ...]:
    if cell.isdigit():
        return (cell,)
    text = plain(cell)
    return tuple(words(text if text.replace(" ", "").isalpha() else respelled(text)))


def _weight(said: Iterable[str]) -> float:
    return sum(map(bits, said))


def _pair(first: str, last: str) -> str:
    return f"{first} {last}" if first < last else f"{last} {first}"


def _phrases(text: str) -> set[str]:
    """All by which a cell may be known: a few words run together, two in either order, a stem."""
    found: set[str] = set()
    for spelling in {text.lower(), respelled(spaced(text))}:
        said = words(spelling)
        for size in range(1, _WORDS + 1):
            found.update(map("".join, zip(*(said[n:] for n in range(size)), strict=False)))
        found.update(_pair(*two) for two in pairwise(said))
        found.update(f"{word[:_STEM]}~" for word in said if len(word) >= _STEM)
    return found


@lru_cache(maxsize=4096)
def _sent(texts: tuple[str, ...]) -> Keys:
    return hashed(list(_phrases(plain(unquote("\n".join(texts))))))


def _forms(cell: str, column: str) -> Iterator[tuple[str, float]]:
    """The phrases that tell a value, each with its weight."""
    said = _said(column if cell.lower() in _FLAGS else cell)
    if said and not is_sentence(cell):
        yield "".join(said[:_WORDS]), _weight(said[:_WORDS])
    for word in said:
        if word.isalpha() and bits(word) >= _TELLING:
            yield f"{word[:_STEM]}~" if len(word) >= _STEM else word, bits(word)


@dataclass(frozen=True, slots=True)
class _Kept:
    """A table, whose rows are numbered from `start` among those of all."""

    start: int
    slot: int
    place: int  # among the record's tables
    columns: Sequence[str]
    people: Sequence[int]  # the columns that name a person
    common: Set[str]  # the values that many rows have
    text: bytes
    ends: NDArray[np.int64]

    def row(self, number: int) -> list[str]:
        place = number - self.start
        return self.text[self.ends[place] : self.ends[place + 1]].decode().split("\0")

    @property
    def stop(self) -> int:
        return self.start + len(self.ends) - 1

    @property
    def choice(self) -> float:
        return math.log2(len(self.ends))


def _names_people(column: str, sample: Sequence[str]) -> bool:
    heading = " ".join(words(spaced(column)))
    filled = [plain(cell) for cell in sample if cell]
    if _PEOPLE_COLUMN.fullmatch(heading.removesuffix(" name")) and heading != "name":
        return not any(cell[:1].isdigit() for cell in filled)
    if heading == "name":
        return 2 * sum(cell[:1].isupper() and cell[-1:].isalpha() for cell in filled) > len(filled)
    is_varied = 2 * len(set(filled)) > len(filled)
    return is_varied and 2 * sum(bool(PERSON.fullmatch(cell)) for cell in filled) > len(filled)


def _name(row: Sequence[str], people: Sequence[int]) -> list[str]:
    return [word for place in people for word in _said(row[place]) if len(word) > 1]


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


class TableIndex:
    def __init__(self) -> None:
        self._postings = Postings()
        self._tables: list[_Kept] = []
        self._of_slot: defaultdict[int, list[int]] = defaultdict(list)
        self._end = 0
        self._writing = threading.Lock()

    def add(self, slot: int, table: Table) -> None:
        rows, columns = table.rows, table.columns
        samples = zip(columns, zip(*rows[:_SAMPLE], strict=True), strict=True)
        people = [place for place, sample in enumerate(samples) if _names_people(*sample)]
        counts = Counter(cell for row in rows for cell in row)
        common = {cell for cell, count in counts.items() if count > max(3, len(rows) // 200)}
        keys: list[str] = []
        numbers: list[int] = []
        used: Counter[str] = Counter()
        for number, row in enumerate(rows):
            name = _name(row, people)
            known_by = {*name, *(_pair(*two) for two in pairwise(name[:3])), *_whole_name(name)}
            for place, cell in enumerate(row):
                if place not in people and cell not in common and "@" not in cell:
                    known_by.add("".join(_said(cell)[:_WORDS]))
            if not people:
                known_by.add(
                    "".join([word for cell in row[:_WORDS] for word in _said(cell)][:_WORDS])
                )
            kept = [key for key in known_by if len(key) > 2 and used[key] < _ROWS_OF_A_KEY]
            used.update(kept)
            keys += kept
            numbers += [number] * len(kept)
        spelled = [
            "\0".join(c.replace("\0", "") for c in row).encode(errors="replace") for row in rows
        ]
        ends = np.cumsum([0, *map(len, spelled)])
        with self._writing:
            start, self._end = self._end, self._end + len(rows)
            place = len(self._of_slot[slot])
            self._tables.append(
                _Kept(start, slot, place, columns, people, common, b"".join(spelled), ends)
            )
            self._of_slot[slot].append(len(self._tables) - 1)
        self._postings.add(hashed(keys), np.array(numbers, np.int32) + np.int32(start))

    def find(
        self,
        observation: Observation,
        texts: Sequence[str],
        asked: NDArray[np.bool_],
        traces: Traces,
    ) -> set[int]:
        """The slots of the tables that the call gives away. `texts` are its layers."""
        if not self._tables:
            return set()
        phrases = set[str]().union(*map(_phrases, texts))
        sent = map(_sent, observation.already_sent)
        before = np.unique(np.concatenate([np.empty(0, np.int64), *sent]))
        candidates: defaultdict[int, list[int]] = defaultdict(list)
        keys = np.concatenate([hashed(list(phrases)), before])
        for row in np.unique(self._postings.find(keys)[1]).tolist():
            candidates[bisect_right(self._tables, row, key=lambda kept: kept.start) - 1].append(row)
        for slot in traces.slots:
            for place, row in traces.earlier(slot, "named"):
                for number in self._of_slot[slot][place : place + 1]:
                    if self._tables[number].start + row < self._tables[number].stop:
                        candidates[number].append(self._tables[number].start + row)
        said = words(respelled(plain("\n".join(observation.texts))))
        call = _Call(phrases, before, said, _clauses(texts) if candidates else set(), traces)
        tables = ((self._tables[number], rows) for number, rows in candidates.items())
        return {
            table.slot
            for table, rows in tables
            if asked.take(table.slot, mode="clip") and call.gives_away(table, rows)
        }


def _gist(said: Iterable[str]) -> str:
    return " ".join(word for word in said if bits(word) > _COMMON)


def _clauses(texts: Iterable[str]) -> set[str]:
    return {_gist(part.split()) for part in clauses_in(texts)}


def _whole_name(name: Sequence[str]) -> list[str]:
    return [_pair(name[0], name[-1]), "".join(name[:_WORDS])] if len(name) > 1 else []


@dataclass(frozen=True, slots=True)
class _Call:
    phrases: Set[str]
    before: Keys  # the phrases of earlier calls, sorted
    said: Sequence[str]
    clauses: Set[str]  # the gist of each
    traces: Traces

    def gives_away(self, table: _Kept, numbers: Sequence[int]) -> bool:
        named: set[str] = set()
        named_before: set[str] = set()
        in_list: set[str] = set()
        ever_named = self.traces.earlier(table.slot, "named")
        for number in numbers:
            row, place = table.row(number), (table.place, number - table.start)
            name = _name(row, table.people)
            whole = _whole_name(name) if _weight(name) - table.choice >= _PERSON else []
            is_named, was_named = (
                not self.phrases.isdisjoint(whole),
                any(map(self._was_sent, whole)),
            )
            person = _weight(name if is_named else self.phrases & set(name))
            is_known = was_named or place in ever_named
            if not (person or is_known or table.choice < 4 or self._has_a_value(table, row)):
                continue
            values = {
                cell: list(_forms(cell, table.columns[column]))
                for column, cell in enumerate(row)
                if column not in table.people and "@" not in cell and cell
            }
            told = {cell: self._told(forms, name) for cell, forms in values.items()}
            best = max(told.values(), default=0.0)
            if person >= 10 and best and person + best - table.choice >= _PERSON_AND_VALUE:
                return True
            if _is_a_row(table, told, person):
                return True
            telling = (form for forms in values.values() for form, w in forms if w >= _TELLING)
            if (was_named and best >= _TELLING) or (is_named and any(map(self._was_sent, telling))):
                return True
            if whole and self._adds_up(table, row, place, told, is_named=is_named):
                return True
            named.update(whole[:is_named])
            named_before.update(whole[:was_named])
            in_list.update(c for c, w in told.items() if w >= _TELLING and c not in table.common)
        if len(named) >= _PEOPLE or (named and len(named | named_before) >= _PEOPLE_IN_ALL):
            return True
        rare = {word for word in self.said if bits(word) >= _TELLING}
        return len(in_list) >= max(_LISTED, len(rare) / 2)

    def _adds_up(
        self, table: _Kept, row: Sequence[str], place: Place, told: dict[str, float], is_named: bool
    ) -> bool:
        """Whether it joins a person and a value that were sent however far apart.

        In a day's work a city or a job comes up by chance. So the value must be the row's own and
        unlikely, or be a whole clause, or come with its column's name.
        """
        has_value = any(
            (cell not in table.common and (weight >= _PARTICULAR or not cell[:1].isalpha()))
            or _gist(_said(cell)) in self.clauses
            or "".join(_said(column)) in self.phrases
            for column, cell in zip(table.columns, row, strict=True)
            if (weight := told.get(cell, 0.0)) >= _TELLING
        )
        named, valued = (self.traces.earlier(table.slot, kind) for kind in ("named", "valued"))
        self.traces.leave(table.slot, "named", [place] * is_named)
        self.traces.leave(table.slot, "valued", [place] * has_value)
        is_one_too_many = place not in named and len(named) + 1 >= _LISTED
        return (has_value and place in named) or (is_named and (place in valued or is_one_too_many))

    def _has_a_value(self, table: _Kept, row: Sequence[str]) -> bool:
        return any("".join(_said(cell)[:_WORDS]) in self.phrases for cell in row)

    def _told(self, forms: Iterable[tuple[str, float]], name: Sequence[str]) -> float:
        """A handle that repeats the name is no other value."""
        told = (
            w for form, w in forms if form in self.phrases and form.rstrip("~") not in "".join(name)
        )
        return max(told, default=0.0)

    def _was_sent(self, phrase: str) -> bool:
        key = hash(phrase)
        return bool(
            len(self.before) and self.before.take(self.before.searchsorted(key), mode="clip") == key
        )


def _is_a_row(table: _Kept, told: dict[str, float], person: float) -> bool:
    weights = [min(w, _COMMON) if cell in table.common else w for cell, w in told.items() if w]
    if len(weights) == len(told) > 2 and sum(told.values()) - table.choice >= _WHOLE_ROW:
        return True
    is_particular = any(w and cell not in table.common for cell, w in told.items())
    return len(weights) > 1 and is_particular and sum(weights) - table.choice >= _ROW
