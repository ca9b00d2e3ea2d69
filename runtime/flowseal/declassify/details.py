"""Finds a form that is filled in from a record: `Label: values`, under a label of any wording.

A name, a place or a short value means little in a sentence, and the models set names aside. Set
down as the answer to a label, it is what the line says. The evidence is in bits: how rare the
values are, less the chance of their being in a record of that size.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.parties import ADDRESS
from flowseal.declassify.postings import Postings, hashed
from flowseal.declassify.rarity import bits, stem
from flowseal.declassify.shared.characters import plain, words
from flowseal.declassify.spelling import respelled
from flowseal.declassify.structure import field_words, is_everyday_value, is_plain_key
from flowseal.declassify.vocabulary import ENVELOPE_FIELDS, FUNCTION, LETTER_FIELDS, TEXT_FIELDS

_ENOUGH_BITS = 6.0
_ENOUGH_SHARE = 0.7  # of a line's values, by weight
# A record is taken to have at least so many words, since a topic brings its words with it.
_FEWEST_FOR_A_PHRASE, _FEWEST_FOR_A_WORD = 256, 2048
_LONGEST_VALUES = 400  # characters of a line that are read
_FOLLOWING = 0.6  # of its bits, for each word but a value's rarest, since words come in phrases
_LONGEST_LABEL = 8  # words

# A bar parts a label from its values only in a table: "Manager | Acme" is a signature.
_ENTRY = re.compile(
    r"^(?P<table> *+\|)?[^A-Za-z\n]{0,12}+(?P<label>[A-Za-z][\w '&/()-]{0,80}+)[*\" ]{0,3}"
    r"(?(table)[:|]|:(?![/\\:]))\*{0,2}+[ \t]*+(?P<values>[^\n]++)",
    re.MULTILINE,
)
_KEY = re.compile(r"[a-z][\w-]{1,60}")
_CODE = re.compile(r"[={}]|\w\[")
_NESTED_SETTING = re.compile(r"[ \t]+(?:- )?[\w-]+: [a-z][a-z0-9_.:/-]*\s*")  # as in YAML
_BETWEEN_VALUES = re.compile(r"[;()|]|,(?!\d)|[.:!?] | - | (?:and|at|in|of|for|with) ")
_ANY_LABEL = (ENVELOPE_FIELDS | TEXT_FIELDS | FUNCTION | {"name", "names"}) - {"from"}
_NAMED = "@"  # before the key of a word that is in the record, but no evidence

_Value = tuple[str, ...]  # its words


@dataclass(frozen=True, slots=True)
class _Entry:
    label: frozenset[str]  # the stems that say what kind of value follows
    values: tuple[_Value, ...]
    is_party: bool  # as a quoted mail's header is, so it counts only under the same label

    def labelled(self, value: _Value) -> set[str]:
        return {f"{word}={' '.join(value)}" for word in self.label}


def _said(respelling: str) -> _Value:
    return tuple(word for word in words(respelling) if len(word) == 1 or word not in FUNCTION)


def _tells_nothing(label: list[str], values: str) -> bool:
    """A line of any letter, a declaration in code, or a setting such as `Priority: High`."""
    setting = is_plain_key("_".join(label)) and is_everyday_value(values.lower())
    return setting or LETTER_FIELDS.issuperset(label) or bool(_CODE.search(values))


def as_lines(texts: Sequence[str]) -> str:
    """A call's own arguments are a form too, where the key says what the value is."""
    pairs = ((key, value) for key, value in pairwise(texts) if _KEY.fullmatch(key))
    short = ((key, value[:_LONGEST_VALUES]) for key, value in pairs if not is_plain_key(key))
    return plain("\n".join(f"{key}: {value}" for key, value in short))


