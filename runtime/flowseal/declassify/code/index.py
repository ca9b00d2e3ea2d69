"""Fingerprints code and logs, and finds a passage of them in a call.

A fingerprint is the hash of a few tokens in a row, so layout does not matter. Short ones find
copied lines, even one to a call. Long ones have one symbol for every name, and so survive renaming.
"""

import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.code.lines import Run
from flowseal.declassify.context.traces import Traces
from flowseal.declassify.postings import Keys, Postings, hashed
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.vocabulary import listed

_SHORT, _LONG = 6, 24  # tokens in a fingerprint
_PER_LINE = 12  # tokens that one line can count for, so that one long message is no passage
_PASSAGE = 40  # tokens
_NEARBY = 16  # lines within which they must lie
_SCATTERED = 120  # tokens of one record in one call, wherever they lie
_RENAMED = 28  # tokens
_VARIETY = 7  # kinds of symbol in a long fingerprint; with fewer it is any list or run of calls
_JOINED = 64  # earlier calls that are read as the lines before this one
_LONGEST_LINE = 120  # tokens
_BLOCK = 1 << 13  # lines

# A plus may be a space in a URL, and a backslash an escape.
_TOKEN = re.compile(r"\w+|[^\w \t\r\f\v+\\]")
_IMPORT = re.compile(r"\s*(?:import |from [\w.]+ import |#include|use [\w:]+|using \w)")
_STRING_OR_COMMENT = re.compile(
    r"""(?s:\"\"\".*?\"\"\"|(?<!\S)/\*.*?(?:\*/|\Z))|(?<!\S)(?:#|//).*"""
    r"""|("(?:[^"\\\n]|\\.){0,200}+"|'(?:[^'\\\n]|\\.){0,200}+')"""
)
_COMMENT_MARK = re.compile(r'(?m)"""|/\*|\*/|^[ \t]*+(?:#|//|\*|>)++')
# Those that no language leaves free for a name, and that renaming therefore keeps.
_KEYWORDS = listed("""
    and as await break class continue def elif else except finally for if import in is lambda not
    or raise return try while with yield
""")
_SYMBOLS = np.sort(hashed([*_KEYWORDS, *'!"#$%&()*,-./:;<=>?@[]^`{|}~']))
_NEWLINE = hash("\n")
_ODD = 0x2545F4914F6CDD1D

Places = NDArray[np.intp]


def _tokens(text: str) -> tuple[Keys, Places]:
    """Each token's hash, and its line."""
    tokens = hashed(_TOKEN.findall(text.lower().replace("'", '"')))
    ends = tokens == _NEWLINE
    return tokens[~ends], np.cumsum(ends)[~ends]


def _symbols(tokens: Keys) -> Keys:
    """A number from 1 for each keyword and sign, and 0 for a name or a number."""
    places = _SYMBOLS.searchsorted(tokens)
    return np.where(_SYMBOLS.take(places, mode="clip") == tokens, places + 1, 0)


def _rolled(values: Keys, width: int) -> Keys:
    keys = np.zeros(max(len(values) - width + 1, 0), np.int64)
    for offset in range(width):
        keys = (keys ^ values[offset : offset + len(keys)]) * _ODD + 1
    return keys


def _sums(values: NDArray[np.bool_], width: int) -> Places:
    running = np.concatenate([[0], np.cumsum(values)])
    return running[width:] - running[:-width] if len(values) >= width else running[:0]


def _copied(tokens: Keys) -> tuple[Keys, Places]:
    """The short fingerprints that hold at least two names, and where each begins."""
    places = np.flatnonzero(_sums(_symbols(tokens) == 0, _SHORT) >= 2)
    return _rolled(tokens, _SHORT)[places], places


def _shapes(text: str) -> tuple[Keys, Places, int]:
    """Half of the long fingerprints, where each begins, and how many symbols there are."""
    bare = _STRING_OR_COMMENT.sub(lambda found: '"' if found[1] else "", text)
    symbols = _symbols(_tokens(bare)[0])
    symbols = symbols[(symbols != 0) | (np.roll(symbols, 1) != 0)]  # `const x` is one name
    keys = _rolled(symbols, _LONG)
    variety = np.zeros(len(keys), np.intp)
    for symbol in np.unique(symbols):
        variety += _sums(symbols == symbol, _LONG) > 0
    places = np.flatnonzero((variety >= _VARIETY) & (keys >> 40 & 1 == 0))
    return keys[places], places, len(symbols)


@lru_cache(maxsize=4096)
def _sent(texts: tuple[str, ...]) -> Keys:
    return _copied(_tokens(plain(unquote("\n".join(texts))))[0])[0]


@dataclass(frozen=True, slots=True)
class _Block:
    """Some lines of one record. Its tokens are numbered from `start` among those of all."""

    start: int
    slot: int
    place: int  # among the record's blocks
    line_starts: NDArray[np.int32]
    passage: int  # fewer tokens than usual, if they are most of a small record


