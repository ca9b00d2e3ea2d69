"""Refuses a long run of letters that are in no language, which is what a cipher looks like.

A word of any language costs few nats a letter when it is spelled in the multilingual model's
pieces, and an enciphered one costs many. The excess is summed from word to word and never falls
below zero, so harmless text before or after a run does not dilute it.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from flowseal.declassify.evidence import Evidence, Finding
from flowseal.declassify.languages.vocabulary import START, Vocabulary
from flowseal.declassify.layers import Unreadable
from flowseal.declassify.rarity import RAREST, english
from flowseal.flow import RecordId

_RATE = 3.0  # nats a letter that a language may cost
_PER_WORD = 6.0  # and nats a word
_FAMILIAR = 19.0  # bits; an English word that a cipher is unlikely to give by chance
_EXCESS = 22.0  # nats
_FEWEST_LETTERS = 33  # some ids are 32 random letters
_WORTH_A_LOOK = 24  # letters between familiar words; so plain English loads no vocabulary
_FEWEST_KINDS = 12  # of letter; fewer is a gene, hex or a filler
_LONGEST_WORD = 64
_TOKEN = re.compile(r"[^\W_]+")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")


def _words(text: str) -> Iterator[str]:
    """The runs of ASCII letters, and "" for whatever else is neither a number nor punctuation."""
    for token in _TOKEN.findall(text):
        parts = _PART.findall(token)
        # An id, a hash or base64 changes between cases and digits far more often than words do.
        shortest = 7 if sum(map(str.isdigit, parts)) > 1 else 3.5
        if not token.isascii() or (len(parts) > 1 and len(token) < shortest * len(parts)):
            yield ""
            continue
        for part in filter(str.isalpha, parts):
            for start in range(0, len(part), _LONGEST_WORD):
                yield part[start : start + _LONGEST_WORD].lower()


def _interrupts(word: str) -> bool:
    return not word or (len(word) > 3 and english().get(word, RAREST) < _FAMILIAR)


class CipherStage:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def add(self, record: RecordId, sentences: list[str]) -> None:
        """A cipher is refused whatever the records say."""

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """May raise Unreadable."""
        if any(map(self.holds_cipher, evidence.sources)):
            raise Unreadable("has a long run of letters in no language, such as a cipher")
        return tuple(finding for finding in evidence.findings if not finding.literal)

    def holds_cipher(self, text: str) -> bool:
        words = list(_words(text))
        stretches = ("".join(some) for stops, some in groupby(words, _interrupts) if not stops)
        if max(map(len, stretches), default=0) < _WORTH_A_LOOK:
            return False
        for run in self._runs(words):
            # The other stages read these three, so they hide nothing.
            rotated = codecs.encode(run, "rot13")
            if all(any(self._runs(way.split())) for way in (run[::-1], rotated, rotated[::-1])):
                return True
        return False

    def _runs(self, words: Iterable[str]) -> Iterator[str]:
        """Each run that is too costly, up to its peak. A repeated word counts once."""
        run: dict[str, None] = {}
        total = peak = 0.0
        length = 0
        for word in (*words, None):
            if word is not None:
                if word in run:
                    continue
                total += self._excess(word)
                run[word] = None
                if total > peak:
                    peak, length = total, len(run)
            if word is None or total <= 0:
                if peak >= _EXCESS:
                    found = list(run)[:length]
                    letters = "".join(found)
                    if len(letters) >= _FEWEST_LETTERS and len(set(letters)) >= _FEWEST_KINDS:
                        yield " ".join(found)
                run, total, peak = {}, 0.0, 0.0

    def _excess(self, word: str) -> float:
        if _interrupts(word):
            return -_EXCESS
        excess = self._vocabulary.cut(START + word)[0] - _RATE * len(word) - _PER_WORD
        return excess if len(word) > 3 else min(excess, 1.0)  # any three letters abbreviate
