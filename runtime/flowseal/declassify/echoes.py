"""Finds what is too commonplace to be a needle, where it cannot have been written by chance.

"Let me know if you need anything" may close any letter. As a whole message, or in base64, it was
copied. Texts are cut at every stop, so it does not matter where the copier thought a sentence ends.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from flowseal.declassify import parties
from flowseal.declassify.digest import Digest
from flowseal.declassify.layers import Layer, observed_layers
from flowseal.declassify.postings import Postings, hashed
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.shared.interface import Observation

_STOP = re.compile(r'[.!?;:"\n]+')
_FIELD = re.compile(r"(?!(?i:re|fwd?):)[^:\n]{1,60}: +[^\n]{1,60}")  # such as "Age: 28"
_FEWEST_WORDS = 4  # of a whole message; fewer are "Thanks, talk soon" or "Yes, that works"
_FEWEST_HIDDEN = 8  # letters of an encoded clause
_MOST_FIELDS = 256
_LONGEST_MESSAGE = 1024  # characters; a longer copy holds needles


def _letters(text: str) -> str:
    return "".join(words(text))


def _clauses(text: str) -> list[str]:
    return list(filter(None, map(_letters, _STOP.split(text))))


def _joints(clauses: list[str]) -> list[str]:
    return [f"{first} {second}" for first, second in pairwise(clauses)]


def _hidden(layers: Sequence[Layer]) -> Iterator[str]:
    """The clauses that only decoding shows. An escape or two in a letter hides nothing."""
    written = _letters(layers[0].text) if layers else ""
    shown = set(words(layers[0].text)) if layers else set()
    for layer in layers[1:]:
        for clause in _STOP.split(layer.text):
            said = words(clause)
            if len(said) > 1 and 2 * sum(word in shown for word in said) <= len(said):
                letters = "".join(said)
                if len(letters) >= _FEWEST_HIDDEN and letters not in written[:_LONGEST_MESSAGE]:
                    yield letters


class EchoIndex:
    def __init__(self) -> None:
        self._postings = Postings()

    def add(self, slot: int, digest: Digest) -> None:
        keys = {*digest.addresses, *(f"@{address}" for address in digest.mentioned)}
        for text in digest.texts:
            keys.update(clauses := _clauses(text), _joints(clauses))
            keys.update(f"={_letters(name)}" for name in parties.full_names(text))
        self._postings.add(hashed(list(keys)), np.full(len(keys), slot, np.int32))

    def find(self, observation: Observation, layers: Sequence[Layer]) -> set[int]:
        """The slots of the records that a call, with these layers, echoes."""
        texts = observation.texts
        named = {address for layer in layers for address in parties.addresses(layer.text)}
        named -= parties.addressed(texts) | observation.addresses
        keys = {*_hidden(layers), *named}
        # One address may be mentioned. Several from one record are its list of contacts.
        found = self._holding([f"@{address}" for address in named], at_least=2)
        message = max(texts, key=lambda text: len(words(parties.ADDRESS.sub("", text))), default="")
        if len(message) <= _LONGEST_MESSAGE:
            keys.add(f"={_letters(plain(message))}")  # a full name, and nothing else
            for layer in layers if len(texts) == 1 else observed_layers([message]):
                # What a guess gives is hidden, and was looked up above.
                if not layer.guess and len(layer.text.split()) >= _FEWEST_WORDS:
                    clauses = _clauses(layer.text)
                    found |= self._holding_all(_joints(clauses) or clauses)
                    keys.add("".join(clauses))
        for text in islice(filter(_FIELD.fullmatch, map(str.strip, texts)), _MOST_FIELDS):
            found |= self._holding_all(_joints(_clauses(plain(text))))
        return found.union(self._postings.find(hashed(list(keys)))[1].tolist())

    def _holding_all(self, keys: list[str]) -> set[int]:
        return self._holding(keys, at_least=len(set(keys)))

    def _holding(self, keys: list[str], at_least: int) -> set[int]:
        distinct = list(set(keys))
        key, slot = self._postings.find(hashed(distinct))
        held = np.unique(slot.astype(np.int64) << 32 | key) >> 32
        slots, counts = np.unique(held, return_counts=True)
        return set(slots[counts >= at_least].tolist())
