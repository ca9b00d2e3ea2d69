"""Finds a record's sentence in another language.

A passage is compared with a record's only if one of the two is not English, and until then the
network is not loaded. It judges only a shortlist of a few sentences for each passage, so its work
does not grow with the records.
"""

from collections.abc import Iterable, Iterator, Set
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

THRESHOLD = 0.65  # cosine of embeddings; chosen by scripts/languages
MOST_EMBEDDED = 1500  # of one call's passages and the sentences that are nearest to them

_RELATED = 0.1  # likeness of pieces, from which an English passage is worth the network
_NEAREST, _WIDEST = 4, 32  # sentences for each passage: at least, and at most
_NEAR_MISS = 0.5  # cosine
_FEWEST_WORDS = 3


def _within_limit(embedded: Set[str]) -> None:
    if len(embedded) > MOST_EMBEDDED:
        raise Unreadable("has too much to compare across languages; send it in parts")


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
        self._threshold = threshold
        self.embedder = Embedder(folder, vocabulary)
        self._is_foreign = Foreignness(vocabulary)
        self._english, self._foreign = Shelf(self.embedder), Shelf(self.embedder)

    def add(self, record: RecordId, sentences: list[str]) -> None:
        telling = (text for text in sentences if text.count(" ") + 1 >= _FEWEST_WORDS)
        self._english.add(record, [text for text in telling if not self._is_foreign(text)])

    def read(self, record: RecordId, prose: str, amid_code: bool) -> None:
        """Takes in what is not English, which `add` gets only as it is spelled in ASCII."""
        found = passages(unfolded(prose))
        self._foreign.add(record, [p for p in found if self._is_foreign.in_a_record(p, amid_code)])

    def review(self, evidence: Evidence) -> tuple[Finding, ...]:
        """May raise Unreadable, for a call with too much to compare."""
        observed = dict.fromkeys(part for text in evidence.sources for part in passages(text))
        foreign = dict.fromkeys(filter(self._is_foreign, observed))
        found = [finding for finding in evidence.findings if not finding.literal]
        if foreign and self._foreign.has_any({finding.record for finding in found}):
            found = self._upheld(found, evidence, foreign)
        if foreign and self._english.has_any(evidence.records):
            found += self._compare(dict.fromkeys(foreign, 0.0), self._english, evidence.records)
        if observed and self._foreign.has_any(evidence.records):
            telling = [text for text in observed if text in foreign or not is_stock(text)]
            least = {text: 0.0 if text in foreign else _RELATED for text in telling}
            found += self._compare(least, self._foreign, evidence.records)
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

    def _compare(
        self, least: dict[str, float], shelf: Shelf, records: Set[RecordId]
    ) -> list[Finding]:
        """`least` has each passage, with the likeness that a sentence needs to be compared."""
        selection = shelf.select(records)
        shortlists: dict[str, list[str]] = {}
        needed: set[str] = set()
        for text, likeness in least.items():
            if alike := shelf.alike(selection, text, likeness, _WIDEST):
                shortlists[text] = alike
                needed.update((text, *alike[:_NEAREST]))
            _within_limit(needed)
        matched: dict[str, float] = {}
        for text, alike in shortlists.items():
            for sentence, score in self._scored(text, alike):
                needed.add(sentence)
                if score >= self._threshold:
                    matched[sentence] = max(score, matched.get(sentence, 0.0))
            _within_limit(needed)
        return [
            Finding(record, "translation", False, score)
            for sentence, score in matched.items()
            for record in shelf.holders(selection, sentence)
        ]

    def _scored(self, text: str, alike: list[str]) -> Iterator[tuple[str, float]]:
        """A near miss takes no place from the others, or a crowd of them would hide a match.

        Nor does a match, since a record that the verdict leaves out counts as cleared.
        """
        embedding, places = self.embedder.embedding, _NEAREST
        for sentence in alike:
            yield sentence, (score := float(embedding(text) @ embedding(sentence)))
            places -= score < _NEAR_MISS
            if not places:
                return
