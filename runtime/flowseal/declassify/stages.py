"""The default stages, put together once for the broker's worker and for `flowseal declassify`."""

import zlib
from collections.abc import Set
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from flowseal.declassify.context.glosses import Glosses
from flowseal.declassify.engine import Engine
from flowseal.declassify.evidence import Evidence
from flowseal.declassify.excerpts import excerpts
from flowseal.declassify.heap import Heap
from flowseal.declassify.languages.ciphers import CipherStage
from flowseal.declassify.languages.passages import Foreignness
from flowseal.declassify.languages.translations import TranslationStage
from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.models.stage import ModelStage
from flowseal.declassify.sentences import split
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import Observation, Outcome, Referral, Verdict
from flowseal.flow import Content, RecordId

_NEAREST = 32


class LocalStages:
    """Methods may be called from several threads. The folder must have been checked."""

    def __init__(self, models: Path) -> None:
        self._model = ModelStage(models)
        vocabulary = Vocabulary(models)
        translations = TranslationStage(models, vocabulary, self._model)
        stages = (CipherStage(vocabulary), self._model, translations)
        glosses = Glosses(translations.embedder, Foreignness(vocabulary).may_be)
        self._engine = Engine(stages, on_prose=translations.read, gloss=glosses)
        self._heap = Heap()
        self._texts: dict[RecordId, bytes] = {}  # compressed, as only a block reads them

    def add(self, record: RecordId, content: Content) -> None:
        self._engine.add(record, content)
        self._texts[record] = zlib.compress(content.text.encode(errors="surrogatepass"), 1)
        self._heap.indexed(len(content.text))

    def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        verdict = self._engine.judge(records, observation)
        if verdict.outcome is not Outcome.MATCHED:
            return verdict
        matched = {record: self._text(record) for record in verdict.records}
        return replace(verdict, excerpts=excerpts(matched, observation.texts))

    def _text(self, record: RecordId) -> str:
        return zlib.decompress(self._texts[record]).decode(errors="surrogatepass")

    def refer(self, records: Set[RecordId], observation: Observation) -> Referral:
        verdict = self.judge(records, observation)
        if not records or verdict.outcome not in (Outcome.SAFE, Outcome.MATCHED):
            return Referral(verdict)
        evidence = self._engine.examine(records, observation)
        if any(finding.literal for finding in evidence.findings):
            return Referral(verdict)
        return Referral(verdict, False, self._shortlist(evidence), _decoded(evidence))

    def _shortlist(self, evidence: Evidence) -> tuple[tuple[RecordId, str], ...]:
        """The best by meaning, by rare words and by the audience's questions, taken in turn."""
        asked = (split(plain(text)) for _, text in reversed(evidence.observation.questions))
        questions = tuple(sentence for sentences in asked for sentence in sentences)[:256]
        lists = [[(pair.record, pair.record_sentence) for pair in evidence.shortlist]]
        for sentences in (evidence.sentences, questions):
            if sentences:
                lists.append(self._model.nearest(replace(evidence, sentences=sentences), _NEAREST))
        return tuple(dict.fromkeys(pair for rank in zip_longest(*lists) for pair in rank if pair))


def _decoded(evidence: Evidence) -> tuple[str, ...]:
    """The sentences that have a word which the observation, as written, does not."""
    written = set(plain("\n".join(evidence.observation.texts)).split())
    return tuple(text for text in evidence.sentences if not written.issuperset(text.split()))
