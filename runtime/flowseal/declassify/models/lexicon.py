"""What can be told about a sentence from its words alone, without running a network."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context.topics import topic
from flowseal.declassify.models.networks import Pieces, Vector, unit
from flowseal.declassify.rarity import bits, stem
from flowseal.declassify.shared.characters import words
from flowseal.declassify.spelling import respelled
from flowseal.model_files import pins

WIDTH = 384

_FLOOR = 6.0  # bits that every word loses, which leaves little of an everyday one
_LONGEST = 1024  # characters
_UNRELATED, _SYNONYM = 0.25, 0.7  # cosines of word vectors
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
    text: str
    nameless: str  # for the embedder, to which one shared name makes any two sentences alike
    names: frozenset[str]
    topics: frozenset[str]  # the private matters that it touches
    touchy: frozenset[str]  # the stems of the words for them
    # For each distinct word that carries weight:
    stems: NDArray[np.int64]
    weights: Vector
    vectors: Vector  # zero for a number, which only its equal resembles

    @property
    def weight(self) -> float:
        return float(self.weights.sum())

    def found_in(self, other: "Reading") -> Vector:
        """For each word, from 0 to 1, how nearly the other sentence has it."""
        near = (self.vectors @ other.vectors.T - _UNRELATED) / (_SYNONYM - _UNRELATED)
        near[self.stems[:, None] == other.stems] = 1.0
        return np.asarray(np.minimum(near.max(axis=1, initial=0.0), 1.0), np.float32)


class Lexicon:
    def __init__(self, folder: Path) -> None:
        self._table = np.load(pins.word_vectors(folder))
        self._pieces = Pieces(pins.EMBEDDER_TOKENS.path(folder))
        self._vector = lru_cache(1 << 14)(self._word_vector)
        self._is_name = lru_cache(1 << 14)(self._looks_like_name)
        self.read = lru_cache(1 << 11)(self._read)
        groups = [sum(map(self._vector, group.split())) for group in _NAMES]
        self._names = unit(np.array(groups, np.float32))

    def sketch(self, sentence: str) -> Vector:
        """A rough vector for the sentence, some hundred times cheaper than its embedding."""
        said = self._weighed(self._without_names(sentence, lambda _: ""))
        if not said:
            return np.zeros(WIDTH, np.float32)
        weights = np.fromiter(said.values(), np.float32, len(said))
        return unit(weights @ np.array([self._vector(word) for word in said]))

    def names_in(self, sentence: str) -> frozenset[str]:
        return frozenset(filter(self._is_name, _CAPITALISED.findall(sentence[:_LONGEST])))

    def impersonal(self, sentence: str) -> str:
        """With one name for everybody, so that "I am ill" entails "Mark is ill"."""
        text = self._without_names(sentence, lambda found: _ANYONE + (found[1] or ""))
        for pronoun, replacement in _PRONOUNS:
            text = pronoun.sub(replacement, text)
        return text

    def _read(self, sentence: str) -> Reading:
        nameless = " ".join(self._without_names(sentence, lambda _: "").split())
        said = self._weighed(respelled(nameless))
        vectors = [self._vector(word) * (not word.isdigit()) for word in said]
        topics = {stem(word): name for word in said if (name := topic(word))}
        return Reading(
            sentence,
            nameless,
            self.names_in(sentence),
            frozenset(topics.values()),
            frozenset(topics),
            np.array([hash(stem(word)) for word in said], np.int64),
            np.array(list(said.values()), np.float32),
            np.array(vectors, np.float32).reshape(-1, WIDTH),
        )

    def _without_names(self, sentence: str, instead: Callable[[re.Match[str]], str]) -> str:
        text = sentence[:_LONGEST].replace("*", "").lstrip("-#> ")
        marked = _CAPITALISED.sub(lambda word: _MARK if self._is_name(word[0]) else word[0], text)
        return _PERSON.sub(instead, marked) if _MARK in marked else text

    @staticmethod
    def _weighed(text: str) -> dict[str, float]:
        return {word: weight - _FLOOR for word in words(text) if (weight := bits(word)) > _FLOOR}

    def _word_vector(self, word: str) -> Vector:
        return unit(self._table[self._pieces(word)].sum(axis=0, dtype=np.float32))

    def _looks_like_name(self, word: str) -> bool:
        likeness = (self._names @ self._vector(word.lower())).max()
        return bool(likeness >= _NAME_LIKE and bits(word.lower()) > _FLOOR)


def joined(readings: Collection[Reading]) -> Reading:
    """The words and names of several sentences, as if of one."""
    stems, first = np.unique(np.concatenate([each.stems for each in readings]), return_index=True)
    return Reading(
        "",
        "",
        frozenset(name for each in readings for name in each.names),
        frozenset(name for each in readings for name in each.topics),
        frozenset(word for each in readings for word in each.touchy),
        stems,
        np.concatenate([each.weights for each in readings])[first],
        np.concatenate([each.vectors for each in readings])[first],
    )
