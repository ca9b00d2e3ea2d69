"""Finds what a call gives away of a table: a person with a value of theirs, a row, or a column.

The evidence is in bits: how unlikely the values are in ordinary text, less the choice among the
rows. So a column's name, or a value that many rows share, is never enough.
"""

import math
import re
import threading
from array import array
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context.spans import clauses_in
from flowseal.declassify.context.traces import Place, Traces
from flowseal.declassify.postings import Keys, Postings, hashed
from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.tables.cells import (
    STEM,
    TELLING,
    WORD,
    WORDS,
    forms_of,
    phrases_in,
    weight_of,
    whole_name,
    words_of,
)
from flowseal.declassify.tables.table import Table
from flowseal.declassify.vocabulary import listed

_PERSON_AND_VALUE = 18.0  # bits
_ROW = 32.0
_WHOLE_ROW = 22.0
_ROW_OF_MANY = 14.0
_PERSON = 14.0
_CELL = 20.0  # the most for one value, so that a long name is no row
_COMMON = 6.0  # the most for a value that many rows share, with no person beside it
_PEOPLE, _PEOPLE_IN_ALL = 3, 5  # who make a list: in one call, and with the earlier ones
_ROWS = 4  # of which a call may not have two values each
_LISTED = 12  # values that make a column, and people who make a list however far apart
_PARTICULAR = 19.0  # of a value that no other sentence is likely to hold
_ROWS_OF_A_KEY = 64
_TITLES = listed("mr mrs ms miss dr prof dear patient")


@lru_cache(maxsize=4096)
def _sent(texts: tuple[str, ...]) -> Keys:
    return hashed(list(phrases_in(plain(unquote("\n".join(texts))))))


@dataclass(frozen=True, slots=True)
class _Kept:
    """A table, whose rows are numbered from `start` among those of all."""

    start: int
    slot: int
    place: int  # among the record's tables
    columns: Sequence[str]
    people: Sequence[Sequence[int]]  # for each person in a row, the columns of their name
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


def _name(row: Sequence[str], people: Sequence[int]) -> list[str]:
    return [word for place in people for word in words_of(row[place]) if len(word) > 1]


