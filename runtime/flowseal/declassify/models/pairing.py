"""Chooses which observed sentences to set against which facts.

Each pair passes a fixed bar or does not. None competes with another for a place, so no decoy, in
the records or in the observation, can displace one.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from flowseal.declassify.models.facts import Facts
from flowseal.declassify.models.index import Numbers, Selection
from flowseal.declassify.models.lexicon import Lexicon
from flowseal.declassify.sentences import is_stock

MOST_PERSONAL = 0.6

_BAR = -0.07  # for the cosine of the sketches, with the leanings of both sides added
_PERSONAL, _NAMED = 0.3, 0.12  # what those signals are worth, in such cosines
_UNRELATED = 0.12  # a cosine under which no leaning helps
_BATCH = 1024
_LONG, _SHORTEST_CLAUSE = 16, 4  # words
_BETWEEN_CLAUSES = re.compile(r"[,:] | - |[()]| (?:and|but|while|so|because|since) ")


def claims(sentences: Iterable[str]) -> list[str]:
    """Those that say something, and the clauses of long ones, in which a fact would be diluted."""
    found: list[str] = []
    for sentence in sentences:
        found.append(sentence)
        if sentence.count(" ") >= _LONG:
            clauses = map(str.strip, _BETWEEN_CLAUSES.split(sentence))
            found += (clause for clause in clauses if clause.count(" ") + 1 >= _SHORTEST_CLAUSE)
    return [claim for claim in dict.fromkeys(found) if not is_stock(claim)]


def pairs(
    observed: Sequence[str],
    selection: Selection,
    facts: Facts,
    lexicon: Lexicon,
    personal: Callable[[str], float],
) -> Iterator[tuple[str, Numbers]]:
    """An observed sentence, with some facts' numbers. `personal` is slow, so asked at need."""
    for start in range(0, len(observed) if len(selection.distinct) else 0, _BATCH):
        batch = observed[start : start + _BATCH]
        sketches = np.array([lexicon.sketch(sentence) for sentence in batch])
        bars = _BAR - _NAMED * np.array(list(map(lexicon.names_someone, batch)))
        bars -= _PERSONAL * MOST_PERSONAL  # until it is asked
        asked = np.zeros(len(batch), np.bool_)
        for numbers, cosines in facts.index.similarities(selection, sketches):
            reached = cosines + facts.leanings[numbers]
            for row in np.flatnonzero(reached.max(axis=1) >= bars).tolist():
                related = cosines[row] >= _UNRELATED
                if not asked[row] and related.any():
                    asked[row] = True
                    bars[row] += _PERSONAL * (MOST_PERSONAL - personal(batch[row]))
                if len(paired := numbers[related & (reached[row] >= bars[row])]):
                    yield batch[row], paired
