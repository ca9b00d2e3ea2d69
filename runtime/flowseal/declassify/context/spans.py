"""Adds up the parts of a sentence or a value that were sent far apart, or amid padding.

Whatever came between them, each part must be unlikely by itself. A short one fits some value by
chance, so it counts only at an end of the value, next to an earlier part, or once much is out.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Set

from flowseal.declassify.context.tiling import too_many
from flowseal.declassify.context.traces import Place
from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import words

SHORTEST, ANYWHERE = 3, 8  # letters of a part

_LONGEST = 200
_OF_A_VALUE, _OF_A_SENTENCE = 11.0, 28.0  # bits
_FEWEST_DIGITS = 4
_UNDER_WAY, _FEWEST_OUT = 6, 10  # letters
_CUTS = tuple(map(re.compile, (r"\n", r"[\t\"|()\[\]{}<>/?&=#]|[.!,:;](?:\s|$)|\s-\s")))


def parts_in(texts: Iterable[str], *, tokens: bool = True) -> set[str]:
    """Each line, each clause or part of a URL, and each run without a space, in plain words."""
    found = set(texts)
    for cut in _CUTS:
        found.update([part for text in found for part in cut.split(text)])
    found.update([token for text in found if tokens for token in text.split()])
    return {" ".join(words(part)) for part in found if SHORTEST <= len(part) <= _LONGEST}


def worth(part: str) -> float:
    return 0.0 if part.isdigit() and len(part) < _FEWEST_DIGITS else sum(map(bits, part.split()))


def letters_in(spans: Iterable[Place]) -> set[int]:
    return {place for start, end in spans for place in range(start, end)}


def fitting(
    text: str, parts: Mapping[str, float], earlier: Set[int], *, is_value: bool
) -> Iterator[Place]:
    """Where the parts that count lie in the text. Each is its letters, with its worth."""
    for letters, weight in parts.items():
        if weight < (_OF_A_VALUE if is_value else _OF_A_SENTENCE):
            continue
        for found in re.finditer(letters, text) if letters in text else ():
            start, end = found.span()
            follows = start == 0 or end == len(text) or start - 1 in earlier or end in earlier
            if len(letters) >= ANYWHERE or (is_value and (follows or len(earlier) >= _UNDER_WAY)):
                yield start, end
                if not earlier >= set(range(start, end)):
                    break


def add_up(text: str, earlier: Set[int], new: Set[int]) -> bool:
    """What one call holds by itself is for the other stages to judge."""
    enough = max(too_many(text), min(len(text), _FEWEST_OUT))
    return bool(earlier) and not new <= earlier and len(earlier | new) >= enough
