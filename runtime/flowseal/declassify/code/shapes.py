"""Finds source code under other names: a fingerprint has one symbol for every name and string."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from urllib.parse import unquote

import numpy as np

from flowseal.declassify.postings import Keys, Postings
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.vocabulary import listed

_WIDTH = 28  # symbols in a fingerprint
_VARIETY = 6  # kinds of symbol in a fingerprint; with fewer it is any list or run of calls
_JOINED = 32  # earlier calls that are read as the lines before this one
_BLOCK = 1 << 20  # characters

# A plus may be a space in a URL, and a backslash an escape.
_TOKEN = re.compile(r"\w+|[^\w\s+\\]")
_IMPORT = re.compile(r"(?m)^(?:import |from [\w.]+ import |use [\w:]+|using \w).{0,200}$")
_STRING_OR_COMMENT = re.compile(
    r"""(?=["'/#])(?:(?s:\"\"\".*?\"\"\"|(?<!\S)/\*.*?(?:\*/|\Z))|(?<!\S)(?:#|//).*"""
    r"""|("(?:[^"\\\n]|\\.){0,200}+"|'(?:[^'\\\n]|\\.){0,200}+'))"""
)
_COMMENT_MARK = re.compile(r'(?m)"""|/\*|\*/|^[ \t]*+(?:#|//|\*|>)++')
# Those that no language leaves free for a name, and that renaming therefore keeps.
_KEYWORDS = listed("""
    and as await break class continue def elif else except finally for if import in is lambda not
    or raise return try while with yield
""")
_SYMBOLS = {
    token: number for number, token in enumerate([*_KEYWORDS, *'!"#$%&()*,-./:;<=>?@[]^`{|}~'], 1)
}
_ODD = 0x2545F4914F6CDD1D


def rolled(values: Keys, width: int) -> Keys:
    """A hash of each so many values in a row."""
    keys = np.zeros(max(len(values) - width + 1, 0), np.int64)
    for offset in range(width):
        keys = (keys ^ values[offset : offset + len(keys)]) * _ODD + 1
    return keys


def _symbols(text: str) -> Keys:
    """A number from 1 for each keyword and sign, and 0 for a name or a number."""
    bare = _STRING_OR_COMMENT.sub(lambda found: '"' if found[1] else "", text)
    tokens = _TOKEN.findall(bare.lower().replace("'", '"'))
    symbols = np.fromiter(map(_SYMBOLS.get, tokens, repeat(0)), np.int64, len(tokens))
    return _joined([symbols])


def _joined(parts: Iterable[Keys]) -> Keys:
    symbols = np.concatenate(list(parts))
    return np.asarray(symbols[np.diff(symbols, prepend=1) | symbols != 0])  # `const x` is one name


def _prints(symbols: Keys) -> Keys:
    keys = rolled(symbols, _WIDTH)
    flags, held = 1 << symbols, np.zeros(len(keys), np.int64)
    for offset in range(_WIDTH):
        held |= flags[offset : offset + len(keys)]
    return np.asarray(keys[np.bitwise_count(held) >= _VARIETY])


@lru_cache(maxsize=2 * _JOINED)
def _line(call: tuple[str, ...]) -> Keys:
    return _symbols(unquote(max(call, key=len, default="")))


class ShapeIndex:
    def __init__(self) -> None:
        self._postings = Postings()

    def add(self, slot: int, source: str) -> None:
        for start in range(0, len(source), _BLOCK):
            block = plain(source[start : start + _BLOCK + 1024])
            keys = np.unique(_prints(_symbols(_IMPORT.sub("", block))))
            self._postings.add(keys, np.full(len(keys), slot, np.int32))

    def find(self, observation: Observation, texts: Iterable[str]) -> set[int]:
        # Comments are left out of the fingerprints, so code may be sent commented out.
        ways = {way for text in texts for way in (text, _COMMENT_MARK.sub("", text))}
        said = list(map(_symbols, ways))
        if calls := observation.already_sent[-_JOINED:]:
            earlier = _joined(map(_line, calls))[-_WIDTH + 1 :]
            said.append(_joined([earlier, _line(observation.texts)]))
        keys = np.concatenate([np.empty(0, np.int64), *map(_prints, said)])
        return set(self._postings.find(keys)[1].tolist())
