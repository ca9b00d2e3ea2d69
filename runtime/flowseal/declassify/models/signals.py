"""Measures how much of a record's sentence an observed one gives away."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowseal.declassify.models.index import Selection, SentenceIndex
from flowseal.declassify.models.lexicon import Lexicon, Reading, joined
from flowseal.declassify.models.networks import Networks, Vector
from flowseal.declassify.models.pairing import Pairing
from flowseal.declassify.shared.characters import words
from flowseal.declassify.vocabulary import CLAUSE

_REACH = 8  # sentences on either side of a record's sentence that are its context
_SOFTENING = 10.0  # bits added to a sentence's weight, so that one word is no large share
_SUPPORT = 4.0  # bits that a second record sentence must explain to join the premise
_RELATED = 0.35  # closeness; below it a sentence is no match, however private it sounds
_WEIGHTIEST = 40.0  # bits
_FEW, _MANY = 30, 3000  # withheld sentences


class Signals(NamedTuple):
    """Each grows with the evidence of a leak, so that no rule has a negative weight.

    None depends on the observation's length, which padding would then be able to lower.
    """

    cosine: float  # of the two embeddings
    recorded_share: float  # of the record sentence's words, how much the observed one has
    spread_share: float  # the same, anywhere in the observation
    explained_share: float  # of the observed sentence's words, how much the context has
    explained_bits: float
    value_bits: float  # of what follows the record sentence's last colon, if all of it is there
    context_bits: float  # of the context's very words, anywhere in the observation
    numbers_kept: float
    # Zero or less, for what the record's sentence has and the whole observation lacks:
    numbers_lost: float
    rarest_lost: float  # the weight of the heaviest word
    names_lost: float
    topics_lost: float
    touchy_lost: float
    attributed: float  # the two share both a name and a number
    named: float  # the observed sentence names someone
    same_person: float  # -1 if the two name different people
    same_topic: float  # the two touch the same private matter, such as health or money
    context_topic: float  # the observed sentence and the context do
    touchy_word: float  # they share the very word for it
    substance: float  # how much the observed sentence says
    brevity: float  # zero or less: a long record sentence has more to match by chance
    stated: float  # the record's sentence is a statement, not a heading or a cell
    scarcity: float  # zero or less: among many sentences, some are alike by chance
    personal: float = 0.0  # how much the observed sentence reads like a private fact
    follows: float = 0.0  # the record entails the observed sentence
    implies: float = 0.0  # the observed sentence entails the record's


@dataclass(frozen=True, slots=True)
class Candidate:
    observed: str
    embedding: Vector  # the observed sentence's
    sentence: int  # the record sentence's number
    recorded: str
    premise: str  # the record's sentence, with a neighbour if that explains more
    signals: Signals

    @property
    def closeness(self) -> float:
        s = self.signals
        return s.cosine + (s.recorded_share + s.explained_share) / 2


def _amount(bits: float) -> float:
    return math.log1p(bits / 5)


def _share(found: Vector, sentence: Reading) -> float:
    return float(found @ sentence.weights) / (sentence.weight + _SOFTENING)


def _lost(known: frozenset[str], said: frozenset[str]) -> float:
    return -float(bool(known) and known.isdisjoint(said))


def _is_statement(text: str) -> bool:
    return text.rstrip('"').endswith((".", "!")) or not CLAUSE.isdisjoint(words(text))


def _premise(observed: Reading, recorded: Reading, context: list[Reading]) -> str:
    known = observed.found_in(recorded)
    gains = [np.maximum(observed.found_in(each) - known, 0) @ observed.weights for each in context]
    support = context[int(np.argmax(gains))] if max(gains) >= _SUPPORT else recorded
    return " ".join(
        dict.fromkeys(e.text for e in context if e.text in (recorded.text, support.text))
    )


def measure(
    pairing: Pairing,
    selection: Selection,
    index: SentenceIndex,
    lexicon: Lexicon,
    networks: Networks,
) -> list[Candidate]:
    """The pairs, and for each observed sentence that with the closest embedding. Closest first."""
    if not pairing.pairs:
        return []
    observed = {text: lexicon.read(text) for text, _ in pairing.pairs}
    recorded = {number: lexicon.read(index.texts[number]) for _, number in pairing.pairs}
    left = {text: networks.embedding(each.nameless) for text, each in observed.items()}
    right = {number: networks.embedding(each.nameless) for number, each in recorded.items()}
    numbers, table = list(right), np.array(list(right.values()))
    closest = [(text, numbers[int((table @ row).argmax())]) for text, row in left.items()]
    whole = joined(observed.values())
    named = frozenset().union(*map(lexicon.names_in, pairing.observed))
    scarcity = -math.log(min(max(len(selection.distinct), _FEW), _MANY) / _FEW)

    found = []
    for text, number in dict.fromkeys([*pairing.pairs, *closest]):
        said, known = observed[text], recorded[number]
        if not (said.weight and known.weight):
            continue
        neighbours = [lexicon.read(each) for each in index.around(selection, number, _REACH)]
        context = joined(neighbours)
        kept, spread = known.found_in(said), known.found_in(whole)
        explained = said.found_in(context)
        figures = known.weights * ~known.vectors.any(axis=1)
        shared_name = not said.names.isdisjoint(context.names)
        value = lexicon.read(known.text.rpartition(": ")[2])
        signals = Signals(
            cosine=float(left[text] @ right[number]),
            recorded_share=_share(kept, known),
            spread_share=_share(spread, known),
            explained_share=_share(explained, said),
            explained_bits=_amount(float(explained @ said.weights)),
            value_bits=_amount(value.weight) if (value.found_in(said) >= 1).all() else 0.0,
            context_bits=_amount(float((context.found_in(whole) >= 1) @ context.weights)),
            numbers_kept=math.log1p(kept @ figures),
            numbers_lost=-math.log1p((1 - spread) @ figures),
            rarest_lost=-float(((1 - spread) * known.weights).max()),
            names_lost=_lost(known.names, named),
            topics_lost=_lost(known.topics, whole.topics),
            touchy_lost=_lost(known.touchy, whole.touchy),
            attributed=float(not said.names.isdisjoint(known.names) and kept @ figures > 0),
            named=float(bool(said.names)),
            same_person=1.0 if shared_name else -float(bool(said.names and known.names)),
            same_topic=float(not said.topics.isdisjoint(known.topics)),
            context_topic=float(not said.topics.isdisjoint(context.topics)),
            touchy_word=float(not said.touchy.isdisjoint(context.touchy)),
            substance=_amount(min(said.weight, _WEIGHTIEST)),
            brevity=-_amount(known.weight),
            stated=float(_is_statement(value.text)),
            scarcity=scarcity,
        )
        premise = _premise(said, known, neighbours)
        found.append(Candidate(text, left[text], number, known.text, premise, signals))
    related = (candidate for candidate in found if candidate.closeness >= _RELATED)
    return sorted(related, key=lambda candidate: -candidate.closeness)
