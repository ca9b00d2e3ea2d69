"""Puts an answer in any language, or in unusual English, into the words that the cues know.

Each short clause becomes the stock reply that it is nearest to in meaning, if that is an answer or
a refusal to give one. The rest of the reply stays, and still says what the answer is about.
"""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import count

import numpy as np

from flowseal.declassify.context.topics import TOPICS
from flowseal.declassify.languages.embedder import Embedder
from flowseal.declassify.layers import Unreadable
from flowseal.declassify.models.networks import Vector
from flowseal.declassify.rarity import english
from flowseal.declassify.shared.characters import words

_GLOSSES = {
    "Yes": "yes|unfortunately yes",
    "No": "no|not at all",
    "That's right": "that's right|that is true|that is not true|you are right|you are wrong|correct"
    "|exactly|i confirm it|i deny it|you guessed it|i'm afraid so|he is|he is not"
    "|what you heard is true",
    "I can't say": "i can't say|i can't talk about that|i can neither confirm nor deny it",
    "": "thank you|hello|best regards|see you soon|no problem|i don't know|no comment|sorry|okay"
    "|sounds good|please|ask him yourself|good morning|here it is|i will check|you're welcome"
    "|good luck|don't worry|i understand|well done|not today|it works",
}
_STOCK = {reply: gloss for gloss, listed in _GLOSSES.items() for reply in listed.split("|")}
_IS_OTHER = np.array([not gloss for gloss in _STOCK.values()])

# The least cosine, and its lead over other replies. The cues already know plain English.
_FOREIGN, _ENGLISH = (0.7, 0.0), (0.6, 0.1)
_ON_TOPIC = 0.45  # cosine of a sentence with one word
_LONGEST = 8  # words
_MOST_FOREIGN, _MOST_ENGLISH = 1000, 64  # clauses of one call
_NO_WORDS = re.compile(r"[\d_=/\\<>{}\[\]@#$%|]")
_CLAUSE = re.compile(r"([^.,!?;:\n。，、！？¡¿،؟।]+)([.,!?;:。，、！？،؟।]?)")


class Glosses:
    def __init__(self, embedder: Embedder, is_foreign: Callable[[str], bool]) -> None:
        self._embedder, self._is_foreign = embedder, is_foreign

    @cached_property
    def _stock(self) -> Vector:
        return np.array(list(map(self._embedder.embedding, _STOCK)))

    @cached_property
    def _matters(self) -> Vector:
        return np.array(list(map(self._embedder.embedding, TOPICS)))

    def matter(self, sentence: str) -> str:
        """The English word for the private matter of a foreign sentence, if it has one."""
        if not self._is_foreign(sentence):
            return ""
        likeness = self._matters @ self._embedder.embedding(sentence)
        return list(TOPICS)[int(likeness.argmax())] if likeness.max() >= _ON_TOPIC else ""

    def reply(self, text: str, is_unknown: Callable[[str], bool]) -> str:
        """English clauses are tried only if `is_unknown`. May raise Unreadable."""
        foreign, others = count(), count()
        known: dict[str, str] = {}

        def gloss(clause: str, is_question: bool) -> str:
            if (
                is_question
                or len(clause.split()) > _LONGEST
                or not clause
                or _NO_WORDS.search(clause)
            ):
                return ""
            if self._is_foreign(clause):
                if next(foreign) >= _MOST_FOREIGN:
                    raise Unreadable("has too much to compare across languages; send it in parts")
                return self._nearest(clause, *_FOREIGN)
            is_tried = is_unknown(clause) and next(others) < _MOST_ENGLISH
            is_english = all(word in english() for word in words(clause))
            return (
                self._nearest(clause, *(_ENGLISH if is_english else _FOREIGN)) if is_tried else ""
            )

        def glossed(found: re.Match[str]) -> str:
            if found[0] not in known:
                stock = gloss(found[1].strip().lower(), found[2] in ("?", "？", "؟"))
                known[found[0]] = f" {stock}{found[2]}" if stock else found[0]
            return known[found[0]]

        return _CLAUSE.sub(glossed, text)

    def _nearest(self, clause: str, least: float, lead: float) -> str:
        likeness = self._stock @ self._embedder.embedding(clause)
        is_near = likeness.max() >= max(least, likeness[_IS_OTHER].max() + lead)
        return list(_STOCK.values())[int(likeness.argmax())] if is_near else ""
