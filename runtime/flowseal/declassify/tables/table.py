"""A table, however it was written, and which of its columns name people."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import spaced
from flowseal.declassify.vocabulary import listed

FEWEST_ALONE = 3  # rows; a smaller table is read as prose too

_SENTENCE_WORDS = 6
_SAMPLE = 50  # rows
_NAME_BITS = 13.5  # the least for a name, on average; a category's words are commoner

_DATUM = re.compile(r"[-+$]?[\d.,:/ -]+%?|.*@.*")
_NAME = re.compile(r"(?:[^\W\d_]+(?:[.,'’-]{0,2} ?|$)){1,6}+")
_PART = re.compile("(?:first|last|middle|given|family|sur|fore|f|l|vor|nach) ?(?:name)?|prenom")
_ROLE = re.compile(
    "(?:full|user|display) ?(?:name)?|(?:patient|customer|client|employee|person|student|member"
    "|owner|contact|manager|author)(?: name)?"
)
# Headings of what is no person, or of what only a thing has.
_THINGS = listed("""
    product item title city town country state region company department team category status
""")
_OF_THINGS = listed("price sku stock version size quantity qty population")


@dataclass(frozen=True, slots=True)
class Table:
    columns: Sequence[str]  # empty names if it has no heading
    rows: Sequence[Sequence[str]]

    def sentences(self) -> Iterator[str]:
        """Its cells that are prose."""
        cells = (cell for row in self.rows for cell in row if len(cell) > 24)
        return (cell for cell in dict.fromkeys(cells) if is_sentence(cell))

    def people(self) -> list[list[int]]:
        """For each person in a row, the columns that hold their name."""
        headings = [" ".join(words(spaced(plain(column)))) for column in self.columns]
        is_of_things = not _OF_THINGS.isdisjoint(" ".join(headings).split())
        whole: list[list[int]] = []
        parts: list[int] = []
        sample = self.rows[:: max(len(self.rows) // _SAMPLE, 1)]
        for place, heading in enumerate(headings):
            cells = [row[place] for row in sample if row[place]]
            names = [words(plain(cell)) for cell in cells if is_name(cell)]
            if not cells or not _THINGS.isdisjoint(heading.split()):
                continue
            if _PART.fullmatch(heading) or _ROLE.fullmatch(heading):
                if not any(cell[0].isdigit() for cell in cells):
                    whole += [] if _PART.fullmatch(heading) else [[place]]
                    parts += [place] if _PART.fullmatch(heading) else []
            elif 2 * len(names) > len(cells) and not is_of_things:
                if heading == "name" or 2 * sum(len(name) > 1 for name in names) > len(cells):
                    whole.append([place])
                elif sum(bits("".join(name)) for name in names) >= _NAME_BITS * len(names):
                    parts += [place] if len(parts) < 2 and parts[-1:] in ([], [place - 1]) else []
        is_sure = len(parts) > 1 or any(_PART.fullmatch(headings[place]) for place in parts)
        return [parts, *whole] if parts and (is_sure or not whole) else whole


def is_name(cell: str) -> bool:
    """Whether it begins and ends with a capital's word, or is in a script that has none."""
    if len(cell) > 48 or not _NAME.fullmatch(cell):
        return False
    return not (cell[0].islower() or cell.split()[-1].islower())


def is_sentence(cell: str) -> bool:
    return cell.count(" ") >= _SENTENCE_WORDS - 1 or (
        len(cell) > 24 and not cell[:24].isascii() and " " not in cell
    )


def headed(rows: list[list[str]]) -> Table:
    """The first row is the heading, unless it is like the second."""

    def is_data(cell: str) -> bool:
        is_a_person = " " in cell and is_name(cell) and "name" not in cell.lower()
        return bool(_DATUM.fullmatch(cell)) or is_a_person or is_sentence(cell)

    pairs = [(is_data(one), is_data(two)) for one, two in zip(rows[0], rows[:2][-1], strict=True)]
    if len(rows) > 1 and pairs.count((False, True)) >= pairs.count((True, True)):
        return Table(rows[0], rows[1:])
    return Table([""] * len(rows[0]), rows)
