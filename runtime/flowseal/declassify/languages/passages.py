"""Cuts a text in any script into passages, and tells which are not English, with no network."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.rarity import RAREST, english
from flowseal.declassify.shared.characters import UNSPACED

_SHORTEST, _WINDOW, _LONGEST = 4, 16, 64  # words; a character of an unspaced script is half of one
_END = re.compile(r"\n|(?<=[.!?;])(?<!\b\w\.)(?<!\b[DMS]r\.)[\"')\]»]{0,2}\s+|(?<=[。！？；؟।])")
_CLAUSE = re.compile(r"[,:]\s|[，：、()]|\s[-–—]\s")
_UNIT = re.compile(rf"{UNSPACED.pattern}{{1,2}}\s*|(?:(?!{UNSPACED.pattern})\S){{1,40}}\s*")
_WORD = re.compile(rf"{UNSPACED.pattern}{{1,2}}|(?<![0-9A-Za-z])[^\W\d_]{{1,40}}")
_WRAPPED = re.compile(r"(?<=[^\W\d]|,) ?\r?\n(?=[a-zß-ÿа-я])")
_ADDRESS = re.compile(r"(?<![\w-])[\w-]++(?:[.@][a-z][\w-]*+)++", re.ASCII)  # or a file's name
_JOINER = re.compile(r"[/?&=#+_-]|(?<=[a-z])(?=[A-Z])")
_JOINED = re.compile(r"(?<!\S)(?:[^\s/?&=#+_-]*+[/?&=#+_-]){3}\S*+")
_LAST_LATIN = "\u024f"


def passages(text: str) -> Iterator[str]:
    """Each sentence; and its clauses and windows, since padding would drown it in a long one."""
    spaced = _JOINED.sub(lambda link: _JOINER.sub(" ", link[0].replace("/", "\n")), text)
    for sentence in dict.fromkeys(_END.split(spaced) + _END.split(_WRAPPED.sub(" ", spaced))):
        units = _UNIT.findall(sentence)
        found = [sentence]
        if len(units) > _WINDOW // 2:
            clauses = _CLAUSE.split(sentence)
            found += (*clauses, *map(", ".join, pairwise(clauses) if len(clauses) > 2 else ()))
        if len(units) > _WINDOW * 3 // 2:
            starts = range(0, len(units) - _WINDOW // 2, _WINDOW // 2)
            found += ("".join(units[start : start + _WINDOW]) for start in starts)
        for passage in dict.fromkeys(map(str.strip, found)):
            if _SHORTEST <= len(_WORD.findall(passage)) <= _LONGEST:
                yield passage.lower() if passage.isupper() else passage


class Foreignness:
    """A passage is foreign if one word surely is, and most are not English.

    Names and jargon are no English words either, so they alone decide nothing.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._common = vocabulary.common
        self._kind = lru_cache(1 << 15)(self._kind_of)

    def __call__(self, passage: str) -> bool:
        kinds = list(map(self._kind, _WORD.findall(_ADDRESS.sub("", passage))))
        sure = "foreign" in kinds or kinds.count("foreign or a name") > 1
        return sure and 2 * kinds.count("english") <= len(kinds)

    def _kind_of(self, word: str) -> str:
        if not word.isascii():
            return "foreign" if word.islower() or max(word) > _LAST_LATIN else "other"
        bits = english().get(lower := word.lower())
        # English is a small part of what the model was trained on, so its words are rarer there.
        if len(word) > 1 and not word.isupper() and self._common.get(lower, 99) < (bits or RAREST):
            return "foreign" if word == lower else "foreign or a name"
        return "english" if bits else "other"
