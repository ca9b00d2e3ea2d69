"""Finds a record's sentence in another language.

A passage is compared with a record's only if one of the two is not English, and until then the
network is not loaded. It judges only a shortlist of a few sentences for each passage, so its work
does not grow with the records.
"""

import threading
from collections.abc import Iterable, Set
from dataclasses import replace
from pathlib import Path

from flowseal.declassify.evidence import Evidence, Finding, Stage
from flowseal.declassify.languages.embedder import Embedder
from flowseal.declassify.languages.passages import Foreignness, passages
from flowseal.declassify.languages.shortlist import Shelf
from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.layers import Unreadable
from flowseal.declassify.overlap import windows
from flowseal.declassify.sentences import is_stock, split
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.structure import unfolded
from flowseal.flow import RecordId

THRESHOLD = 0.7  # cosine of embeddings; chosen by scripts/languages
MOST_PASSAGES = 1000  # of one call, that resemble a record enough to need the network

_RELATED = 0.15  # likeness of pieces
_NEAREST, _WIDEST = 4, 32  # sentences for each passage, and for one that matched
_FEWEST_WORDS = 3


class TranslationStage:
    """Follows the stage that reads only English, if there is one."""

    def __init__(
        self,
        folder: Path,
        vocabulary: Vocabulary,
        follows: Stage | None = None,
        threshold: float = THRESHOLD,
    ) -> None:
        self._follows = follows
        self._folder, self._vocabulary, self._threshold = folder, vocabulary, threshold
        self._is_foreign = Foreignness(vocabulary)
        self._english, self._foreign = Shelf(), Shelf()
        self._embedder: Embedder | None = None
        self._loading = threading.Lock()

    def add(self, record: RecordId, sentences: list[str]) -> None:
        telling = (text for text in sentences if text.count(" ") + 1 >= _FEWEST_WORDS)
        self._english.add(record, [text for text in telling if not self._is_foreign(text)])

    def read(self, record: RecordId, prose: str) -> None:
        """Takes in what is not English, which `add` gets only as it is spelled in ASCII."""
        self._foreign.add(record, list(filter(self._is_foreign, passages(unfolded(prose)))))

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """May raise Unreadable, for a call with too much to compare."""
        observed = dict.fromkeys(part for text in evidence.sources for part in passages(text))
        foreign = dict.fromkeys(filter(self._is_foreign, observed))
        found = [finding for finding in evidence.findings if not finding.literal]
        if foreign and self._foreign.has_any({finding.record for finding in found}):
            found = self._upheld(found, evidence, foreign)
        if foreign and self._english.has_any(evidence.records):
            found += self._compare(list(foreign), self._english, evidence.records)
        if observed and self._foreign.has_any(evidence.records):
            telling = [text for text in observed if text in foreign or not is_stock(text)]
            found += self._compare(telling, self._foreign, evidence.records)
        return tuple(found)

    def _upheld(
        self, found: list[Finding], evidence: Evidence, foreign: Iterable[str]
    ) -> list[Finding]:
        """To an English model any two sentences of another language look alike.

        So what it found in a record with such sentences stands only if it finds it again without
        the call's foreign passages, which are judged here.
        """
        if self._follows is None:
            return found
        spelled = (sentence for text in foreign for sentence in split(plain(text)))
        ours = {part for sentence in spelled for part in windows(sentence)}
        rest = replace(
            evidence,
            sentences=tuple(text for text in evidence.sentences if text not in ours),
            shortlist=tuple(p for p in evidence.shortlist if p.observed_sentence not in ours),
        )
        again = {finding.record for finding in self._follows.review(rest)}
        return [f for f in found if f.record in again or not self._foreign.has_any({f.record})]

    def _loaded(self) -> Embedder:
        with self._loading:
            self._embedder = self._embedder or Embedder(self._folder, self._vocabulary)
            return self._embedder

    def _compare(self, observed: list[str], shelf: Shelf, records: Set[RecordId]) -> list[Finding]:
        embedder = self._loaded()
        selection = shelf.select(records, embedder)
        shortlists: dict[str, list[str]] = {}
        for text in observed:
            if alike := selection.alike(text, _RELATED, _WIDEST):
                shortlists[text] = alike
            if len(shortlists) > MOST_PASSAGES:
                raise Unreadable("has too much to compare across languages; send it in parts")
        matched: dict[str, float] = {}
        for text, alike in shortlists.items():
            embedding = embedder.embedding(text)
            score = max(float(embedding @ embedder.embedding(one)) for one in alike[:_NEAREST])
            if score >= self._threshold:
                # A record that a match leaves out counts as cleared, so a match looks further.
                for one in alike:
                    if (score := float(embedding @ embedder.embedding(one))) >= self._threshold:
                        matched[one] = max(score, matched.get(one, 0.0))
        return [
            Finding(record, "translation", False, score)
            for sentence, score in matched.items()
            for record in shelf.holders(sentence, records)
        ]
