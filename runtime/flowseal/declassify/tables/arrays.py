"""Finds the tables that are written as arrays: of rows, as in a SQL dump, or of columns."""

import re
from collections.abc import Iterator
from itertools import groupby

from flowseal.declassify import decoding
from flowseal.declassify.tables.table import FEWEST_ALONE, Table, headed

_STRING = r"""[a-zA-Z]?(?:'(?:[^'\\\n]|''|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_LITERAL = rf"(?:{_STRING}|[\w.+-]++(?:\([^()\n]{{0,80}}+\))?)"
_CELL = re.compile(rf'(?:"\d+": ?)?({_LITERAL})')  # pandas numbers a column's cells
_ARRAY = re.compile(
    rf"""(?:["'](?P<key>[^"'\n]{{1,60}})["']: ?)?(?:[\[(]|\{{(?="\d+":))\s*+"""
    rf'(?P<cells>(?:(?:"\d+": ?)?{_LITERAL}\s*+(?:,\s*+|(?=[\])}}])))++)[\])}}]'
)
_BETWEEN = re.compile(
    r"""[\s,;]*+(?:INSERT INTO .{1,400}?VALUES\s*|VALUES\s*|["']\w+["']: ?\[\s*)?"""
)
_CALL = re.compile(r"[\w.]+\((.*)\)")


def arrayed(text: str) -> tuple[list[Table], str]:
    """The tables. Also the rest of the text, with the cells of prose."""
    tables: list[Table] = []
    rest: list[str] = []
    done = 0
    for start, end, keys, arrays in _groups(text):
        if all(keys) and len(set(keys)) == len(keys) and "columns" not in keys:
            table = Table(keys, list(zip(*arrays, strict=True)))
        else:
            table = headed(arrays)
        if len(table.columns) > 1 and (len(arrays) > 1 or len(table.columns) > 2):
            tables.append(table)
            if len(table.rows) >= FEWEST_ALONE:
                rest += (text[done:start], *table.sentences())
                done = end
    return tables, "\n".join([*rest, text[done:]])


def _groups(text: str) -> Iterator[tuple[int, int, list[str], list[list[str]]]]:
    """Arrays of one length that follow one another: where they are, their keys and their cells."""

    def numbered() -> Iterator[tuple[tuple[int, int], int, int, str, list[str]]]:
        group = end = 0
        for found in _ARRAY.finditer(text):
            group += not _BETWEEN.fullmatch(text, end, found.start())
            cells, end = list(map(_unquoted, _CELL.findall(found["cells"]))), found.end()
            yield (group, len(cells)), found.start(), end, found["key"] or "", cells

    for _, group in groupby(numbered(), key=lambda one: one[0]):
        _, starts, ends, keys, arrays = zip(*group, strict=True)
        if len(arrays) > 1 or re.search(r"""\d, ?["']|["'], ?\d""", text[starts[0] : ends[0]]):
            yield starts[0], ends[-1], list(keys), list(arrays)


def _unquoted(literal: str) -> str:
    if literal[-1] in "\"'":
        inner = literal[literal.index(literal[-1]) + 1 : -1]
        inner = (
            re.sub(r"""[\\'](')|\\(")""", r"\1\2", inner)
            if "\\" in inner or "''" in inner
            else inner
        )
        return next(decoding.unescaped(inner), inner) if "\\" in inner else inner
    if call := _CALL.fullmatch(literal):  # Decimal('1.50') or datetime.date(2020, 1, 31)
        return "-".join(call[1].strip("'").split(", ")[:3])
    return literal