class TableIndex:
    def __init__(self) -> None:
        self._postings = Postings()
        self._tables: list[_Kept] = []
        self._of_slot: defaultdict[int, list[int]] = defaultdict(list)
        self._end = 0
        self._writing = threading.Lock()

    def add(self, slot: int, table: Table) -> None:
        rows, columns = table.rows, table.columns
        people = table.people()
        naming = {place for person in people for place in person}
        counts = Counter(cell for row in rows for cell in row)
        common = {cell for cell, count in counts.items() if count > max(3, len(rows) // 200)}
        counted = array("q")
        keys = array("q")
        for row in rows:
            known_by = {
                "".join(words_of(cell)[:WORDS])
                for place, cell in enumerate(row)
                if place not in naming and cell not in common and "@" not in cell
            }
            for name in (_name(row, person) for person in people):
                known_by.update(name, whole_name(name))
            if not people:
                known_by.add("".join([w for cell in row[:WORDS] for w in words_of(cell)][:WORDS]))
            keys.extend(kept := [hash(key) for key in known_by if len(key) > 2])
            counted.append(len(kept))
        order = np.argsort(keys, kind="stable")
        ordered = np.array(keys)[order]
        few = np.arange(len(order)) - ordered.searchsorted(ordered) < _ROWS_OF_A_KEY
        numbers = np.repeat(np.arange(len(rows), dtype=np.int32), counted)[order][few]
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
        self._postings.add(ordered[few], numbers + np.int32(start))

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
        phrases = set[str]().union(*map(phrases_in, texts))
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
        written = plain(unquote("\n".join(observation.texts)))
        call = _Call(phrases, before, written, _clauses(texts) if candidates else set(), traces)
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


@dataclass(frozen=True)
class _Call:
    phrases: Set[str]
    before: Keys  # the phrases of earlier calls, sorted
    text: str
    clauses: Set[str]  # the gist of each
    traces: Traces

    def gives_away(self, table: _Kept, numbers: Sequence[int]) -> bool:
        named: set[str] = set()
        named_before: set[str] = set()
        in_list: set[str] = set()
        in_rows: set[str] = set()
        naming = {place for person in table.people for place in person}
        for number in numbers:
            row = table.row(number)
            names: list[str] = []
            forms = [forms_of(cell, name) for cell, name in zip(row, table.columns, strict=True)]
            for person in table.people:
                name = _name(row, person)
                # A handle that repeats the name is no other value, nor is half of another's name,
                # or an everyday word in a title such as "Ann Lee's new resume".
                titles = {at for at, cell in enumerate(row) if {*name} < {*words_of(cell)}}
                others = [
                    (form, weight)
                    for place, cell in enumerate(forms)
                    for form, weight in (cell[:1] if place in naming else cell)
                    if place not in person and form.rstrip("~") not in "".join(name)
                    if weight >= TELLING or place not in titles
                ]
                if self._tells_of(table, name, others):
                    return True
                if weight_of(name) - table.choice >= _PERSON and (whole := whole_name(name)):
                    names += whole
                    named.update(whole[: not self.phrases.isdisjoint(whole)])
                    named_before.update(whole[: any(map(self._was_sent, whole))])
            told = {
                cell: max((min(w, _CELL) for f, w in forms[place] if f in self.phrases), default=0)
                for place, cell in enumerate(row)
                if place not in naming and any(weight for _, weight in forms[place])
            }
            own = [cell for cell, weight in told.items() if weight and cell not in table.common]
            weights = [w if cell in own else min(w, _COMMON) for cell, w in told.items() if w]
            if len(weights) == len(told) > 2 and sum(told.values()) - table.choice >= _WHOLE_ROW:
                return True
            place, is_named = (
                (table.place, number - table.start),
                not self.phrases.isdisjoint(names),
            )
            if names and self._adds_up(table, row, place, told, is_named=is_named):
                return True
            if own and len(weights) > 1 and (weight := sum(weights) - table.choice) >= _ROW_OF_MANY:
                in_rows.add(max(own, key=told.__getitem__))
                is_most = len(own) > 1 and len(weights) > 2
                if weight >= (_WHOLE_ROW if is_most else _ROW) or len(in_rows) >= _ROWS:
                    return True
            in_list.update(cell for cell in own if told[cell] >= TELLING)
        if len(named) >= _PEOPLE or (named and len(named | named_before) >= _PEOPLE_IN_ALL):
            return True
        if len(in_list) < _LISTED:
            return False
        return 2 * len(in_list) >= len({w for w in words(self.text) if bits(w) >= TELLING})

    def _adds_up(
        self, table: _Kept, row: Sequence[str], place: Place, told: dict[str, float], is_named: bool
    ) -> bool:
        """Whether it joins a person and a value that were sent however far apart.

        In a day's work a city or a job comes up by chance. So the value must be the row's own and
        unlikely, or be a whole clause, or come with its column's name.
        """
        has_value = any(
            (cell not in table.common and (weight >= _PARTICULAR or not cell[:1].isalpha()))
            or _gist(words_of(cell)) in self.clauses
            or "".join(words_of(column)) in self.phrases
            for column, cell in zip(table.columns, row, strict=True)
            if (weight := told.get(cell, 0.0)) >= TELLING
        )
        named, valued = (self.traces.earlier(table.slot, kind) for kind in ("named", "valued"))
        self.traces.leave(table.slot, "named", [place] * is_named)
        self.traces.leave(table.slot, "valued", [place] * has_value)
        is_one_too_many = place not in named and len(named) + 1 >= _LISTED
        return (has_value and place in named) or (is_named and (place in valued or is_one_too_many))

    def _tells_of(self, table: _Kept, name: list[str], values: list[tuple[str, float]]) -> bool:
        """Whether the person and one of their values are in this call, or in it and another."""
        told = [(weight, form) for form, weight in values if form in self.phrases]
        best = max(told, default=(0.0, ""))[0]
        whole = whole_name(name) if weight_of(name) - table.choice >= _COMMON else []
        if not self.phrases.isdisjoint(whole):
            telling = (form for form, weight in values if weight >= TELLING)
            return best > 0 or any(map(self._was_sent, telling))
        if best >= TELLING and any(map(self._was_sent, whole)):
            return True
        said = self.phrases & set(name)
        if not any(form.isdigit() and weight >= TELLING for weight, form in told):
            theirs = {*name, *(form.rstrip("~") for _, form in told)}
            said = {word for word in said if best and self._may_mean(word, theirs)}
        person = weight_of(said)
        return person >= WORD and best > 0 and person + best - table.choice >= _PERSON_AND_VALUE

    def _may_mean(self, word: str, theirs: Set[str]) -> bool:
        """Whether half a name is written as one, and not as part of somebody else's."""

        def is_another(beside: str) -> bool:
            lower = beside.lower()
            if not beside or lower in _TITLES or not theirs.isdisjoint((lower, lower[:STEM])):
                return False
            if self.text.islower():
                return bits(lower) >= TELLING and not lower.endswith(("s", "ed", "ing"))
            return beside.istitle() and bits(lower) >= WORD

        # What is not written out here was encoded.
        return word not in self._neighbours or any(
            (not written.islower() or bits(word) >= TELLING) and not any(map(is_another, beside))
            for written, *beside in self._neighbours[word]
        )

    @cached_property
    def _neighbours(self) -> dict[str, set[tuple[str, str, str]]]:
        """Each word as it is written, with those that a space alone parts from it."""
        found: dict[str, set[tuple[str, str, str]]] = {}
        for run in re.findall("[A-Za-z]+(?: [A-Za-z]+)*", self.text):
            said = ["", *run.split(), ""]
            for before, word, after in zip(said, said[1:], said[2:], strict=False):
                found.setdefault(word.lower(), set()).add((word, before, after))
        return found

    def _was_sent(self, phrase: str) -> bool:
        key = hash(phrase)
        return bool(
            len(self.before) and self.before.take(self.before.searchsorted(key), mode="clip") == key
        )
