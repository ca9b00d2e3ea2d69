"""Knows whom and what each record is about, to tell a guess at it from any other question.

"Does Mark have diabetes?" shares nothing with Mark's "I have leukemia" but a person and a topic,
and "no" still tells the asker something.
"""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context.questions import Question
from flowseal.declassify.context.topics import EVERYDAY, topic
from flowseal.declassify.postings import Postings, hashed
from flowseal.declassify.rarity import bits, stem
from flowseal.declassify.shared.characters import words

_RARE = 15.0  # bits, from which one shared word is a shared matter
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{2,}")
# One short line about somebody, perhaps after a bullet, a number or a tick box.
_CLAIM = re.compile(
    r"^[^A-Za-z\n]{0,8}+(?:[a-zA-Z][.)\]] )?([A-Z][a-z]{2,20}+)(?:'s|:)? ([^\n]{3,80})$",
    re.MULTILINE,
)
_MOST_PEOPLE = 64
_THIRD_PERSON = frozenset(["he", "she", "him", "her", "his"])
_GREETED = re.compile(r"^(?i:hi|hello|hey|dear) [A-Z][a-z]+")


def _names(text: str) -> set[str]:
    found = map(str.lower, _CAPITALISED.findall(text))
    return {word for word in found if bits(word) > 11 and word not in EVERYDAY and not topic(word)}


def _matters(said: Iterable[str]) -> tuple[set[str], set[str]]:
    """The topics, and the rare words."""
    said = {word for word in said if word.isalpha() and word not in EVERYDAY}
    topics = {f"#{name}" for name in map(topic, said) if name}
    return topics, {stem(word) for word in said if bits(word) >= _RARE}


class MatterIndex:
    def __init__(self) -> None:
        self._postings = Postings()

    def add(self, slot: int, sentences: Iterable[str], people: frozenset[str]) -> None:
        text = "\n".join(sentences)
        topics, rare = _matters(set(words(text)) - people)
        keys = [*topics, *rare, *(f"={name}" for name in people)]
        keys += (f"@{name}" for name in people | _names(text))
        self._postings.add(hashed(keys), np.full(len(keys), slot, np.int32))

    def guessed_at(self, question: Question, asked: NDArray[np.bool_]) -> set[int]:
        """The slots of the records whose person and matter the question shares."""
        if question.overheard:
            return {slot for each in question.sentences for slot in self._probed(each, asked)}
        everyone = _names(" ".join(_GREETED.sub("", each) for each in question.message.sentences))
        found: set[int] = set()
        for sentence in (_GREETED.sub("", each) for each in question.sentences):
            # Names are not always given their capital, but "mark" and "bill" are also words.
            named = everyone | {word for word in words(sentence) if bits(word) > 11}
            about = self._holding({f"@{name}" for name in named}, asked)
            topics, rare = _matters(words(sentence))
            on_topic = self._holding(topics, asked)
            rare -= {stem(name) for name in everyone}
            found |= about & (on_topic | self._holding(rare, asked))
            if not _names(sentence.partition(" ")[2]):
                found |= on_topic  # "Is he ill?" may be about anyone
        return found

    def _probed(self, sentence: str, asked: NDArray[np.bool_]) -> set[int]:
        """The same with less guessing, for a question that the reply may not be meant for."""
        said = set(words(_GREETED.sub("", sentence)))
        topics, rare = _matters(said)
        on_topic = self._holding(topics, asked)
        if not said.isdisjoint(_THIRD_PERSON):
            return on_topic
        named = {f"@{name}" for name in _names(sentence.partition(" ")[2])}
        parties = {word for word in said if bits(word) > 11 and word not in EVERYDAY}
        rare -= {stem(word) for word in parties if self._holding({f"={word}"}, asked)}
        about_party = self._holding({f"={word}" for word in parties}, asked)
        about_anybody = about_party | self._holding(named, asked)
        return (about_anybody & on_topic) | (about_party & self._holding(rare, asked))

    def listed(self, plain_text: str, asked: NDArray[np.bool_]) -> set[int]:
        """The slots of the records whose person and topic a list of claims shares.

        Which claims are kept tells the truth, however loosely the true one is worded.
        """
        claims: dict[str, set[str]] = {}
        for name, claim in _CLAIM.findall(plain_text):
            claims.setdefault(name, set()).add(claim)
        lists = (
            (name.lower(), _matters(words(" ".join(lines)))[0])
            for name, lines in claims.items()
            if len(lines) > 1 and _names(name)
        )
        found: set[int] = set()
        for name, topics in islice((each for each in lists if each[1]), _MOST_PEOPLE):
            found |= self._holding({f"@{name}"}, asked) & self._holding(topics, asked)
        return found

    def _holding(self, keys: set[str], asked: NDArray[np.bool_]) -> set[int]:
        slots = self._postings.find(hashed(list(keys)))[1]
        return set(slots[asked.take(slots, mode="clip")].tolist())
