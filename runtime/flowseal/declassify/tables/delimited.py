"""Finds the tables that have a row on each line: CSV and its kin, Markdown, and SQL clients'."""

import csv
import html
import re
from collections.abc import Iterator, Sequence

from flowseal.declassify.code.lines import LOG
from flowseal.declassify.context.topics import topic
from flowseal.declassify.shared.characters import words
from flowseal.declassify.tables.table import Table, headed, is_name

_GAPS = " "  # as a mark: two spaces or more
_FEWEST_LINES = 3  # fewer, without a rule, are read as prose too
_LONGEST_CELL = 40  # lines

_RULE = re.compile(r"(?=[\s|+:]*+[-=]{2})[\s|+:=-]*+|\(\d+ rows?\)")
_CODE = re.compile(r"[={};]|\w\((?![\w*]+\)$)|: |^#.|^/\W|^[*+](?: |$)")
_GAP = re.compile(r" {2,}")
_RECORD = re.compile(r"-\[ RECORD \d+ \][-+]*|\*+ \d+\. row \*+")
_FIELD = re.compile(r" *+([^\s:|]++) *+[|:=] ?")
_FILE = re.compile(  # as `ls -l` and the filesystem server list one
    r"(?:[-dl][-rwxsStT]{9}\S? +\d+ +\S+ +\S+ +(\S+) (\w+ +\d+ +[\d:]+)|\[(?:FILE|DIR)\]) +(.+)"
)
_HTML_ROW = re.compile(r"<tr\b[^<>]*+>((?:[^<]++|<(?!/?t(?:r|able)\b))*+)(?:</tr>)?\s*", re.I)
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*+>", re.I)
_TAG = re.compile(r"<[^<>]*+>")


def delimited(lines: Sequence[str]) -> tuple[list[Table], list[str]]:
    """The tables. Also all other lines, and the cells of prose."""
    lines = list(_unexpanded(_without_html(lines)))
    tables: list[Table] = []
    rest: list[str] = []
    start = 0
    while start < len(lines):
        if files := list(_files(lines, start)):
            tables.append(Table(("size", "time", "file"), [one.groups("") for one in files]))
            rest += (one[3] for one in files if _tells_something(one[3]))
            start += len(files)
            continue
        is_ruled = any(map(_RULE.fullmatch, lines[start + 1 : start + 2]))
        mark = "" if _RULE.fullmatch(lines[start]) else _mark(lines[start], is_ruled=is_ruled)
        rows, end = _rows(lines, start, mark) if mark else ([], start)
        if len(rows) >= _FEWEST_LINES - is_ruled:
            tables.append(table := headed(rows))
            rest += table.sentences()
            start = end
            continue
        end = max(end, start + 1)
        if rows and len(rows[0]) > 2 and (len(rows) > 1 or re.search(r"\d\d", lines[start])):
            tables.append(table := headed(rows))
            start += any(table.columns) and bool(table.people())  # a heading tells nothing
        rest += lines[start:end]
        start = end
    return tables, rest


def _files(lines: Sequence[str], place: int) -> Iterator[re.Match[str]]:
    while place < len(lines) and (found := _FILE.fullmatch(lines[place])):
        yield found
        place += 1


def _tells_something(file: str) -> bool:
    """A document's name may be a title, where a program's file is only called something."""
    return " " in file or not file.islower() or any(map(topic, words(file)))


def _without_html(lines: Sequence[str]) -> Sequence[str]:
    """With each row of an HTML table as a line of cells between tabs."""

    def row(found: re.Match[str]) -> str:
        before, *cells = (
            " ".join(html.unescape(_TAG.sub(" ", cell)).split())
            for cell in _HTML_CELL.split(found[1])
        )
        opening = "" if found.string[found.start() - 1].isspace() else "\n"
        opening *= not found.string.endswith(("</tr>", "</TR>"), 0, found.start())
        return found[0] if before or len(cells) < 2 else opening + "\t".join(cells) + "\n"

    text = "\n".join(lines)
    if "<tr" not in text and "<TR" not in text:
        return lines
    return _HTML_ROW.sub(row, re.sub(r"(?i)</?t(?:head|body)>\s*", "", text)).split("\n")


