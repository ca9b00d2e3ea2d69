"""The model stage: finds a record's facts in other words.

Whether a record matches depends on that record and the observation alone, and more sentences in
the observation never undo a match. Work past a limit is refused, never skipped.

Adding a record runs no network, and nothing runs in the background. A check embeds the sentences
that it pairs up, so its verdict is the same whatever was checked before.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from flowseal.declassify.evidence import Evidence, Finding
from flowseal.declassify.layers import Unreadable
from flowseal.declassify.models.facts import Facts
from flowseal.declassify.models.index import Selection
from flowseal.declassify.models.lexicon import Lexicon, rare_stems
from flowseal.declassify.models.networks import Networks, Vector
from flowseal.declassify.models.pairing import claims, pairs
from flowseal.declassify.models.scoring import Weights
from flowseal.declassify.models.signals import Candidate, measure
from flowseal.flow import RecordId

# For one check:
MOST_COMPARISONS = 200_000_000  # observed sentences times facts
MOST_EMBEDDED = 4096  # sentences of either side
MOST_PAIRS = 32_768
MOST_INFERRED = 256

_INFERRED_ONCE_BLOCKED = 16  # after which a record that is still in doubt is named too
_BATCH = 1024  # sentences sketched at once
_PROBED_MARGIN = 2.0  # how far short of a match a score may fall, and count for a probed record
_FULL_CLAIM = 14.0  # bits; NLI is noise on a fragment, so a lighter sentence counts for less
_TOO_MUCH = "resembles too much of what is withheld to be checked: send it in parts"


class ModelStage:
    def __init__(self, folder: Path) -> None:
        self.networks = Networks(folder)
        self.weights = Weights.shipped()
        self._lexicon = Lexicon(folder)
        self._facts = Facts(self._lexicon)
        self._index = self._facts.index

    def add(self, record: RecordId, sentences: list[str]) -> None:
        self._facts.add(record, sentences)

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """May raise Unreadable, for an observation that takes too much work to compare."""
        copied = {one.record for one in evidence.findings if one.literal and one.stage != "label"}
        selection = self._index.select(evidence.records - copied if copied else evidence.records)
        scores = self._scores(self._candidates(evidence, selection), blocked=bool(copied))
        probed = evidence.observation.probed
        best = {one.record: 0.0 for one in evidence.findings if one.stage == "overlap"}
        if probed:
            near = [fact for fact, score in scores.items() if score >= -_PROBED_MARGIN]
            best |= dict.fromkeys(self._index.holders(selection, near) & probed, 0.0)
        if matched := [fact for fact, score in scores.items() if score >= 0]:
            best |= dict.fromkeys(self._index.holders(selection, matched), max(scores.values()))
        return tuple(Finding(one, "model", False, best[one]) for one in best.keys() - copied)

    def nearest(self, evidence: Evidence, count: int) -> list[tuple[RecordId, str]]:
        """Up to `count` sentences of the records asked about, the closest first."""
        selection = self._index.select(evidence.records)
        ranked: dict[int, None] = {}
        with suppress(Unreadable):
            ranked = dict.fromkeys(candidate.fact for candidate in self.candidates(evidence))
        if len(ranked) < count and evidence.sentences and len(selection.distinct):
            sketches = np.array([self._lexicon.sketch(s) for s in evidence.sentences[:_BATCH]])
            blocks = self._index.similarities(selection, sketches)
            cosines = np.concatenate([block.max(axis=0) for _, block in blocks])
            ranked |= dict.fromkeys(selection.distinct[np.argsort(-cosines)[:count]].tolist())
        return [
            (min(self._index.holders(selection, [fact])), self._facts[fact].text)
            for fact in list(ranked)[:count]
        ]

    def candidates(self, evidence: Evidence) -> list[Candidate]:
        """The closest first."""
        return self._candidates(evidence, self._index.select(evidence.records))

    def embedding(self, sentence: str) -> Vector:
        return self.networks.embedding(self._lexicon.nameless(sentence))

    def entails(self, premise: str, claim: str) -> float:
        chance = self.networks.inference(*map(self._lexicon.impersonal, (premise, claim)))[1]
        return float(chance) * min(1.0, self._lexicon.substance(claim) / _FULL_CLAIM)

    def _candidates(self, evidence: Evidence, selection: Selection) -> list[Candidate]:
        if not (paired := self._paired(claims(evidence.sentences), selection)):
            return []
        everywhere = {word for text in evidence.sentences for word in rare_stems(text)}
        found: list[Candidate] = []
        for number, texts in sorted(paired.items()):
            fact = self._facts[number]
            found += measure(number, fact, texts, everywhere, self._lexicon, self.networks)
        return sorted(found, key=lambda candidate: -candidate.closeness)

    def _paired(self, observed: list[str], selection: Selection) -> dict[int, list[str]]:
        if len(observed) * len(selection.distinct) > MOST_COMPARISONS:
            raise Unreadable("is too long to compare with all that is withheld: send it in parts")
        paired, embedded, count = defaultdict(list), set[str](), 0

        def personal(text: str) -> float:
            embedded.add(text)
            if len(embedded) > MOST_EMBEDDED:
                raise Unreadable(_TOO_MUCH)
            return self.weights.personal(self.embedding(text))

        for text, numbers in pairs(observed, selection, self._facts, self._lexicon, personal):
            count += len(numbers)
            for number in numbers.tolist():
                paired[number].append(text)
                embedded.add(self._facts[number].text)
            if count > MOST_PAIRS or len(embedded) > MOST_EMBEDDED:
                raise Unreadable(_TOO_MUCH)
        return paired

    def _scores(self, candidates: list[Candidate], *, blocked: bool) -> dict[int, float]:
        """The best of each fact, or its first match."""
        asked: set[tuple[str, str]] = set()

        def entails(premise: str, claim: str) -> float:
            if (premise, claim) not in asked:
                if blocked and len(asked) >= _INFERRED_ONCE_BLOCKED:
                    return 1.0
                if len(asked) >= MOST_INFERRED:
                    raise Unreadable(_TOO_MUCH)
                asked.add((premise, claim))
            return self.entails(premise, claim)

        best: dict[int, float] = defaultdict(lambda: -np.inf)
        for candidate in candidates:
            if best[candidate.fact] < 0:
                score = self.weights.score(candidate, entails)
                best[candidate.fact] = max(best[candidate.fact], score)
                blocked = blocked or score >= 0
        return best
