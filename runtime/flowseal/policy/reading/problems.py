"""What is wrong with a policy file: each fault with its line, its cause and its fix."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from flowseal.flow.separation import STAND_IN, USER
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.policy.reading.lines import Keys, lines_of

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

    def __init__(self, file: Path, text: str, is_strict: bool = False) -> None:
        self.file, self.is_strict = file, is_strict
        self._text = text
        # Each text that held `{user}`, as it was written.
        self.templates: dict[Keys, str] = {}
        self.errors: dict[tuple[Keys, str], None] = {}
        self.warnings: dict[tuple[Keys, str], None] = {}

    def conclude(self) -> tuple[str, ...]:
        """The warnings. Raises PolicyError if there is any error."""
        if self.errors:
            raise PolicyError(self._located(self.errors))
        return tuple(map(str, self._located(self.warnings)))

    def _located(self, found: Iterable[tuple[Keys, str]]) -> list[Problem]:
        said = ((self._line(keys), message.replace(STAND_IN, USER)) for keys, message in found)
        problems = (Problem(self.file, line, message) for line, message in said)
        return sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        return lines_of(self._text)

    def _line(self, keys: Keys) -> int:
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return self._lines.get(keys, 1)


@dataclass(frozen=True, slots=True)
class Place:
    """A key or an item in the file, at which faults are noted. With no keys, the file itself."""

    findings: Findings
    keys: Keys = ()

    def __str__(self) -> str:
        """As a dotted TOML key."""
        keys = (key for key in self.keys if isinstance(key, str))
        return ".".join(k if re.fullmatch(r"[A-Za-z0-9_-]{1,200}", k) else quoted(k) for k in keys)

    @property
    def folder(self) -> str:
        """The policy's own, from which a relative path starts."""
        return str(self.findings.file.absolute().parent)

    @property
    def template(self) -> str | None:
        """The text here as it was written, if it held `{user}`."""
        return self.findings.templates.get(self.keys)

    @property
    def is_personal(self) -> bool:
        """Whether `{user}` is anywhere at or below this place."""
        return any(keys[: len(self.keys)] == self.keys for keys in self.findings.templates)

    def at(self, *keys: str | int) -> "Place":
        return Place(self.findings, (*self.keys, *keys))

    def error(self, predicate: str, about: "Place | None" = None) -> None:
        """Notes the sentence "`about` `predicate`" at this line. The subject is by default this."""
        self.findings.errors[self.keys, f"{about or self} {predicate}"] = None

    def lacks(self, predicate: str) -> None:
        """For a path that is not there now. That costs one server, and must not stop the others."""
        (self.error if self.findings.is_strict else self.warn)(predicate)

    def warn(self, predicate: str) -> None:
        self.findings.warnings[self.keys, f"{self} {predicate}"] = None


def quoted(text: str) -> str:
    cut = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "..."
    return json.dumps(cut, ensure_ascii=False)


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A question that names the nearest known word, or nothing."""
    close = get_close_matches(given[:_MAX_QUOTED].strip().lower(), list(known), n=1, cutoff=0.7)
    return f"Did you mean `{close[0]}`?" if close else ""