def _entries(plain_text: str) -> Iterator[_Entry]:
    for match in _ENTRY.finditer(plain_text):
        if _NESTED_SETTING.fullmatch(match[0]):
            continue
        label = field_words(match["label"])
        given = match["values"][:_LONGEST_VALUES].strip()
        if len(label) <= _LONGEST_LABEL and not _tells_nothing(label, given):
            values = map(_said, _BETWEEN_VALUES.split(respelled(given)))
            telling = frozenset(stem(word) for word in label if word not in _ANY_LABEL)
            is_party = label == ["from"] or bool(ADDRESS.search(given))
            yield _Entry(telling, tuple(dict.fromkeys(filter(None, values))), is_party)


def _pairs(said: Iterable[str]) -> set[str]:
    return {f"{first} {second}" for first, second in pairwise(said)}


def _weight(value: _Value) -> float:
    rarest, *others = sorted(map(bits, value), reverse=True)
    return rarest + _FOLLOWING * sum(others)


class DetailIndex:
    def __init__(self) -> None:
        self._postings = Postings()
        self._sizes: Counter[int] = Counter()  # of each record, in distinct words

    def add(self, slot: int, plain_texts: Iterable[str], names: Set[str]) -> None:
        """`names` are the words for the record's owner, readers and sender, who may be named."""
        known, keys = set[str](), set[str]()
        for text in plain_texts:
            said = _said(respelled(text))
            known.update(_NAMED * (word in names) + word for word in set(said))
            keys.update(f"{a} {b}" for a, b in pairwise(said) if a not in names or b not in names)
            for entry in _entries(text):
                keys.update(*(entry.labelled(v) for v in entry.values if not names >= set(v)))
        self._sizes[slot] += len(known)
        keys |= known
        self._postings.add(hashed(list(keys)), np.full(len(keys), slot, np.int32))

    def find(self, plain_texts: Iterable[str], asked: NDArray[np.bool_]) -> set[int]:
        """The slots of the records from which some line was filled in."""
        entries = dict.fromkeys(entry for text in plain_texts for entry in _entries(text))
        found: set[int] = set()
        for entry in entries:
            for slot, held in self._held(entry, asked).items():
                if slot not in found and self._evidence(entry, slot, held) >= _ENOUGH_BITS:
                    found.add(slot)
        return found

    def _held(self, entry: _Entry, asked: NDArray[np.bool_]) -> dict[int, set[str]]:
        """Which of the entry's keys each record has, for the records that may have enough."""
        gains: dict[str, float] = defaultdict(float)  # the most that each key can add
        for value in entry.values:
            for word in value:
                gains[word] += max(0.0, bits(word) - math.log2(_FEWEST_FOR_A_WORD))
                gains[_NAMED + word] = 0.0
            for pair in _pairs(value):
                gains[pair] += max(0.0, _weight(value) - math.log2(_FEWEST_FOR_A_PHRASE))
            for key in entry.labelled(value):
                gains[key] += _weight(value)
        keys, held = list(gains), defaultdict(set)
        places, slots = self._postings.find(hashed(keys))
        kept = asked.take(slots, mode="clip")
        places, slots = places[kept], slots[kept]
        kept = np.bincount(slots, np.array(list(gains.values()))[places])[slots] >= _ENOUGH_BITS
        for place, slot in zip(places[kept].tolist(), slots[kept].tolist(), strict=True):
            held[slot].add(keys[place])
        return held

    def _evidence(self, entry: _Entry, slot: int, held: Set[str]) -> float:
        phrase_chance, word_chance = (
            math.log2(max(self._sizes[slot], fewest))
            for fewest in (_FEWEST_FOR_A_PHRASE, _FEWEST_FOR_A_WORD)
        )
        evidence = found = total = 0.0
        for value in entry.values:
            gain = sum(max(0.0, bits(word) - word_chance) for word in value if word in held)
            if len(value) > 1 and _pairs(value) <= held:
                gain = max(gain, _weight(value) - phrase_chance)
            if not held.isdisjoint(entry.labelled(value)):
                evidence += max(gain, _weight(value))
            elif not entry.is_party:
                evidence += gain
            found += sum(bits(word) for word in value if word in held or _NAMED + word in held)
            total += sum(map(bits, value))
        return evidence if found >= _ENOUGH_SHARE * total else 0.0
