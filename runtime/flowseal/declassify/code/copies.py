"""Finds copied lines of code, settings and logs, in one call or over several.

A fingerprint is the hash of a few words in a row, so layout, quoting and signs do not matter.
"""

import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.code.passages import NEARBY, Block, Places
from flowseal.declassify.code.shapes import rolled
from flowseal.declassify.context.traces import Traces
from flowseal.declassify.dress import undressed
from flowseal.declassify.postings import Keys, Postings, hashed, spans
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.vocabulary import listed

_WIDTH = 4  # words in a fingerprint; each line also has one of its own
_REPEATS = 32  # places kept for one fingerprint in a block
_PER_LINE, _PER_STOCK_LINE = 6, 3  # what a line can count for
_PASSAGE = 20
_FEW_LINES = 3  # of a text in which a short line counts by itself
_LONGEST_LINE = 60  # words; beyond it, minified code counts as many lines
_BLOCK = 1 << 20  # characters

_SPACED = {code: " " for code in range(128) if not re.match(r"\w|\n", chr(code))}
_END = hash("\0")
# Any project has lines like these: imports, errors, and one setting with a short value.
_STOCK = re.compile(
    r"""\s*+(?:import |from \S++ import |# ?include|use |using |.{0,80}?(?:require\(|Error: )"""
    r"""|(?:- )?["']?[\w@./-]++["']?(?::| =) ?(?:[^\s(]{0,60}|\$\{\{.*)(?: #.*)?$)"""
)
_KEY = re.compile(r"[\w@./-]{1,80}: ")
_COMMON = np.sort(
    hashed(
        [
            *listed("""
                a an and are as be by char class const def else false fn for from func function if
                import in int is it let new none not null of on or pub public return self static
                that the this to true var void with 0 1
            """)
        ]
    )
)


def _words(plain_text: str) -> tuple[Keys, Places]:
    """Each word's hash, and how many words come before the end of each line."""
    spaced = plain_text.lower().translate(_SPACED).replace("\n", " \0 ")
    tokens = hashed([*spaced.split(), "\0"])
    ends = np.flatnonzero(tokens == _END)
    return tokens[tokens != _END], ends - np.arange(len(ends))


@dataclass(frozen=True, slots=True)
class _Prints:
    keys: Keys
    starts: Places  # of each among the words
    widths: Places


def _prints(words: Keys, ends: Places, *, short_lines: bool) -> _Prints:
    keys, lengths = rolled(words, _WIDTH), np.diff(ends, prepend=0)
    lines = lengths >= (1 if short_lines else _WIDTH)
    sums = np.diff(np.append(0, np.cumsum(words))[ends], prepend=0)
    return _Prints(
        np.append(keys, sums[lines]),
        np.append(np.arange(len(keys)), (ends - lengths)[lines]),
        np.append(np.full(len(keys), _WIDTH), lengths[lines]),
    )


def _said(plain_texts: Iterable[str]) -> Keys:
    """A row for each fingerprint: it, and its width."""
    rows = [np.empty((0, 2), np.int64)]
    for words, ends in map(_words, plain_texts):
        found = _prints(words, ends, short_lines=len(ends) <= _FEW_LINES)
        rows.append(np.column_stack([found.keys, found.widths]))
    return np.concatenate(rows)


def _as_written(texts: Sequence[str]) -> list[str]:
    return [plain("\n".join(undressed(unquote(text)))) for text in texts]


@lru_cache(maxsize=4096)
def _sent(texts: tuple[str, ...]) -> Keys:
    return _said(_as_written(texts))


class CopyIndex:
    def __init__(self) -> None:
        self._postings = Postings()
        self._blocks: list[Block] = []
        self._starts = np.zeros(0, np.intp)
        self._slots = np.zeros(0, np.intp)
        self._end = 0
        self._writing = threading.Lock()

    def add(self, slot: int, lines: Sequence[str], *, is_source: bool) -> None:
        block: list[str] = []
        place, size, key = 0, 0, "\n"
        for line in filter(str.strip, lines):
            # A list in a structured result has its key before every item, and a copy may not.
            block.append(line.removeprefix(key))
            key = found[0] if (found := _KEY.match(line)) else "\n"
            if (size := size + len(line)) > _BLOCK:
                self._add_block(slot, place, block, is_small=False)
                block = [line for line in block[-NEARBY:] if len(line) < _BLOCK // 100]
                place, size = place + 1, 0
        if size:
            self._add_block(slot, place, block, is_small=is_source and len(block) < NEARBY)

    def _add_block(self, slot: int, place: int, lines: list[str], *, is_small: bool) -> None:
        text = plain("\n".join(lines))
        words, ends = _words(text)
        found = _prints(words, ends, short_lines=True)
        order = np.argsort(found.keys, kind="stable")
        keys = found.keys[order]
        kept = np.append(np.ones(_REPEATS, np.bool_), keys[_REPEATS:] != keys[:-_REPEATS])
        stock = np.fromiter(map(bool, map(_STOCK.match, text.split("\n"))), np.bool_)
        limits = np.where(stock, _PER_STOCK_LINE, _PER_LINE).astype(np.int8)
        lengths = np.diff(ends, prepend=0)
        long = np.flatnonzero(lengths > _LONGEST_LINE)
        cuts = [np.arange(ends[n] - lengths[n] + _LONGEST_LINE, ends[n], _PER_LINE) for n in long]
        if cuts:
            before = np.repeat(long, list(map(len, cuts)))
            ends = np.insert(ends, before, np.concatenate(cuts))
            limits = np.insert(limits, before, _PER_LINE)
        passage = _PASSAGE
        if is_small:
            whole = int(np.minimum(lengths, _PER_LINE).sum())
            passage = max(min(_PASSAGE, whole * 3 // 4), 2 * _PER_LINE)
        is_common = _COMMON.take(_COMMON.searchsorted(words), mode="clip") == words
        short = np.where(is_common, 0, words % 0xFFFF + 1).astype(np.uint16)
        with self._writing:
            block = Block(self._end, slot, place, short, ends.astype(np.int32), limits, passage)
            self._end += len(words) + 1
            self._blocks.append(block)
            self._slots = np.append(self._slots, slot)
            self._starts = np.append(self._starts, block.start)
        places = (found.starts[order] + block.start).astype(np.int32)
        self._postings.add(keys[kept[: len(keys)]], places[kept[: len(keys)]])

    def find(
        self,
        observation: Observation,
        texts: Iterable[str],
        asked: NDArray[np.bool_],
        traces: Traces,
    ) -> set[int]:
        now = self._places(_said({*texts, *_as_written(observation.texts)}), asked)
        if not len(now):
            return set()
        sent = np.concatenate([_said(()), *map(_sent, observation.already_sent)])
        before, found = self._places(sent, asked), set()
        for number in np.unique(self._starts.searchsorted(now, "right") - 1).tolist():
            block = self._blocks[number]
            own = block.own(now)
            if block.is_passage(own):
                found.add(block.slot)
            # Consent may yet let the call go, so it leaves its traces either way.
            if block.is_completed(own, block.own(before), traces, anew=observation.anew):
                found.add(block.slot)
        return found

    def _places(self, said: Keys, asked: NDArray[np.bool_]) -> Places:
        """Those of the records' words that these fingerprints cover, in order."""
        keys, first = np.unique(said[:, 0], return_index=True)
        rows, starts = self._postings.find(keys)
        slots = self._slots[self._starts.searchsorted(starts, "right") - 1]
        kept = asked.take(slots, mode="clip")
        return np.unique(spans(starts[kept].astype(np.intp), said[first[rows[kept]], 1]))
