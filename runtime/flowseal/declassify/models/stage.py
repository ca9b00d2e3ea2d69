"""The model stage: finds a record's facts in other words.

Adding a record runs no network, and nothing runs in the background. A check embeds the few
sentences that it pairs up, so its verdict is the same whatever was checked before.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flowseal.declassify.evidence import Evidence, Finding
from flowseal.declassify.models.index import Selection, SentenceIndex
from flowseal.declassify.models.lexicon import Lexicon
from flowseal.declassify.models.networks import Networks
from flowseal.declassify.models.pairing import pair_up
from flowseal.declassify.models.scoring import Weights, scores
from flowseal.declassify.models.signals import Candidate, measure
from flowseal.flow import RecordId

_BATCH = 1024  # sentences sketched at once
_AS_CLOSE = 0.8  # of a matched pair's cosine
_LOOSEST = 0.3
_PROBED_MARGIN = 1.0  # how far short of a match a score may fall, and count for a probed record
_FULL_CLAIM = 10.0  # bits; NLI is noise on a fragment, so a lighter sentence counts for less


class ModelStage:
    def __init__(self, folder: Path) -> None:
        self.networks = Networks(folder)
        self._lexicon = Lexicon(folder)
        self._index = SentenceIndex()
        self._weights = Weights.shipped()

    def add(self, record: RecordId, sentences: list[str]) -> None:
        for start in range(0, len(sentences), _BATCH):
            batch = sentences[start : start + _BATCH]
            new = (sentence for sentence in batch if self._index.number(sentence) is None)
            self._index.add(record, batch, {text: self._lexicon.sketch(text) for text in new})

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """May raise Unreadable, for an observation too long to compare with these records."""
        selection = self._index.select(evidence.records)
        pairing = pair_up(evidence, selection, self._index, self._lexicon)
        candidates = measure(pairing, selection, self._index, self._lexicon, self.networks)
        scored = list(zip(scores(candidates, self._weights, self.infer), candidates, strict=True))
        matched = sorted((pair for pair in scored if pair[0] >= 0), key=lambda pair: pair[0])
        best = dict.fromkeys(self._as_close(selection, [pair[1] for pair in matched]), 0.0)
        for score, candidate in matched:
            best |= dict.fromkeys(self._index.holders(selection, [candidate.sentence]), score)
        if probed := evidence.observation.probed:
            near = [candidate.sentence for score, candidate in scored if score >= -_PROBED_MARGIN]
            best = dict.fromkeys(self._index.holders(selection, near) & probed, 0.0) | best
        # What overlap found also stands if some sentences never reached the models.
        overlapping = {finding.record for finding in evidence.findings if not finding.literal}
        best = dict.fromkeys(overlapping & probed if pairing.complete else overlapping, 0.0) | best
        return tuple(Finding(record, "model", False, score) for record, score in best.items())

    def nearest(self, evidence: Evidence, count: int) -> list[tuple[RecordId, str]]:
        """Up to `count` sentences of the records asked about, the closest first."""
        selection = self._index.select(evidence.records)
        ranked = dict.fromkeys(candidate.sentence for candidate in self.candidates(evidence))
        if len(ranked) < count and evidence.sentences and len(selection.distinct):
            sketches = np.array([self._lexicon.sketch(s) for s in evidence.sentences[:_BATCH]])
            blocks = self._index.similarities(selection, sketches)
            cosines = np.concatenate([block.max(axis=0) for _, block in blocks])
            ranked |= dict.fromkeys(selection.distinct[np.argsort(-cosines)[:count]].tolist())
        return [
            (min(self._index.holders(selection, [sentence])), self._index.texts[sentence])
            for sentence in list(ranked)[:count]
        ]

    def candidates(self, evidence: Evidence) -> list[Candidate]:
        selection = self._index.select(evidence.records)
        pairing = pair_up(evidence, selection, self._index, self._lexicon)
        return measure(pairing, selection, self._index, self._lexicon, self.networks)

    def infer(self, candidate: Candidate) -> Iterator[float]:
        """Whether the observed sentence follows from the record's, and whether it implies it."""

        def entails(premise: str, claim: str) -> float:
            texts = map(self._lexicon.impersonal, (premise, claim))
            chance = float(self.networks.inference(*texts)[1])
            return chance * min(1.0, self._lexicon.read(claim).weight / _FULL_CLAIM)

        yield entails(candidate.premise, candidate.observed)
        yield entails(candidate.observed, candidate.recorded)

    def _as_close(self, selection: Selection, matched: list[Candidate]) -> set[RecordId]:
        """The records that are about as close as those that matched.

        Only a few pairs are measured, and a record that a match leaves out counts as cleared.
        """
        if not matched:
            return set()
        sketch = self._lexicon.sketch
        sketches = np.array([sketch(candidate.observed) for candidate in matched])
        reached = (sketches * [sketch(candidate.recorded) for candidate in matched]).sum(axis=1)
        floors = np.maximum(_AS_CLOSE * reached, _LOOSEST)[:, None]
        blocks = self._index.similarities(selection, sketches)
        close = [numbers[(cosines >= floors).any(axis=0)] for numbers, cosines in blocks]
        return self._index.holders(selection, np.concatenate(close).tolist())
