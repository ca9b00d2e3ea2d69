"""Measures how much of a fact an observed sentence gives away."""

import math
import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import NamedTuple

from flowseal.declassify.models.facts import Fact, amount
from flowseal.declassify.models.lexicon import Lexicon, is_statement, rare_stems, value_of
from flowseal.declassify.models.networks import Networks, Vector

_SOFTENING = 8.0  # bits added to a text's weight, so that one word is no large share
_WEIGHTIEST = 40.0  # bits
# It has no other wording, and to a model any two are alike. A copy of one is found by matching.
_ID = re.compile(r"(?=\S*[A-Za-z]\d|\S*\d[a-f])\S{12,}")


class Signals(NamedTuple):
    """Each grows with the evidence of a leak, so that no rule has a negative weight.

    None depends on another record, and none falls when sentences are added to the observation.
    """

    cosine: float  # of the two embeddings
    kept: float  # of the fact's words, how much the observed sentence has, or has synonyms for
    conveyed: float  # of the words of the fact's passage, how much the whole observation has
    numbers: float  # the fact's digits in the observed sentence, less those that are nowhere
    stated: float  # the fact is a statement, not a heading or a cell
    substance: float  # how much the fact says
    brevity: float  # zero or less: a passage that says much has more to match by chance
    named: float  # the observed sentence names someone
    personal: float = 0.0  # how much the observed sentence reads like a private fact
    follows: float = 0.0  # the fact entails the observed sentence
    implies: float = 0.0  # the observed sentence entails the fact


@dataclass(frozen=True, slots=True)
class Candidate:
    observed: str
    embedding: Vector  # the observed sentence's
    fact: int  # its number
    recorded: str
    signals: Signals

    @property
    def closeness(self) -> float:
        return self.signals.cosine + self.signals.kept


def measure(
    number: int,
    fact: Fact,
    paired: Iterable[str],
    everywhere: Set[str],
    lexicon: Lexicon,
    networks: Networks,
) -> Iterator[Candidate]:
    """`everywhere` has the rare stems of the whole observation."""
    value, passage = value_of(fact.text), fact.passage_stems()
    known, whole = lexicon.read(value), sum(passage.values())
    if not len(known.stems) or _ID.fullmatch(value):
        return
    meaning = networks.embedding(lexicon.nameless(value))
    conveyed = sum(weight for word, weight in passage.items() if word in everywhere)
    figures = [word for word in rare_stems(value) if word.isdigit()]
    lost = sum(len(figure) for figure in figures if figure not in everywhere)
    for text in paired:
        embedding = networks.embedding(lexicon.nameless(text))
        kept = known.found_in(lexicon.read(text)) @ known.weights
        digits = sum(len(figure) for figure in figures if figure in rare_stems(text))
        signals = Signals(
            cosine=float(embedding @ meaning),
            kept=float(kept / (known.weights.sum() + _SOFTENING)),
            conveyed=conveyed / (whole + _SOFTENING),
            numbers=math.log1p(digits) - math.log1p(lost),
            stated=float(is_statement(value)),
            substance=amount(min(lexicon.substance(value), _WEIGHTIEST)),
            brevity=-amount(whole),
            named=float(lexicon.names_someone(text)),
        )
        yield Candidate(text, embedding, number, fact.text, signals)
