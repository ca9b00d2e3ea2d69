"""Prints reports. Whatever is printed stays text: no markup, and no terminal escapes."""

import json
import sys
from collections.abc import Iterable, Sequence

from flowseal.messages.terminal import printable
from flowseal.wire.json import JsonObject


def say(text: str = "") -> None:
    print(printable(text, keep="\n\t"), flush=True)


def warn(text: str) -> None:
    """On standard error, so that it stays out of a report."""
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def say_json(report: JsonObject) -> None:
    print(json.dumps(report, indent=2), flush=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)
