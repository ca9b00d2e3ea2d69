"""Chooses which observed sentences to set against which record sentences, within a budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowseal.declassify.evidence import Evidence
from flowseal.declassify.layers import Unreadable
from flowseal.declassify.models.index import Selection, SentenceIndex
from flowseal.declassify.models.lexicon import Lexicon
from flowseal.declassify.sentences import is_stock

MOST_PAIRS = 256
MOST_COMPARISONS = 200_000_000  # observed sentences times record sentences

_FEWEST_PAIRS = 24
_PER_SENTENCE = 3
_FROM_OVERLAP = 6
_UNRELATED = 0.08  # cosines of sketches
_RELATED = 0.3
_BATCH = 1024


@dataclass(frozen=True, slots=True)
class Pairing:
    pairs: list[tuple[str, int]]  # an observed sentence, and the number of a record's
    observed: list[str]  # those that say something
    complete: bool  # whether every observed sentence that resembles a record's has a pair


def pair_up(
    evidence: Evidence, selection: Selection, index: SentenceIndex, lexicon: Lexicon
) -> Pairing:
    """The closest pairs overall, and one for every sentence that has a related one."""
    observed = [sentence for sentence in evidence.sentences if not is_stock(sentence)]
    if len(observed) * len(selection.distinct) > MOST_COMPARISONS:
        raise Unreadable("is too long to compare with all that is withheld: send it in parts")
    ranked = sorted(_closest(observed, selection, index, lexicon), reverse=True)
    chosen = dict.fromkeys(
        (pair.observed_sentence, number)
        for pair in evidence.shortlist[:_FROM_OVERLAP]
        if (number := index.number(pair.record_sentence)) is not None
    )
    for place, (cosine, rank, sentence, number) in enumerate(ranked):
        if place < _FEWEST_PAIRS or (rank == 0 and cosine >= _RELATED):
            chosen[sentence, number] = None
    return Pairing(list(chosen)[:MOST_PAIRS], observed, len(chosen) <= MOST_PAIRS)


def _closest(
    observed: Sequence[str], selection: Selection, index: SentenceIndex, lexicon: Lexicon
) -> list[tuple[float, int, str, int]]:
    found: list[tuple[float, int, str, int]] = []
    for start in range(0, len(observed) if len(selection.distinct) else 0, _BATCH):
        batch = observed[start : start + _BATCH]
        sketches = np.array([lexicon.sketch(sentence) for sentence in batch])
        numbers, cosines = index.closest(selection, sketches, _PER_SENTENCE)
        for row, rank in np.argwhere(cosines >= _UNRELATED).tolist():
            found.append((float(cosines[row, rank]), rank, batch[row], int(numbers[row, rank])))
    return found
