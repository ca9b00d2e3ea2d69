"""What is wrong with a policy file: each fault with its line, its cause and its fix."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.policy.reading.lines import Place, lines_of

MAX_SHOWN = 50
_MAX_QUOTED = 200


@dataclass(frozen=True, slots=True)
class Problem:
    """`line` is None where the file could not be read at all."""

    file: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        line = "" if self.line is None else f":{self.line}"
        return printable(f"{self.file}{line}: {self.message}")


class PolicyError(UsageError):
    """A policy was refused. `problems` holds every reason, in the file's order."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        shown = [str(problem) for problem in problems[:MAX_SHOWN]]
        if len(problems) > MAX_SHOWN:
            shown.append(f"... and {len(problems) - MAX_SHOWN} more.")
        super().__init__("\n".join(shown))


class Findings:
    """Collects errors and warnings, so that one run reports them all."""

    def __init__(self, file: Path, text: str) -> None:
        self._file = file
        self._text = text
        self._errors: dict[tuple[Place, str], None] = {}
        self._warnings: dict[tuple[Place, str], None] = {}

    def error(self, place: Place, predicate: str, about: Place | None = None) -> None:
        """Notes the sentence "`about` `predicate`" at the line of `place`, its default subject."""
        self._errors[place, f"{spelled(about or place)} {predicate}"] = None

    def warn(self, place: Place, predicate: str) -> None:
        self._warnings[place, f"{spelled(place)} {predicate}"] = None

    def conclude(self) -> tuple[str, ...]:
        """The warnings. Raises PolicyError if there is any error."""
        if self._errors:
            raise PolicyError(self._located(self._errors))
        return tuple(map(str, self._located(self._warnings)))

    def _located(self, found: Iterable[tuple[Place, str]]) -> list[Problem]:
        problems = (Problem(self._file, self._line(place), message) for place, message in found)
        return sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)

    @cached_property
    def _lines(self) -> dict[Place, int]:
        return lines_of(self._text)

    def _line(self, place: Place) -> int:
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)


def quoted(text: str) -> str:
    cut = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
    return json.dumps(cut, ensure_ascii=False)


def spelled(place: Place) -> str:
    """A place as a dotted TOML key."""
    keys = (key for key in place if isinstance(key, str))
    return ".".join(k if re.fullmatch(r"[A-Za-z0-9_-]{1,200}", k) else quoted(k) for k in keys)


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A question that names the nearest known word, or nothing."""
    close = get_close_matches(given[:_MAX_QUOTED].strip().lower(), list(known), n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else ""
