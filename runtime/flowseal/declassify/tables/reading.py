"""Finds tables: CSV and its kin, Markdown, SQL clients' output, SQL dumps and lists of objects."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from flowseal.declassify.code.lines import LOG

_FEWEST_ROWS = 3  # with the heading
_FEWEST_OBJECTS = 8  # fewer are read as prose too
_MANY_OBJECTS = 50  # fewer, if they hold sentences, are messages
_MOST_FIELDS = 100
_SENTENCE_WORDS = 6

_RULE = re.compile(r"(?=[\s|+:]*+[-=]{2})[\s|+:=-]*+|\(\d+ rows?\)")
_CODE = re.compile(r"[={};]|\w\(|: |^[#/]|^[*+](?: |$)")
_GAP = re.compile(r" {2,}")
_FIELD = re.compile(r"\s*+(?:- )?([\w .@/()-]{1,60}?)(?::(?: |$)| {1,60}+\| )(.*)")
_LITERAL = r"(?:'(?:[^'\\]|''|\\.)*+'|[\w.+-]++)"
_TUPLE = re.compile(
    rf"(?:(?<=VALUES)|(?<=\),)|^)\s*\(({_LITERAL}(?:, ?{_LITERAL})++)\)", re.M | re.I
)
_DATUM = re.compile(r"[-+$]?[\d.,:/ -]+%?|.*@.*")
PERSON = re.compile(r"(?:[A-Z][a-z'.-]+[A-Za-z]*,? ){1,2}[A-Z][A-Za-z'-]*[a-z]")

Cutter = Callable[[str], list[str]]


@dataclass(frozen=True, slots=True)
class Table:
    columns: Sequence[str]  # empty names if it has no heading
    rows: Sequence[Sequence[str]]

    def sentences(self) -> Iterator[str]:
        """Its cells that are prose."""
        cells = (cell for row in self.rows for cell in row if len(cell) > 24)
        return (cell for cell in dict.fromkeys(cells) if is_sentence(cell))


def is_sentence(cell: str) -> bool:
    return cell.count(" ") >= _SENTENCE_WORDS - 1 or (
        len(cell) > 24 and not cell[:24].isascii() and " " not in cell
    )


def _cut(mark: str, line: str) -> list[str]:
    if mark == "|":
        line = line.strip().removeprefix("|").removesuffix("|")
    try:
        cells = next(csv.reader([line], delimiter=mark)) if '"' in line else line.split(mark)
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _cutter(line: str) -> Cutter | None:
    """How to cut a table that would begin with this line."""
    if "|" in line or "\t" in line:
        mark = "|" if "|" in line else "\t"
    elif "  " in line.strip() and len(_GAP.findall(line.strip())) > 1:
        return (
            None if _CODE.search(line) or LOG.match(line) else lambda row: _GAP.split(row.strip())
        )
    elif line[:1].isspace() or not (marks := [m for m in ",;" if m in line]):
        return None
    else:
        mark = max(marks, key=line.count)
        unquoted = re.sub('"[^"]*"', "", line)
        if f"{mark} " in unquoted or re.fullmatch(r"[^,]*\d,\d{3}\b[^,]*", unquoted):
            return None
    cells = _cut(mark, line)
    named = all(cells[1:]) and bool(cells[0] or mark == ",") if cells else False
    if len(cells) < 2 or not named or any(map(_CODE.search, cells)):
        return None
    return None if LOG.match(line) or cells[0][:1] in tuple("[{") else partial(_cut, mark)


def delimited(lines: Sequence[str]) -> tuple[list[Table], list[str]]:
    """The tables that have a row on each line. Also all other lines, and the cells of prose."""
    tables: list[Table] = []
    rest: list[str] = []
    start = 0
    while start < len(lines):
        rows, end = [], start
        if not _RULE.fullmatch(lines[start]) and (cut := _cutter(lines[start])):
            width = len(cut(lines[start]))
            while end < len(lines):
                if not _RULE.fullmatch(lines[end]):
                    if len(row := cut(lines[end])) != width:
                        break
                    rows.append(row)
                end += 1
        if len(rows) < _FEWEST_ROWS:
            rest.append(lines[start])
            start += 1
        else:
            tables.append(table := _headed(rows))
            rest += table.sentences()
            start = end
    return tables, rest


def _headed(rows: list[list[str]]) -> Table:
    def is_data(cell: str) -> bool:
        is_name = PERSON.fullmatch(cell) and "name" not in cell.lower()
        return bool(_DATUM.fullmatch(cell) or is_name) or is_sentence(cell)

    def is_like_the_rest(place: int) -> bool:
        return is_data(rows[0][place]) and is_data(rows[1][place])

    places = range(len(rows[0]))
    differs = any(is_data(rows[1][place]) and not is_data(rows[0][place]) for place in places)
    if differs or not any(map(is_like_the_rest, places)):
        return Table(rows[0], rows[1:])
    return Table([""] * len(rows[0]), rows)


def inserted(sql: str) -> list[Table]:
    """The rows of a dump's INSERT statements, by their width."""
    by_width: dict[int, list[list[str]]] = {}
    for values in _TUPLE.findall(sql) if re.search("(?im)^insert into", sql) else ():
        row = [cell.strip("'") for cell in re.findall(_LITERAL, values)]
        by_width.setdefault(len(row), []).append(row)
    return [Table([""] * width, rows) for width, rows in by_width.items()]


def keyed(lines: Sequence[str]) -> tuple[list[Table], list[str] | None]:
    """The tables in which `key: value` lines come round again, as those of JSON objects do.

    Also what is left as prose, or None if that is everything.
    """
    fields = [
        (m[1], m[2].strip(" \"'")) if (m := _FIELD.fullmatch(line)) else None for line in lines
    ]
    tables: list[Table] = []
    rest: list[str] = []
    start, taken = 0, False
    while start < len(lines):
        objects, end = _objects(fields, start)
        if len(objects) < 2:
            rest.append(lines[start])
            start += 1
            continue
        columns = list(dict.fromkeys(key for one in objects for key in one))[:_MOST_FIELDS]
        table = Table(columns, [[one.get(key, "") for key in columns] for one in objects])
        sentences = list(table.sentences())
        is_whole = all(len(one) > 1 and one.keys() <= set(columns) for one in objects)
        if is_whole and len(objects) >= (_MANY_OBJECTS if sentences else _FEWEST_OBJECTS):
            tables.append(table)
            rest += sentences
            taken = True
        else:
            tables += [] if sentences or len(objects) < _FEWEST_ROWS or not is_whole else [table]
            rest += lines[start:end]
        start = end
    return tables, rest if taken else None


def _objects(
    fields: Sequence[tuple[str, str] | None], start: int
) -> tuple[list[dict[str, str]], int]:
    """Each begins with the key at `start`. A key that comes twice in one gets a number."""
    objects: list[dict[str, str]] = []
    end, first = start, fields[start]
    while first and end < len(fields) and (field := fields[end]):
        key, value = field
        if key == first[0]:
            objects.append({})
        elif len(objects[-1]) >= _MOST_FIELDS:
            break
        objects[-1][f"{key} {len(objects[-1])}" if key in objects[-1] else key] = value
        end += 1
    return objects, end
