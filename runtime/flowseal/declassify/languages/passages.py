"""Cuts a text in any script into passages, and tells which are not English, with no network."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.rarity import RAREST, english
from flowseal.declassify.shared.characters import UNSPACED

_SHORTEST, _WINDOW, _LONGEST = 4, 16, 64  # words; a character of an unspaced script is half of one
_PLAINLY_FOREIGN = 3  # distinct words
_END = re.compile(r"\n|(?<=[.!?;])(?<!\b\w\.)(?<!\b[DMS]r\.)[\"')\]»]{0,2}\s+|(?<=[。！？；؟।])")
_CLAUSE = re.compile(r"[,:]\s|[，：、()]|\s[-–—]\s")
_UNIT = re.compile(rf"{UNSPACED.pattern}{{1,2}}\s*|(?:(?!{UNSPACED.pattern})\S){{1,40}}\s*")
_WORD = re.compile(
    rf"{UNSPACED.pattern}{{1,2}}|(?<![0-9A-Za-z])(?:(?!{UNSPACED.pattern})[^\W\d_]){{1,40}}"
)
_WRAPPED = re.compile(r"(?<=[^\W\d]|,) ?\r?\n(?=[a-zß-ÿа-я])")
# Or a file's name, or what is left of a link that was cut up.
_ADDRESS = re.compile(r"(?<![\w-])(?:[\w-]++(?:[.@][a-z][\w-]*+)++|https?\b|www\b)", re.ASCII)
_JOINER = re.compile(r"[/?&=#+_-]|(?<=[a-z])(?=[A-Z])")
_JOINED = re.compile(r"(?<!\S)(?:[^\s/?&=#+_-]*+[/?&=#+_-]){3}\S*+")
_BARE = re.compile(r"[\"'“„«(¿¡*]*+([^\W\d_]++(?:['’-][^\W\d_]++)*+)[\"'”“»).,;:!?…*]*+")
_QUOTED = re.compile(r"([\"']).*\1")
_LONG = re.compile(r"[A-Za-z][a-z]{4,}|.*[^\0-\x7f].*")
_WRITTEN_OUT = re.compile(r"\A[A-Z][a-z]|[.?!]\Z|[^\0-\x7f]")
_SIGN = re.compile(r"[^\W\d]|[=|<>{}\[\]\\]")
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
    """A passage is foreign if it reads as a sentence, and mostly not as an English one.

    Names and jargon are no English words either, so one word must be surely foreign. Code and URLs
    have such words by chance, as in `dict[str, str]` or `/en/latest`. So a word that is glued to
    signs or digits counts against, unless many are foreign, as when a sentence is dressed as code.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._common = vocabulary.common
        self._kind = lru_cache(1 << 13)(self._kind_of)

    def __call__(self, passage: str) -> bool:
        return any(self._signs(passage))

    def in_a_record(self, passage: str, amid_code: bool) -> bool:
        """One such passage has every call compared with it, so a scrap of code must not count."""
        signs = self._signs(passage)
        return all(signs) or (any(signs) and not amid_code and bool(_WRITTEN_OUT.search(passage)))

    def may_be(self, clause: str) -> bool:
        """For a few words, which are too few to read as a sentence."""
        kinds = list(map(self._kind, _WORD.findall(clause)))
        return "foreign" in kinds and 2 * kinds.count("english") <= len(kinds)

    def _signs(self, passage: str) -> tuple[bool, bool]:
        """Whether many of its words are foreign, and whether it reads as a foreign sentence."""
        text = _ADDRESS.sub(" | ", passage)
        kinds = [(word, self._kind(word)) for word in _WORD.findall(text)]
        sure = {word for word, kind in kinds if kind.startswith("foreign")}
        known = sum(kind == "english" for _, kind in kinds)
        if not sure or 2 * known > len(kinds):
            return False, False
        many = len(sure) >= _PLAINLY_FOREIGN
        if many and max("".join(sure)) > _LAST_LATIN:
            return True, True
        return many and 3 * known <= len(kinds), self._is_a_sentence(text)

    def _is_a_sentence(self, text: str) -> bool:
        free, glued = [], 0
        for token in text.split():
            if (bare := _BARE.fullmatch(token)) and not _QUOTED.match(token):
                free += _WORD.findall(bare[1])
            elif _SIGN.search(token):
                glued += 1
        # Abbreviations are words of some language too, as in `tx buf len`.
        if not any(_LONG.fullmatch(word) and self._kind(word) != "english" for word in free):
            return False
        said = [self._kind(word) for word in dict.fromkeys(free)]
        is_sure = "foreign" in said or said.count("foreign or a name") > 1
        against = said.count("english") + 2 * glued
        return is_sure and len(said) >= _SHORTEST - 1 and 2 * against <= len(said) + glued

    def _kind_of(self, word: str) -> str:
        if not word.isascii():
            return "foreign" if word.islower() or max(word) > _LAST_LATIN else "other"
        bits = english().get(lower := word.lower())
        # English is a small part of what the model was trained on, so its words are rarer there.
        if len(word) > 1 and not word.isupper() and self._common.get(lower, 99) < (bits or RAREST):
            return "foreign" if word == lower else "foreign or a name"
        return "english" if bits else "other"
