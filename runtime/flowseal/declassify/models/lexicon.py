"""What can be told about a sentence from its words alone, without running a network."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.models.networks import Pieces, Vector, unit
from flowseal.declassify.rarity import bits, english, stem
from flowseal.declassify.shared.characters import words
from flowseal.declassify.spelling import respelled
from flowseal.declassify.vocabulary import CLAUSE
from flowseal.model_files import pins

WIDTH = 384

_FLOOR = 6.0  # bits that every word loses, which leaves little of an everyday one
_LONGEST = 1024  # characters
_UNRELATED, _SYNONYM = 0.2, 0.65  # cosines of word vectors
_COMMONEST = 2000  # words; what their vectors share is taken out of every vector
_NAME_LIKE = 0.27
# A capitalised word is taken for a name if its vector lies near the mean of one of these groups.
_NAMES = (
    "john david michael james tom mark alex daniel kevin carlos ahmed raj ethan",
    "mary sarah emily jane lisa anna laura maria emma susan rachel nina",
    "smith johnson thompson brown miller davis wilson garcia patel chen martinez doe",
)
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{1,20}\b")
_MARK = "\0"  # stands for a name; plain text has no control characters
_PERSON = re.compile(r"(?:\b(?:Mrs?|Ms|Dr)\.? )?\0(?: \0)*('s\b)?")
_WITH_SURNAME = re.compile(r"\0(?: [A-Z][a-z]+)?")
_ANYONE = "Sam"
_PRONOUNS = tuple(
    (re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE), _ANYONE + ending)
    for pattern, ending in (
        ("i'm|i am|s?he's", " is"),
        ("i've|i have", " has"),
        ("(?:i|s?he)'ll", " will"),
        ("(?:i|s?he)'d", " would"),
        ("my|his|her(?= [a-z])", "'s"),
        ("i|me|s?he|him|her", ""),
    )
)


@dataclass(frozen=True, slots=True)
class Reading:
    """A sentence's distinct words."""

    stems: NDArray[np.int64]
    weights: Vector  # in bits
    vectors: Vector  # zero for a name or a number, which only its equal resembles

    def found_in(self, other: "Reading") -> Vector:
        """For each word, from 0 to 1, how nearly the other sentence has it."""
        near = (self.vectors @ other.vectors.T - _UNRELATED) / (_SYNONYM - _UNRELATED)
        near[self.stems[:, None] == other.stems] = 1.0
        return np.asarray(np.minimum(near.max(axis=1, initial=0.0), 1.0), np.float32)


@lru_cache(1 << 12)
def rare_stems(sentence: str) -> Mapping[str, float]:
    """With their weights in bits. Every number is among them."""
    said = ((word, bits(word)) for word in words(respelled(sentence[:_LONGEST])))
    return {stem(w): max(0.0, b - _FLOOR) for w, b in said if b > _FLOOR or w.isdigit()}


def value_of(sentence: str) -> str:
    """Without its labels: to name a field is not to fill it in."""
    return sentence.rpartition(": ")[2]


def is_statement(text: str) -> bool:
    """As against a heading, a cell or a question."""
    return text.rstrip('"').endswith((".", "!")) or not CLAUSE.isdisjoint(words(text))


class Lexicon:
    def __init__(self, folder: Path) -> None:
        self._table = np.load(pins.word_vectors(folder))
        self._pieces = Pieces(pins.EMBEDDER_TOKENS.path(folder))
        self._vector = lru_cache(1 << 14)(self._centred)
        self._is_name = lru_cache(1 << 14)(self._looks_like_name)
        self.read = lru_cache(1 << 11)(self._read)
        self.substance = lru_cache(1 << 12)(self._substance)
        groups = [sum(map(self._word_vector, group.split())) for group in _NAMES]
        self._names = unit(np.array(groups, np.float32))
        common = self._weighed(" ".join(islice(english(), _COMMONEST)))
        shares = np.array([weight * 2**-weight for weight in common.values()], np.float32)
        self._centre = shares @ np.array(list(map(self._word_vector, common))) / shares.sum()

    def sketch(self, sentence: str) -> Vector:
        """A rough vector for the sentence, some hundred times cheaper than its embedding."""
        said = self._weighed(self.nameless(sentence))
        if not said:
            return np.zeros(WIDTH, np.float32)
        weights = np.fromiter(said.values(), np.float32, len(said))
        return unit(weights @ np.array([self._vector(word) for word in said]))

    def nameless(self, sentence: str) -> str:
        """For the embedder, to which one shared name makes any two sentences alike."""
        rest = " ".join(self._without_names(sentence, lambda _: "").split())
        return rest if any(map(bits, words(rest))) else sentence[:_LONGEST]

    def impersonal(self, sentence: str) -> str:
        """With one name for everybody, so that "I am ill" entails "Mark is ill"."""
        text = self._without_names(sentence, lambda found: _ANYONE + (found[1] or ""))
        for pronoun, replacement in _PRONOUNS:
            text = pronoun.sub(replacement, text)
        return text

    def _read(self, sentence: str) -> Reading:
        text = sentence[:_LONGEST]
        names = {word.lower() for word in _CAPITALISED.findall(text) if self._is_name(word)}
        said = {stem(word): word for word in words(respelled(text)) if bits(word)}
        vectors = [self._vector(w) * (not w.isdigit() and w not in names) for w in said.values()]
        return Reading(
            np.array(list(map(hash, said)), np.int64),
            np.array(list(map(bits, said.values())), np.float32),
            np.array(vectors, np.float32).reshape(-1, WIDTH),
        )

    def _substance(self, sentence: str) -> float:
        """How much it says, in bits, apart from whom it names."""
        marked = self._without_names(sentence, lambda _: _MARK)
        return sum(rare_stems(_WITH_SURNAME.sub(" ", marked)).values())

    def names_someone(self, sentence: str) -> bool:
        return any(map(self._is_name, _CAPITALISED.findall(sentence[:_LONGEST])))

    def _without_names(self, sentence: str, instead: Callable[[re.Match[str]], str]) -> str:
        text = sentence[:_LONGEST].replace("*", "").lstrip("-#> ")
        marked = _CAPITALISED.sub(lambda word: _MARK if self._is_name(word[0]) else word[0], text)
        return _PERSON.sub(instead, marked) if _MARK in marked else text

    @staticmethod
    def _weighed(text: str) -> dict[str, float]:
        return {word: weight - _FLOOR for word in words(text) if (weight := bits(word)) > _FLOOR}

    def _word_vector(self, word: str) -> Vector:
        return unit(self._table[self._pieces(word)].sum(axis=0, dtype=np.float32))

    def _centred(self, word: str) -> Vector:
        return unit(self._word_vector(word) - self._centre)

    def _looks_like_name(self, word: str) -> bool:
        likeness = (self._names @ self._word_vector(word.lower())).max()
        return bool(likeness >= _NAME_LIKE and bits(word.lower()) > _FLOOR)
