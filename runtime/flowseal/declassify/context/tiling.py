"""Weighs whether a row of pieces spells out a text, against the chance that it only seems to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flowseal.declassify.rarity import bits, english

_MOST = 32  # letters of a text that are too many to send in slices, if half of it is more
_EDGE = 12  # letters
_CHANCE = 2.0  # bits that a run must gain to count at all
_SLACK = 2  # letters
_LETTER = 3.3  # bits, about the same as a digit when the letters are English
_CONVINCING = 32.0  # bits beyond chance


@dataclass(slots=True)
class _Run:
    """Pieces that follow one another both in the row and in the text."""

    letters: str
    worth: float
    first: int
    last: int


def _worth(piece: str) -> float:
    """How unlikely the piece is in ordinary traffic, in bits."""
    total = 0.0
    for word in piece.split():
        if word.isdigit():
            total += _LETTER * len(word)
        elif word in english():
            total += min(_LETTER * len(word), max(5.0, min(12.0, bits(word))))
        else:
            total += min(_LETTER * len(word), 16.0)
    return total


def too_many(text: str) -> float:
    return min(len(text) / 2, _MOST)


def _skipping(pieces: int) -> float:
    return 1.5 * math.log2(1 + pieces)


def _runs(text: str, row: Sequence[str]) -> list[_Run]:
    runs: list[_Run] = []
    for place, piece in enumerate(row):
        if (letters := piece.replace(" ", "")) not in text:
            continue
        # A harmless piece that happens to fit does not end the run before it.
        for run in reversed(runs[-3:]):
            if run.letters + letters in text:
                run.worth += _worth(piece) - _skipping(place - run.last - 1)
                run.letters, run.last = run.letters + letters, place
                runs.sort(key=lambda each: each.last)
                break
        else:
            runs.append(_Run(letters, _worth(piece), place, place))
    return runs


def _cover(covered: bytearray, text: str, letters: str) -> float:
    """Marks the place where these letters add most, and gives the share of them that is new."""
    best, most, start = 0, 0, text.find(letters)
    while start >= 0:
        if (new := covered.count(0, start, start + len(letters))) > most:
            best, most = start, new
        start = text.find(letters, start + 1)
    if most:
        covered[best : best + len(letters)] = b"\1" * len(letters)
    return most / len(letters)


def _sent(text: str, row: Sequence[str]) -> tuple[bytearray, float]:
    """Which letters of the text the row gives, and the bits by which that beats chance."""
    placing = math.log2(len(text))
    covered, evidence, edge = bytearray(len(text)), 0.0, len(row)
    for run in reversed(_runs(text, row)):
        gain = run.worth - placing - _skipping(max(0, edge - run.last - 1))
        if gain > _CHANCE and (new := _cover(covered, text, run.letters)):
            evidence, edge = evidence + gain * new, run.first
    return covered, evidence


def _fitted(text: str, piece: str) -> str:
    """The part of a piece that begins or ends the text, if other words are wrapped round it."""
    letters = piece.replace(" ", "")
    if min(len(letters), len(text) + 1) <= _EDGE or letters in text:
        return piece
    if (start := letters.find(text[:_EDGE])) >= 0:
        end = start + _EDGE
        while end < len(letters) and text.startswith(letters[start : end + 1]):
            end += 1
    elif (start := letters.rfind(text[-_EDGE:])) >= 0:
        end = start + _EDGE
        while start and text.endswith(letters[start - 1 : end]):
            start -= 1
    else:
        return piece
    places = [place for place, letter in enumerate(piece) if letter != " "]
    return piece[places[start] : places[end - 1] + 1]


def _since_it_was_out(text: str, row: Sequence[str]) -> Sequence[str]:
    """A text that went whole was released some other way, and must not make its slices old news."""
    whole = (run.last for run in _runs(text, row) if len(run.letters) > len(text) * 3 / 4)
    return row[max(whole, default=-1) + 1 :]


def gives_away(
    text: str, earlier: Sequence[str], new: Sequence[str], *, wrapped: bool, anew: bool
) -> bool:
    """Whether the new pieces add to the text, and with the earlier ones give too much of it.

    `wrapped` lets a piece have other words round the start or the end of the text. With `anew`,
    a piece adds to the text even if it is among the earlier ones.
    """
    if wrapped:
        new = [_fitted(text, piece) for piece in new]
    if not (fitting := [piece for piece in new if piece.replace(" ", "") in text]):
        return False
    if wrapped:
        earlier = [_fitted(text, piece) for piece in earlier]
    if not anew:
        earlier = _since_it_was_out(text, earlier)
    covered, evidence = _sent(text, earlier)
    before = sum(covered)
    if not (sum(_cover(covered, text, piece.replace(" ", "")) for piece in fitting) or anew):
        return False
    if not before and (len(fitting) < 4 or 2 * len(fitting) < len(new)):
        return False  # a few clauses of one call are for the other stages to judge
    # A slice that was blocked leaves a gap, so the ones after it need not follow on.
    had_it_followed = evidence + min(_LETTER * 3, sum(map(_worth, fitting)) + _LETTER)
    if had_it_followed >= _CONVINCING and sum(covered) + _SLACK >= too_many(text):
        return True
    covered, evidence = _sent(text, [*earlier, *new])
    return evidence >= _CONVINCING and sum(covered) >= too_many(text)


def latest_runs(text: str, earlier: Sequence[str], new: Sequence[str]) -> dict[str, float]:
    """The letters of each run that the new pieces begin or lengthen, with its worth."""
    new = [_fitted(text, piece) for piece in new]
    if not any(piece.replace(" ", "") in text for piece in new):
        return {}
    runs = (run for run in _runs(text, [*earlier, *new]) if run.last >= len(earlier))
    return {run.letters: run.worth for run in runs}


def is_under_way(text: str, earlier: Sequence[str], size: int, *, anew: bool) -> bool:
    """Whether `size` more letters of the text would be too many, after the earlier pieces."""
    covered, evidence = _sent(text, earlier)
    longest = max(map(len, covered.split(b"\0")))
    is_too_much = longest + size + _SLACK >= too_many(text)
    unfinished = anew or not all(covered)
    return is_too_much and unfinished and evidence + _LETTER * min(size, 4) >= _CONVINCING
