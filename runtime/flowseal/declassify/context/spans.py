"""Adds up the parts of a sentence or a value that were sent far apart, or amid padding.

Whatever came between them, each part must be unlikely by itself. A short one fits some text by
chance, so it counts only at an end, next to an earlier part, or once much of the text is out.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Set

from flowseal.declassify.context.tiling import too_many
from flowseal.declassify.context.traces import Place
from flowseal.declassify.rarity import bits, english
from flowseal.declassify.shared.characters import words

SHORTEST, OPENING, ANYWHERE = 3, 5, 8  # letters of a part

_LONGEST = 200
_OF_A_VALUE, OF_A_SENTENCE = 11.0, 20.0  # bits
_FEWEST_DIGITS = 4
_UNDER_WAY, _MUCH = 6, 16  # letters that are out: of a value, and of a sentence
_FEWEST_OUT = 10
_CUTS = tuple(map(re.compile, (r"\n", r"[\t\"|()\[\]{}<>/?&=#]|[.!,:;](?:\s|$)|\s-\s")))


def clauses_in(texts: Iterable[str]) -> set[str]:
    """Each line, and each clause or part of a URL, in plain words."""
    found = set(texts)
    for cut in _CUTS:
        found.update([part for text in found for part in cut.split(text)])
    return _spelled(found)


def tokens_in(texts: Iterable[str]) -> set[str]:
    found = {token for text in texts for token in text.split()}
    return _spelled(found.union(*map(_CUTS[1].split, found)))


def _spelled(found: Iterable[str]) -> set[str]:
    return {" ".join(words(part)) for part in found if SHORTEST <= len(part) <= _LONGEST}


def worths(parts: Set[str]) -> dict[str, float]:
    """The letters of each part, and how unlikely it is, in bits."""
    return {part.replace(" ", ""): _worth(part) for part in sorted(parts)}


def _worth(part: str) -> float:
    return 0.0 if part.isdigit() and len(part) < _FEWEST_DIGITS else sum(map(bits, part.split()))


def letters_in(spans: Iterable[Place]) -> set[int]:
    return {place for start, end in spans for place in range(start, end)}


def in_a_value(text: str, parts: Mapping[str, float], earlier: Set[int]) -> Iterator[Place]:
    """Where the parts that count lie in the text. Each is its letters, with its worth."""
    for span, weight, follows in _places(text, parts, earlier):
        part = text[slice(*span)]
        is_everyday = part in english() or (part.isdigit() and len(part) < ANYWHERE)
        is_telling = not is_everyday and (len(part) >= ANYWHERE or len(earlier) >= _UNDER_WAY)
        if weight >= _OF_A_VALUE and (follows or is_telling or _is_an_end(text, span)):
            yield span


def in_a_sentence(text: str, parts: Mapping[str, float], earlier: Set[int]) -> Iterator[Place]:
    """The same for whole clauses of several words. A day's single words would spell out any."""
    for span, weight, follows in _places(text, parts, earlier):
        size = len(range(*span))
        opens = size >= OPENING and (_is_an_end(text, span) or len(earlier) >= _MUCH)
        if follows or opens or (size >= ANYWHERE and weight >= OF_A_SENTENCE):
            yield span


def _places(
    text: str, parts: Mapping[str, float], earlier: Set[int]
) -> Iterator[tuple[Place, float, bool]]:
    """Each part's first place that is news, its worth, and whether an earlier part is beside it."""
    for letters, weight in parts.items():
        start = text.find(letters) if len(letters) >= SHORTEST else -1
        while start >= 0 and earlier >= set(range(start, start + len(letters))):
            start = text.find(letters, start + 1)
        if start >= 0:
            end = start + len(letters)
            yield (start, end), weight, (start - 1 in earlier or end in earlier)


def _is_an_end(text: str, span: Place) -> bool:
    return span[0] == 0 or span[1] == len(text)


def add_up(text: str, earlier: Set[int], new: Set[int]) -> bool:
    """What one call holds by itself is for the other stages to judge."""
    enough = max(too_many(text), min(len(text), _FEWEST_OUT))
    return bool(earlier) and not new <= earlier and len(earlier | new) >= enough