def _unexpanded(lines: Sequence[str]) -> Iterator[str]:
    """With the rows that a SQL client prints downwards as `column: value` lines."""
    signs = {line.find(" = ") for line in lines[:20] if line}  # sqlite3 sets them in line
    inside = len(signs) == 1 and -1 not in signs and any(line[:1] == " " for line in lines[:20])
    for line in lines:
        if _RECORD.fullmatch(line):
            inside = True
        elif inside and (field := _FIELD.match(line)):
            yield f"{field[1]}: {line[field.end() :]}"
        else:
            inside = inside and not line
            yield line


def _cut(line: str, mark: str) -> list[str]:
    if mark == _GAPS:
        return _GAP.split(line.strip())
    if mark == "|":
        line = line.strip()
        line = line[1:].removesuffix("|") if line.startswith("|") else line
    if '"' not in line:
        return [cell.strip() for cell in line.split(mark)]
    try:
        cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _mark(line: str, *, is_ruled: bool) -> str:
    """What stands between the cells of a table that would begin with this line."""
    if "|" in line or "\t" in line:
        mark = "|" if "|" in line else "\t"
    elif len(_GAP.findall(line.strip())) > 1 - is_ruled:
        mark = _GAPS
    elif line[:1].isspace() or not (marks := [m for m in ",;" if m in line]):
        return ""
    else:
        mark = max(marks, key=line.count)
        unquoted = re.sub('"[^"]*"', "", line)
        if re.fullmatch(r"[^,]*\d,\d{3}\b[^,]*", unquoted):
            return ""
        # With a space after each comma it is a sentence, unless all of it is short labels.
        labels = unquoted.split(f"{mark} ")
        is_a_list = all(re.fullmatch(r"[\w-]+(?: \w+)?", one) or is_name(one) for one in labels)
        if len(labels) > 1 and not (is_a_list and len(labels) > 2):
            return ""
    cells = _cut(line, mark)
    if len(cells) < 2 or is_ruled:
        return mark * (len(cells) > 1)
    is_named = 2 * sum(map(bool, cells)) > len(cells) and bool(cells[0] or cells[1])
    is_code = any(map(_CODE.search, cells)) or LOG.match(line) or line.startswith(("[", "{", "("))
    is_indented = mark == "\t" and not cells[0] and len(cells) < 4
    return mark if is_named and not (is_code or is_indented) else ""


def _rows(lines: Sequence[str], start: int, mark: str) -> tuple[list[list[str]], int]:
    """A row may lack a cell or have one too many, but a line with half as many is none."""
    rows: list[list[str]] = []
    end = start
    while end < len(lines):
        line, after = _whole_row(lines, end, mark)
        if not _RULE.fullmatch(line):
            row = _cut(line, mark)
            if len(rows) == 1 and mark == _GAPS and len(row) == len(rows[0]) + 1:
                rows[0].insert(0, "")  # over pandas' index
            width = len(rows[0]) if rows else len(row)
            if not row or abs(len(row) - width) > (width > 3) + (width > 6):
                break
            if len(row) != width:
                row = [*row[: width - 1], " ".join(row[width - 1 :]), *[""] * width][:width]
            rows.append(row)
        end = after
    return rows, end


def _whole_row(lines: Sequence[str], start: int, mark: str) -> tuple[str, int]:
    """The line, with those that a quoted cell runs on to."""
    line = lines[start]
    if line.count('"') % 2 and f'{mark}"' in f"{mark}{line}":
        for end in range(start + 1, min(start + _LONGEST_CELL, len(lines))):
            if lines[end].count('"') % 2:
                return " ".join(lines[start : end + 1]), end + 1
    return line, start + 1
