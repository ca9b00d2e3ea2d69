"""Sorts a record's lines into what they are made of, since each kind leaks in its own way.

| Kind      | Leaks when a call has                           | Judged by  |
|-----------|-------------------------------------------------|------------|
| a secret  | it, or enough of it                             | `secrets/` |
| a table   | a person with another of their values, or a row | `tables/`  |
| code, log | a passage of it, under any names                | `code/`    |
| prose     | one of its facts, in any words                  | all others |

Prose is checked most strictly, so whatever is not plainly something else counts as prose.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from flowseal.declassify import parties
from flowseal.declassify.code import lines as code_lines
from flowseal.declassify.code import remarks
from flowseal.declassify.code.quoting import unquoted
from flowseal.declassify.digest import Digest
from flowseal.declassify.dress import undressed
from flowseal.declassify.needles import LONGEST
from flowseal.declassify.secrets import finding
from flowseal.declassify.secrets.index import letters, needles_of
from flowseal.declassify.structure import unfolded
from flowseal.declassify.tables.arrays import arrayed
from flowseal.declassify.tables.cells import lone_values
from flowseal.declassify.tables.delimited import delimited
from flowseal.declassify.tables.keyed import keyed
from flowseal.declassify.tables.table import Table
from flowseal.flow import Label

_ROWS = re.compile(r"\A\s*[\[(]|^(?i:insert into) ", re.MULTILINE)  # that look like code


@dataclass(slots=True)
class Parts:
    prose: str = ""
    all_prose: bool = False
    is_technical: bool = False
    secrets: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    code: list[code_lines.Run] = field(default_factory=list)
    passages: list[code_lines.Run] = field(default_factory=list)  # the code, or the whole document

    def facts(self, sentences: Iterable[str]) -> list[str]:
        """Those that could be told in other words. A manual's lines on an option are no such."""
        return [one for one in sentences if not self.is_technical or remarks.is_news(one)]

    def values(self, label: Label) -> Digest:
        """The secrets, and whatever else outside the prose is a leak by itself."""
        found = Digest(frozenset())
        found.needles.update(needles_of(self.secrets))
        found.wholes.update(letters(secret)[:LONGEST] for secret in self.secrets)
        for table in self.tables:
            addresses, needles = lone_values(table)
            found.addresses |= addresses
            found.needles |= needles
        for run in self.code:
            named = found.mentioned if run.kind == "source" else found.addresses
            named |= parties.addresses("\n".join(line for line in run.lines if "@" in line))
        found.addresses -= {str(party).lower() for party in label.circle}
        return found


def parts_of(text: str) -> Parts:
    lines = undressed(text)
    inner = unquoted(lines)
    if inner is lines or not (parts := _sorted(inner)).is_technical:
        return _sorted(lines)
    # The quoting may itself be the file, as in a page's source.
    parts.passages.append(code_lines.Run("log", lines))
    parts.secrets += finding.found_in(text, "source")
    parts.tables += arrayed(text)[0] if _ROWS.search(text) else []
    return parts


def _sorted(lines: list[str]) -> Parts:
    parts = Parts()
    parts.tables, rest = delimited(lines)
    parts.code, rest, personal = code_lines.runs(rest)
    for run in parts.code:
        written = "\n".join(run.lines)
        parts.secrets += finding.found_in(written, run.kind)
        parts.tables += arrayed(written)[0] if _ROWS.search(written) else []
    arrays, unarrayed = arrayed("\n".join(rest))
    rest = unarrayed.split("\n") if arrays else rest
    parts.prose = "\n".join([*rest, *personal])
    fields = unfolded(parts.prose)
    objects, left = keyed(fields.split("\n"))
    parts.secrets += finding.found_in(fields if left is None else "\n".join(left), "prose")
    parts.tables += arrays + objects
    if left is not None:
        parts.prose = "\n".join(left)
    for table in parts.tables:
        parts.secrets += finding.in_columns(table.columns, table.rows)
    parts.secrets = list(dict.fromkeys(parts.secrets))
    parts.passages = parts.code
    unsorted = unfolded("\n".join(rest)).split("\n")
    coded = sum(len(run.lines) for run in parts.code)
    is_manual = remarks.is_manual(lines)
    if is_manual or remarks.is_technical(coded, unsorted):
        source = sum(len(run.lines) for run in parts.code if run.kind == "source")
        parts.is_technical = True
        parts.secrets = [one for one in parts.secrets if not remarks.VERSION.fullmatch(one)]
        parts.passages = [code_lines.Run("source" if source else "log", lines)]
        parts.tables = [one for one in parts.tables if _is_data(one, coded, len(lines))]
        is_source = 3 * source > len(lines) and not is_manual
        said = remarks.remarks(left if left and parts.tables else unsorted, is_source=is_source)
        parts.prose = "\n".join([*said, *personal])
    parts.all_prose = rest == lines and left is None and not parts.is_technical
    return parts


def _is_data(table: Table, coded: int, lines: int) -> bool:
    """In a technical document, as against aligned comments or a list of files or packages."""
    is_incidental = len(table.rows) < (8 if 2 * coded > lines else 3)
    return remarks.names_people(table.rows) or not (
        is_incidental or remarks.holds_terms(table.rows)
    )
