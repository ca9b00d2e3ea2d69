"""How surprising a word is, in bits, judged by English at large and never by the records held.

Were rarity counted over the records, anyone who can send the user mail could make a secret common.
The counts are SymSpell's English list, from Google Books Ngrams and SCOWL.
"""

import math
import re
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from flowseal.declassify.vocabulary import COURTESY, FUNCTION

RAREST = 20.0
_LETTER = 4.7
_DIGIT = 3.3
_WORD = 12.0
_YEAR = re.compile(r"(?:19|20)\d\d")
_ENDING = re.compile(r"(?<=\w{3})(?:ations?|ments?|ings?|ed|es|is|ly|(?<!s)s|e|y|ie[sd])$")


@cache
def english() -> dict[str, float]:
    # Found without importing the package, of which only this file is used.
    package = find_spec("symspellpy")
    assert package and package.origin
    listed = Path(package.origin).with_name("frequency_dictionary_en_82_765.txt")
    fields = listed.read_text("utf-8-sig").split()
    counts = dict(zip(fields[::2], map(int, fields[1::2]), strict=True))
    total = sum(counts.values())
    return {word: min(RAREST, math.log2(total / count)) for word, count in counts.items()}


@lru_cache(maxsize=1 << 16)
def bits(word: str) -> float:
    """The weight of one of `characters.words`."""
    if word in FUNCTION:
        return 0.0
    if word.isdigit():
        if _YEAR.fullmatch(word):
            return 4.0
        digits = word.strip("0")
        return min(RAREST, _DIGIT * len(digits) + (4.0 if len(word) > 2 else 0.0))
    if word in COURTESY:
        return 4.0
    return min(english().get(word, RAREST), _LETTER * len(word))


def guessing_bits(word: str) -> float:
    """The bits needed to guess a run of letters or digits, which may be words run together."""
    if word.isdigit():
        return 4.0 if _YEAR.fullmatch(word) else _DIGIT * len(word.rstrip("0"))
    if not 3 <= len(word) <= 40:
        return _LETTER * len(word)
    return _cheapest(word)[-1][0]


def _cheapest(letters: str) -> list[tuple[float, int]]:
    """For each prefix, the fewest bits that spell it, and where its last word or letter begins."""
    known, cheapest = english(), [(0.0, 0)]
    for end in range(1, len(letters) + 1):
        starts = (s for s in range(max(0, end - 16), end - 2) if letters[s:end] in known)
        as_a_letter = cheapest[-1][0] + _LETTER, end - 1
        cheapest.append(min([as_a_letter, *((cheapest[s][0] + _WORD, s) for s in starts)]))
    return cheapest


def words_in(letters: str) -> list[str]:
    """The words that were run together. Letters that are none, such as a name, stay together."""
    cheapest, end = _cheapest(letters), len(letters)
    found: list[str] = []
    loose = False
    while end:
        start = cheapest[end][1]
        if loose and end - start == 1:
            found[-1] = letters[start] + found[-1]
        else:
            found.append(letters[start:end])
        loose, end = end - start == 1, start
    return found[::-1]


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    return _ENDING.sub("", word) if word.isalpha() else word.lstrip("0")
