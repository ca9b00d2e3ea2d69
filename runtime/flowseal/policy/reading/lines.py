"""Finds the line of each key and list item in TOML text, which no TOML library reports."""

import re
import tomllib
from collections.abc import Iterator

Keys = tuple[str | int, ...]

# Closing quotes are optional so that the scan is linear on text that is not valid TOML.
_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}"""
    r"""|"(?:[^"\\\n]|\\[^\n])*+"?"""
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+"
    r"|[\[\]{}=,.\n]"
    r"""|[^\[\]{}=,.\s#"']++""",
    re.DOTALL,
)


def _tokens(text: str) -> Iterator[tuple[str, int]]:
    line = 1
    for match in _TOKEN.finditer(text):
        token = match[0]
        if not token.startswith("#"):
            yield token, line
        line += token.count("\n")


def first_line_deeper_than(limit: int, text: str) -> int | None:
    """Where brackets or dotted keys first nest beyond the limit. Takes any text."""
    brackets = dots = 0
    for token, line in _tokens(text):
        brackets = max(0, brackets + (token in ("[", "{")) - (token in ("]", "}")))
        dots = 0 if token in ("\n", ",", "=") else dots + (token == ".")
        if brackets > limit or dots >= limit:
            return line
    return None


def lines_of(text: str) -> dict[Keys, int]:
    """The line on which each place first appears. The text must be valid TOML."""
    return _Scan(text).lines


class _Scan:
    def __init__(self, text: str) -> None:
        self.lines: dict[Keys, int] = {}
        self._tokens = _tokens(text)
        self._token, self._line = "\n", 1
        table: Keys = ()
        while self._skip("\n"):
            if self._token == "[":
                self._skip("[")
                table = self._key(())
                self._skip("]")
            else:
                self._pair(table)

    def _advance(self) -> None:
        self._token, self._line = next(self._tokens, ("", self._line))

    def _skip(self, *tokens: str) -> str:
        while self._token in tokens:
            self._advance()
        return self._token

    def _key(self, keys: Keys) -> Keys:
        while self._skip(".") not in ("=", "]", ""):
            quoted = self._token[0] in "\"'"
            keys = (*keys, tomllib.loads(f"k={self._token}")["k"] if quoted else self._token)
            self.lines.setdefault(keys, self._line)
            self._advance()
        return keys

    def _pair(self, table: Keys) -> None:
        keys = self._key(table)
        self._advance()
        self._value(keys)

    def _value(self, keys: Keys) -> None:
        if self._token == "[":
            self._advance()
            index = 0
            while self._skip("\n", ",") not in ("]", ""):
                self.lines.setdefault((*keys, index), self._line)
                self._value((*keys, index))
                index += 1
            self._advance()
        elif self._token == "{":
            self._advance()
            while self._skip("\n", ",") not in ("}", ""):
                self._pair(keys)
            self._advance()
        else:
            while self._token not in ("\n", ",", "]", "}", ""):
                self._advance()
