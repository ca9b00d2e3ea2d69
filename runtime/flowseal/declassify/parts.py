"""Sorts a record's lines into what they are made of, since each kind leaks in its own way.

| Kind      | Leaks when a call has                           | Judged by  |
|-----------|-------------------------------------------------|------------|
| a secret  | it, or enough of it                             | `secrets`  |
| a table   | a person with another of their values, or a row | `tables/`  |
| code, log | a passage of it, under any names                | `code/`    |
| prose     | one of its facts, in any words                  | all others |

Prose is checked most strictly, so whatever is not plainly something else counts as prose.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from flowseal.declassify import parties, secrets
from flowseal.declassify.code import lines as code_lines
from flowseal.declassify.digest import Digest
from flowseal.declassify.dress import undressed
from flowseal.declassify.needles import LONGEST
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.structure import unfolded
from flowseal.declassify.tables import reading
from flowseal.declassify.tables.index import lone_values
from flowseal.declassify.tables.reading import Table
from flowseal.flow import Label

_MANUAL_FENCES = 4
_ABOUT_CODE = re.compile(r"`|\A\S*:? *\w+://\S*\Z")


@dataclass(slots=True)
class Parts:
    prose: str = ""
    all_prose: bool = False
    is_manual: bool = False  # it explains code, of which it shows several blocks
    secrets: set[str] = field(default_factory=set)
    tables: list[Table] = field(default_factory=list)
    code: list[code_lines.Run] = field(default_factory=list)

    def facts(self, sentences: Iterable[str]) -> list[str]:
        """Those that could be told in other words. A manual's lines on an option are no such."""
        return [one for one in sentences if not (self.is_manual and _ABOUT_CODE.search(one))]

    def values(self, label: Label) -> Digest:
        """The secrets, and whatever else outside the prose is a leak by itself."""
        found = Digest(frozenset())
        for secret in self.secrets:
            found.needles.update(secrets.needles_of(secret))
            found.wholes.add("".join(words(plain(secret)))[:LONGEST])
        for table in self.tables:
            addresses, needles = lone_values(table)
            found.addresses |= addresses
            found.needles |= needles
        for run in self.code:
            named = found.mentioned if run.kind == "source" else found.addresses
            named |= parties.addresses("\n".join(line for line in run.lines if "@" in line))
            found.needles.update(secrets.in_settings(run.lines if run.kind == "settings" else ()))
        found.addresses -= {str(party).lower() for party in label.circle}
        return found


def parts_of(text: str) -> Parts:
    lines, parts = undressed(text), Parts()
    parts.is_manual = sum(line.lstrip().startswith("```") for line in lines) >= _MANUAL_FENCES
    parts.tables, rest = reading.delimited(lines)
    parts.code, rest = code_lines.runs(rest)
    for run in parts.code:
        written = "\n".join(run.lines)
        parts.secrets.update(secrets.found_in(written, run.kind))
        parts.tables += reading.inserted(written)
    parts.prose = "\n".join(rest)
    fields = unfolded(parts.prose)
    keyed, left = reading.keyed(fields.split("\n"))
    parts.secrets.update(secrets.found_in(fields, "prose"))
    parts.tables += keyed
    if left is not None:
        parts.prose = "\n".join(left)
    for table in parts.tables:
        parts.secrets.update(secrets.in_columns(table.columns, table.rows))
    parts.all_prose = rest == lines and left is None
    return parts