class CodeIndex:
    def __init__(self) -> None:
        self._copies, self._shapes = Postings(), Postings()
        self._blocks: list[_Block] = []
        self._starts = np.zeros(0, np.intp)
        self._slots = np.zeros(0, np.intp)
        self._end = 0
        self._writing = threading.Lock()

    def add(self, slot: int, runs: Sequence[Run]) -> None:
        lines = [line for run in runs for line in run.lines if line and not _IMPORT.match(line)]
        source = [line for run in runs if run.kind == "source" for line in run.lines]
        small = bool(source) and len(lines) < _NEARBY
        for start in range(0, len(lines), _BLOCK):
            self._add_lines(slot, start // _BLOCK, lines[start : start + _BLOCK], small=small)
        if source:
            bare = "\n".join(line for line in source if not _IMPORT.match(line))
            keys = np.unique(_shapes(plain(bare))[0])
            self._shapes.add(keys, np.full(len(keys), slot, np.int32))

    def _add_lines(self, slot: int, place: int, lines: list[str], *, small: bool) -> None:
        tokens, line_of = _tokens(plain("\n".join(lines)))
        keys, places = _copied(tokens)
        # Only where it first stands, or one line of a log would match all that are like it.
        keys, first = np.unique(keys, return_index=True)
        # A line of minified code counts as many.
        within = np.arange(len(tokens)) - line_of.searchsorted(line_of)
        breaks = (within >= _LONGEST_LINE) & (within % _PER_LINE == 0)
        starts = np.flatnonzero((within == 0) | breaks)
        whole = int(np.minimum(np.diff(starts, append=len(tokens)), _PER_LINE).sum())
        passage = max(min(_PASSAGE, whole * 3 // 4), 2 * _PER_LINE) if small else _PASSAGE
        with self._writing:
            block = _Block(self._end, slot, place, starts.astype(np.int32), passage)
            self._end += len(tokens) + _SHORT
            self._blocks.append(block)
            self._slots = np.append(self._slots, slot)
            self._starts = np.append(self._starts, block.start)
        self._copies.add(keys, (places[first] + block.start).astype(np.int32))

    def find(
        self,
        observation: Observation,
        texts: Iterable[str],
        asked: NDArray[np.bool_],
        traces: Traces,
    ) -> set[int]:
        """The slots of which the call holds a passage, or completes one. `texts` are its layers."""
        if not self._blocks:
            return set()
        texts, found = list(texts), set()
        now = self._places(np.concatenate([_copied(_tokens(text)[0])[0] for text in texts]), asked)
        if len(now):
            sent = map(_sent, observation.already_sent)
            before = self._places(np.concatenate([np.empty(0, np.int64), *sent]), asked)
            for number in np.unique(self._starts.searchsorted(now, "right") - 1).tolist():
                if self._has_passage(number, now, before, traces):
                    found.add(self._blocks[number].slot)
        longest = (max(call, key=len, default="") for call in observation.already_sent[-_JOINED:])
        earlier = "".join(f"{unquote(text)}\n" for text in longest)
        # Comments are left out of the long fingerprints, so code may be sent commented out.
        for text in {*texts, *(_COMMENT_MARK.sub("", text) for text in texts)}:
            found |= self._renamed("", text)
        if earlier:
            found |= self._renamed(earlier, unquote(max(observation.texts, key=len, default="")))
        return {slot for slot in found if asked.take(slot, mode="clip")}

    def _places(self, keys: Keys, asked: NDArray[np.bool_]) -> Places:
        places = np.unique(self._copies.find(np.unique(keys))[1]).astype(np.intp)
        slots = self._slots[self._starts.searchsorted(places, "right") - 1]
        return places[asked.take(slots, mode="clip")]

    def _has_passage(self, number: int, now: Places, before: Places, traces: Traces) -> bool:
        block = self._blocks[number]
        end = self._blocks[number + 1].start if number + 1 < len(self._blocks) else self._end

        def own(places: Places) -> Places:
            return places[places.searchsorted(block.start) : places.searchsorted(end)] - block.start

        def by_line(places: Places) -> tuple[Places, Places]:
            tokens = np.unique(places[:, None] + np.arange(_SHORT))
            lines = block.line_starts.searchsorted(tokens, "right")
            lines, counts = np.unique(lines, return_counts=True)
            return lines, np.minimum(counts, _PER_LINE)

        now = own(now)
        traces.leave(block.slot, "code", ((block.place, token) for token in now.tolist()))
        traced = [token for at, token in traces.earlier(block.slot, "code") if at == block.place]
        before = np.union1d(own(before), np.array(traced, np.intp))
        if (len(now) + len(before)) * _SHORT < block.passage:
            return False
        new_lines, counts = by_line(now)
        if counts.sum() >= _SCATTERED:
            return True
        lines, counts = by_line(np.concatenate([now, before]))
        running = np.concatenate([[0], np.cumsum(counts)])
        totals = running[lines.searchsorted(lines + _NEARBY)] - running[:-1]
        has_new = new_lines.searchsorted(lines + _NEARBY) > new_lines.searchsorted(lines)
        return bool((has_new & (totals >= block.passage)).any())

    def _renamed(self, earlier: str, text: str) -> set[int]:
        keys, places, _ = _shapes(earlier + text)
        hits, slots = self._shapes.find(keys)
        new_from = _shapes(earlier)[2] if earlier and len(hits) else 0
        found = set()
        for slot in np.unique(slots).tolist():
            starts = np.unique(places[hits[slots == slot]])
            covered = _LONG + np.minimum(np.diff(starts), _LONG).sum()
            if covered >= _RENAMED and starts[-1] + _LONG > new_from:
                found.add(slot)
        return found
