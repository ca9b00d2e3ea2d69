"""Finds the tables in which `key: value` lines come round again, as those of JSON objects do."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from flowseal.declassify import decoding
from flowseal.declassify.tables.table import FEWEST_ALONE, Table, headed, is_name
from flowseal.declassify.vocabulary import listed

_FEWEST_OBJECTS = 8  # fewer are read as prose too
_MANY_OBJECTS = 50  # fewer, if they hold sentences, are messages
_MOST_FIELDS = 100
_WIDEST = 24  # of an array whose rows must be told apart by their look

_TITLES = listed("subject title summary body text content message description snippet")
_FIELD = re.compile(r"\s*+(?:- |<)?([\w .@/()'\\-]{1,60}?)(?::(?: |$)| {1,60}+[|=] |>(?=.*</))(.*)")
_BETWEEN = re.compile(r"\s*+(?:</?\w+>|\[\[\w+\]\]|---)?")

Field = tuple[str, str]


def keyed(lines: Sequence[str]) -> tuple[list[Table], list[str] | None]:
    """The tables. Also what is left as prose, or None if that is everything."""
    tables: list[Table] = []
    rest: list[str] = []
    fields: list[Field] = []
    places: list[int] = []
    done = 0
    for place, line in enumerate([*lines, "."]):
        if found := _FIELD.fullmatch(line):
            fields.append(_field(found))
            places.append(place)
        elif fields and not _BETWEEN.fullmatch(line):
            for table, start, end in _tables(fields):
                sentences = list(table.sentences())
                if len(table.rows) >= (_MANY_OBJECTS if sentences else _fewest(table)):
                    tables.append(table)
                    rest += (*lines[done : places[start]], *sentences)
                    done = places[end - 1] + 1
                elif not sentences:
                    tables.append(table)
            fields, places = [], []
    return tables, [*rest, *lines[done:]] if done else None


def _fewest(table: Table) -> int:
    """A few events or tasks are told by their titles, which are prose. A few people are not."""
    is_of_people = _TITLES.isdisjoint(map(str.lower, table.columns)) and table.people()
    return FEWEST_ALONE if is_of_people else _FEWEST_OBJECTS


def _field(found: re.Match[str]) -> Field:
    key, value = found[1], found[2].removesuffix(f"</{found[1]}>").strip(" \"'")
    if "\\u" in found[0]:
        key, value = (next(decoding.unescaped(text), text) for text in (key, value))
    return ("name", key) if not value and " " in key and is_name(key) else (key, value)


def _tables(fields: Sequence[Field]) -> list[tuple[Table, int, int]]:
    """Each with the fields that it begins and ends at."""
    found: list[tuple[Table, int, int]] = []
    left = Counter(key for key, _ in fields)
    start = 0
    while start < len(fields):
        table, end = None, start + 1
        if start + 1 < len(fields) and fields[start + 1][0] == fields[start][0]:
            table, end = _lists(fields, start)
        elif left[fields[start][0]] > 1:
            # An object inside another may have the same first key, such as `id`.
            last = left[fields[-1][0]]
            times, spare = divmod(left[fields[start][0]], last)
            table, end = _objects(fields, start, 1 if spare or last < 2 or times > 3 else times)
        if table:
            found.append((table, start, end))
        left.subtract(key for key, _ in fields[start:end])
        start = end
    if not any(len(table.rows) > 2 for table, _, _ in found) and 1 < len(fields) <= _MOST_FIELDS:
        keys, values = zip(*fields, strict=True)
        is_named = any("name" in key.lower() and is_name(value) for key, value in fields)
        if is_named and (one := Table(keys, [values])).people():
            found.append((one, 0, len(fields)))
    return found


def _objects(fields: Sequence[Field], start: int, times: int) -> tuple[Table | None, int]:
    """Each begins with the key at `start`. A key that comes twice in one gets a number."""
    objects: list[dict[str, str]] = []
    end, seen = start, 0
    while end < len(fields):
        key, value = fields[end]
        if key == fields[start][0] and (seen := seen + 1) % times == 1 % times:
            objects.append({})
        elif len(objects[-1]) >= _MOST_FIELDS:
            break
        objects[-1][f"{key} {len(objects[-1])}" if key in objects[-1] else key] = value
        end += 1
    if len(objects) < 2:
        return None, start + 1
    columns = list(dict.fromkeys(key for one in objects for key in one))
    if len(columns) > _MOST_FIELDS or any(len(one) < 2 for one in objects[:-1]):
        return None, end
    return Table(columns, [[one.get(key, "") for key in columns] for one in objects]), end


def _lists(fields: Sequence[Field], start: int) -> tuple[Table | None, int]:
    """Arrays, whose cells all have the array's key: one for each column, or one for all rows."""
    runs = groupby(map(fields.__getitem__, range(start, len(fields))), key=lambda one: one[0])
    key, run = next(runs)
    keys, lists = [key], [[value for _, value in run]]
    size, following = len(lists[0]), list[str]()
    for key, run in runs:
        if len(following := [value for _, value in run]) != size:
            break
        keys.append(key)
        lists.append(following)
    if keys[0] in ("columns", "headers") and following and len(following) % size == 0:
        cells, width = lists[0] + following, size
    elif len(lists) > 1:
        return Table(keys, list(zip(*lists, strict=True))), start + size * len(lists)
    else:
        cells, width = lists[0], _period(lists[0])
    rows = [cells[at : at + width] for at in range(0, len(cells), width)] if width else []
    return headed(rows) if rows else None, start + len(cells)


def _period(cells: Sequence[str]) -> int:
    """The fewest cells after which numbers and words come round again, a heading aside."""
    looks = [cell[:1].isdigit() + 2 * ("@" in cell or "-" in cell) for cell in cells[:600]]
    for width in range(2, min(_WIDEST, len(cells) // 2) + 1):
        changes = sum(a != b for a, b in zip(looks[width:], looks[2 * width :], strict=False))
        if len(cells) % width == 0 and 10 * changes < len(looks) - width and len(set(looks)) > 1:
            return width
    return 0
