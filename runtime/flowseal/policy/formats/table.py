"""CSV with a row of names."""

import csv
import io
import re

from flowseal.wire.json import Json

# slack-mcp-server puts such a remark before some tables.
_REMARK = re.compile(r"\[[^\r\n]*\]\n\n")


def read_csv(text: str) -> list[Json]:
    """One object a row, keyed by the first row. A remark before the table comes last, as text."""
    remark = _REMARK.match(text)
    lines = io.StringIO(text[remark.end() if remark else 0 :].removeprefix("\ufeff"), newline="")
    try:
        names, *rows = filter(None, csv.reader(lines, strict=True))
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if len(set(names)) < len(names) or not rows:
        raise ValueError("not a table")
    table: list[Json] = [dict(zip(names, row, strict=True)) for row in rows]
    return [*table, remark[0]] if remark else table
