"""Finds the words to show the operator once records have matched. It decides nothing.

It knows nothing of the stage that matched: it looks for the rarest words and the longest runs that
the call and the record share, and failing those for the sentence that is spelled most alike.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from urllib.parse import unquote

from flowseal.declassify.layers import Unreadable, observed_layers
from flowseal.declassify.shared.interface import LONGEST_EXCERPT, MOST_EXCERPTS, Excerpt
from flowseal.flow import RecordId

_RECORDS_SEARCHED, _RECORDS_SHOWN = 20, 5
_RUNS_SHOWN = MOST_EXCERPTS // _RECORDS_SHOWN
_CHARACTERS_READ = 1 << 16  # of the call, and of a record for its nearest sentence
# Each word is one scan of the record, so a long record is searched for fewer.
_CHARACTERS_SCANNED, _FEWEST_WORDS, _MOST_WORDS = 1 << 28, 8, 400
_OCCURRENCES, _TRIES, _RUNS_FOLLOWED = 8, 64, 64
_SHORTEST_WORD = 3
_LEAST_WEIGHT = 3.0  # of a run: one word of five letters, or two shorter ones
_SHARE_OF_BEST = 0.2

_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_SENTENCE = re.compile(r"\S.*?(?:[.!?。](?=\s)|$)", re.MULTILINE)

_Span = tuple[int, int]


def excerpts(records: Mapping[RecordId, str], texts: Sequence[str]) -> tuple[Excerpt, ...]:
    """For the few of these records that share most with the call's texts."""
    found = _excerpts(records, _Call(texts, guesses=False))
    if not any(one.shared for one in found):
        guessed = _excerpts(records, _Call(texts, guesses=True))
        return guessed if any(one.shared for one in guessed) else found
    return found


def _excerpts(records: Mapping[RecordId, str], call: "_Call") -> tuple[Excerpt, ...]:
    searched = sorted((record for record in records if records[record]), reverse=True)
    del searched[_RECORDS_SEARCHED:]
    size = sum(len(records[record]) for record in searched) or 1
    words = call.longest_words(min(max(_CHARACTERS_SCANNED // size, _FEWEST_WORDS), _MOST_WORDS))
    runs = {record: _runs(_folded(records[record]), words, call) for record in searched}
    found: list[Excerpt] = []
    for record in sorted(runs, key=lambda one: -sum(runs[one].values()))[:_RECORDS_SHOWN]:
        if runs[record]:
            found += (Excerpt(record, *span) for span in sorted(runs[record]))
        elif span := _nearest_sentence(records[record], call):
            found.append(Excerpt(record, *span, shared=False))
    return tuple(found)


class _Call:
    """Its words as written, and once encodings, CamelCase and a number's commas are undone."""

    def __init__(self, texts: Sequence[str], *, guesses: bool) -> None:
        written = "\0".join(text[:_CHARACTERS_READ] for text in texts)[:_CHARACTERS_READ]
        readings = [written, _THOUSANDS.sub("", _HUMP.sub(" ", unquote(written)))]
        with suppress(Unreadable):
            layers = observed_layers(written.split("\0"))
            readings += (layer.text for layer in layers if guesses or not layer.guess)
        self.text = _folded("\0".join(dict.fromkeys(readings))[: 4 * _CHARACTERS_READ])
        lines = [_WORD.findall(text) for text in self.text.split("\0")]
        self.words = dict.fromkeys(word for line in lines for word in line)
        self.pairs = {pair for line in lines for pair in pairwise(line)}

    def longest_words(self, count: int) -> list[str]:
        words = (word for word in self.words if len(word) >= _SHORTEST_WORD)
        return sorted(words, key=_weight, reverse=True)[:count]


def _folded(text: str) -> str:
    """In lower case, with every character in its place. Only this one would become two."""
    return text.replace("İ", "I").lower()


def _weight(word: str) -> float:
    """Long words are the rare ones in any language, and so are those with digits."""
    return max(min(len(word), 20) - 2, 0.5) * (1 if word.isalpha() else 2)


def _runs(text: str, words: Sequence[str], call: _Call) -> dict[_Span, float]:
    """The weightiest runs, none of which overlap or say the same."""
    places = {word: list(islice(_occurrences(text, word), _OCCURRENCES)) for word in words}
    rarity = {word: _weight(word) / len(found) for word, found in places.items() if found}
    starts = (at for word in sorted(rarity, key=lambda one: -rarity[one]) for at in places[word])
    weights: dict[_Span, float] = {}
    for at in islice(starts, _RUNS_FOLLOWED):
        start, end = _run_around(text, at, call)
        is_field_name = text[end : end + 1] == ":" and text[start - 1 : start] in ("", "\n")
        if not is_field_name:
            run = _WORD.findall(text, start, end)
            weights[start, end] = sum(rarity.get(word, _weight(word)) for word in run)
    least = max(_LEAST_WEIGHT, _SHARE_OF_BEST * max(weights.values(), default=0))
    kept: dict[_Span, float] = {}
    for (start, end), weight in sorted(weights.items(), key=lambda item: -item[1]):
        is_new = all((end <= a or b <= start) and text[start:end] not in text[a:b] for a, b in kept)
        if weight >= least and is_new and len(kept) < _RUNS_SHOWN:
            kept[start, end] = weight
    return kept


def _occurrences(text: str, word: str) -> Iterator[int]:
    at = -1
    for _ in range(_TRIES):
        if (at := text.find(word, at + 1)) < 0:
            return
        end = at + len(word)
        if not (text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()):
            yield at


def _run_around(text: str, at: int, call: _Call) -> _Span:
    """From the word that starts here, both ways, while the call has the same words side by side."""
    near = list(_WORD.finditer(text, max(at - LONGEST_EXCERPT // 2, 0), at + LONGEST_EXCERPT))
    first = last = next(index for index, word in enumerate(near) if word.start() == at)
    while first > 0 and (near[first - 1][0], near[first][0]) in call.pairs:
        first -= 1
    while last + 1 < len(near) and (near[last][0], near[last + 1][0]) in call.pairs:
        last += 1
    start = near[first].start()
    return start, min(near[last].end(), start + LONGEST_EXCERPT)


def _nearest_sentence(text: str, call: _Call) -> _Span | None:
    def triples(words: str) -> set[str]:
        return {words[at : at + 3] for at in range(len(words) - 2)}

    said = triples(call.text)
    best = max(
        _SENTENCE.finditer(text, 0, _CHARACTERS_READ),
        key=lambda sentence: (len(triples(_folded(sentence[0])) & said), len(sentence[0])),
        default=None,
    )
    return best and (best.start(), min(best.end(), best.start() + LONGEST_EXCERPT))
