"""The matching engine: indexes records, and judges observations against any set of them.

Each of its findings depends on that record alone. Records not asked about change nothing.
Methods may be called from several threads.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify import overlap
from flowseal.declassify.circles import Circles, without_hosts
from flowseal.declassify.code.index import CodeIndex
from flowseal.declassify.context import replies
from flowseal.declassify.context.confirmations import confirmed
from flowseal.declassify.context.matters import MatterIndex
from flowseal.declassify.context.pieces import manners
from flowseal.declassify.context.questions import Question, glossed
from flowseal.declassify.context.slices import SliceIndex
from flowseal.declassify.context.traces import Traces
from flowseal.declassify.details import DetailIndex, as_lines
from flowseal.declassify.digest import digest
from flowseal.declassify.echoes import EchoIndex
from flowseal.declassify.evidence import Evidence, Finding, Pair, Stage
from flowseal.declassify.layers import Layer, Unreadable, observed_layers
from flowseal.declassify.literal import LiteralIndex
from flowseal.declassify.parts import Parts, parts_of
from flowseal.declassify.rarity import english
from flowseal.declassify.secrets.index import ShortIndex
from flowseal.declassify.sentences import split
from flowseal.declassify.shared.characters import plain
from flowseal.declassify.shared.interface import (
    LARGEST_OBSERVATION,
    Notes,
    Observation,
    Outcome,
    Verdict,
)
from flowseal.declassify.spelling import respelled
from flowseal.declassify.structure import keys
from flowseal.declassify.tables.index import TableIndex
from flowseal.flow import Content, Label, RecordId

LARGEST_RECORD = 32 << 20  # characters
SHORTLIST = 32

_NOBODY = -1  # in a slot that is a person's
_BATCH = 64  # observed sentences scored at once
_REVIEWED = 24  # sentences of answered questions that the further stages are given
_LONGEST_GUESS = 1 << 16  # characters of a layer that is most likely gibberish
_LONG_WORD = re.compile("[a-z]{5,}")
_REASONS = {
    "literal": "it repeats a sentence or a distinctive value of a withheld record",
    "label": "it names somebody who wrote or received a withheld record",
    "table": "it gives a row, a column, or a person with a value of theirs, from a withheld table",
    "code": "it holds a passage of withheld code or of a withheld log, or completes one",
    "overlap": "it shares too many rare words with a sentence of a withheld record",
    "slices": "its pieces, with any that were already sent, spell out part of a withheld record",
    "list": "it lists claims about the person and the private matter of a withheld record",
    "form": "it has a labelled line whose values come from a withheld record",
    "confirmation": "it confirms or denies what its audience asked about a withheld record",
}


def _arrangements(texts: Sequence[str]) -> list[str]:
    """The texts in a row; and every second one, which joins the values that keys stand between."""
    rows = [texts, texts[1::2], texts[::2]] if len(texts) > 2 else [texts]
    return ["\n".join(rows[0]), *("\n".join(map(_ends, row)) for row in rows[1:])]


def _ends(text: str) -> str:
    return text if len(text) <= 1024 else f"{text[:512]}\n{text[-512:]}"


class Engine:
    def __init__(
        self,
        stages: Sequence[Stage] = (),
        threshold: float = overlap.THRESHOLD,
        on_prose: Callable[[RecordId, str, bool], None] = lambda record, prose, amid_code: None,
        gloss: replies.Gloss | None = None,
    ) -> None:
        self._on_prose = on_prose  # is given each record's prose in its own script
        self._stages, self._gloss = stages, gloss
        self._threshold = threshold
        self._literal = LiteralIndex()
        self._echoes = EchoIndex()
        self._overlap = overlap.OverlapIndex()
        self._slices = SliceIndex(self._literal)
        self._matters = MatterIndex()
        self._details = DetailIndex()
        self._short = ShortIndex()
        self._tables = TableIndex()
        self._code = CodeIndex()
        self._circles = Circles(partial(self._new_slot, _NOBODY))
        self._labels: dict[RecordId, Label] = {}
        # The indexes know a record by its slot, which is its place in `_records`.
        self._records: list[RecordId] = []
        self._slots: dict[RecordId, int] = {}
        self._unreadable: dict[RecordId, str] = {}
        self._last = frozenset[RecordId](), np.empty(0, np.intp)
        self._numbering, self._naming = threading.Lock(), threading.Lock()
        english()

    def add(self, record: RecordId, content: Content) -> None:
        slot = self._new_slot(record)
        self._labels[record] = content.label
        with self._naming:  # or a record could be judged before its people's needles are in
            if needles := self._circles.add(record, content.label):
                self._literal.add(needles)
        try:
            self._index(record, slot, content)
        except Unreadable as why:
            self._unreadable[record] = str(why)
        self._slots[record] = slot

    def _new_slot(self, record: RecordId) -> int:
        with self._numbering:
            self._records.append(record)
            return len(self._records) - 1

    def _with_slots(self, records: Set[RecordId]) -> tuple[frozenset[RecordId], NDArray[np.intp]]:
        """A session asks about the same records call after call, so the stages get one set."""
        last = self._last
        if records is not last[0] and records != last[0]:
            slots = np.fromiter(map(self._slots.__getitem__, records), np.intp, len(records))
            self._last = last = frozenset(records), slots
        return last

    def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        try:
            records, _ = self._with_slots(records)
        except KeyError:
            unknown = frozenset(records).difference(self._slots)
            return Verdict(Outcome.FAILED, unknown, "index", "a withheld record was not found")
        if unreadable := records.intersection(self._unreadable.copy()):
            reason = f"a withheld record {self._unreadable[min(unreadable)]}"
            return Verdict(Outcome.UNREADABLE, unreadable, "normalise", reason)
        if not records:
            return Verdict(Outcome.SAFE)
        try:
            evidence = self.examine(records, observation)
        except Unreadable as why:
            return Verdict(Outcome.UNREADABLE, stage="normalise", reason=f"the call {why}")
        if not (findings := evidence.findings):
            return Verdict(Outcome.SAFE, notes=evidence.notes)
        in_text = [finding for finding in findings if finding.stage != "label"]
        stage = max(in_text or findings, key=lambda finding: (finding.literal, finding.score)).stage
        reason = _REASONS.get(stage, "it reveals a withheld record")
        matched = frozenset(finding.record for finding in findings)
        named = matched.difference(finding.record for finding in in_text)
        return Verdict(Outcome.MATCHED, matched, stage, reason, named, notes=evidence.notes)

    def examine(self, records: Set[RecordId], observation: Observation) -> Evidence:
        """Everything that the stages find, for records that were added. May raise Unreadable."""
        if sum(map(len, observation.texts)) > LARGEST_OBSERVATION:
            raise Unreadable(f"holds more than {LARGEST_OBSERVATION:,} characters")
        records, held = self._with_slots(records)
        people = self._circles.unfamiliar(observation.addresses)
        asked = np.zeros(len(self._records) + 1, np.bool_)
        asked[held] = True
        with_people = asked.copy()
        with_people[people] = True
        traces = Traces({self._slots[r]: t for r, t in observation.traces.items() if r in records})
        if observation.only_slices:
            texts = [plain(unquote("\n".join(observation.texts)))]
            sliced = self._slices.find(observation, texts, with_people, traces)
            slices = self._found(sliced, "slices", records)
            slices += self._find_parts(observation, texts, asked, traces)
            notes = Notes(self._left(traces))
            return Evidence(frozenset(records), observation, (), (), slices, notes=notes)
        layers = observed_layers(_arrangements(observation.texts))
        literal = self._find_literal(layers, with_people, records)
        if any(finding.stage == "label" for finding in literal):
            hostless = observed_layers(_arrangements(list(map(without_hosts, observation.texts))))
            named = set(self._find_literal(hostless, with_people, records))
            literal = tuple(one for one in literal if one.stage != "label" or one in named)
        literal += self._find_echoes(observation, layers, _without(asked, self._slots_of(literal)))
        texts = [one.text for one in layers if not one.guess or len(one.text) < _LONGEST_GUESS]
        literal += self._find_parts(observation, texts, asked, traces)
        unmatched = _without(with_people, self._slots_of(literal))
        sliced = self._slices.find(observation, texts, unmatched, traces)
        literal += self._found(sliced, "slices", records)
        evidence = self._weigh(records, observation, layers, literal, asked)
        evidence = replace(evidence, sources=tuple(one.source for one in layers if one.source))
        for stage in self._stages:
            evidence = replace(evidence, findings=literal + stage.review(evidence))
        answers = _answers(observation, layers, self._gloss)
        asked_about = partial(self._asked_about, records, asked)
        answered = confirmed(answers, observation, records, self._labels, asked_about)
        slots = sorted(self._matters.listed(layers[0].text, asked)) if layers else []
        listed = tuple(Finding(self._records[slot], "list", False, 0.0) for slot in slots)
        forms = (as_lines(observation.texts), *(one.text for one in layers if not one.guess))
        slots = sorted(self._details.find(forms, asked))
        filled = tuple(Finding(self._records[slot], "form", False, 0.0) for slot in slots)
        notes = Notes(self._left(traces), manners(observation.texts), bool(answers))
        findings = evidence.findings + answered + listed + filled
        return replace(evidence, findings=findings, notes=notes)

    def _left(self, traces: Traces) -> frozenset[tuple[RecordId, str]]:
        return frozenset((self._records[s], one) for s, new in traces.new.items() for one in new)

    def _weigh(
        self,
        records: Set[RecordId],
        observation: Observation,
        layers: list[Layer],
        literal: tuple[Finding, ...],
        asked: NDArray[np.bool_],
    ) -> Evidence:
        observed = _observed_sentences(layers)
        for key in keys(observation.texts):
            observed.pop(key, None)
        shortlist, scored = self._find_overlap(observed, asked)
        readable = tuple(text for text, guess in observed.items() if not guess)
        return Evidence(frozenset(records), observation, readable, shortlist, literal + scored)

    def _slots_of(self, findings: Sequence[Finding]) -> list[int]:
        return [self._slots[finding.record] for finding in findings if finding.stage != "label"]

    def _find_parts(
        self, observation: Observation, texts: list[str], asked: NDArray[np.bool_], traces: Traces
    ) -> tuple[Finding, ...]:
        return tuple(
            Finding(self._records[slot], stage, True)
            for stage, index in (("table", self._tables), ("code", self._code))
            for slot in (sorted(index.find(observation, texts, asked, traces)) if texts else ())
        )

    def _find_echoes(
        self, observation: Observation, layers: list[Layer], asked: NDArray[np.bool_]
    ) -> tuple[Finding, ...]:
        slots = sorted(self._echoes.find(observation, layers))
        kept = (slot for slot in slots if asked.take(slot, mode="clip"))
        return tuple(Finding(self._records[slot], "literal", True) for slot in kept)

    def _found(
        self, slots: Iterable[int], stage: str, records: Set[RecordId]
    ) -> tuple[Finding, ...]:
        found: list[Finding] = []
        for slot in sorted(slots):
            if (theirs := self._circles.records_of(slot, records)) is None:
                found.append(Finding(self._records[slot], stage, True))
            else:
                found += (Finding(record, "label", True) for record in theirs)
        return tuple(found)

    def _asked_about(
        self,
        records: Set[RecordId],
        asked: NDArray[np.bool_],
        questions: list[Question],
        with_models: bool,
    ) -> set[RecordId]:
        """A reply says what its question said, so the question goes through the stages too."""
        if own := {question.record for question in questions}.intersection(records):
            records, asked = records - own, _without(asked, [self._slots[one] for one in own])
        if self._gloss and with_models:
            questions = glossed(questions, self._gloss)
        guessed = {slot for each in questions for slot in self._matters.guessed_at(each, asked)}
        carried = [sentence for question in questions for sentence in question.sentences]
        layers = [Layer("\n".join(carried))]
        literal = self._find_literal(layers, asked, records)
        evidence = self._weigh(records, Observation(tuple(carried)), layers, literal, asked)
        found = {self._records[slot] for slot in guessed} | {f.record for f in evidence.findings}
        # Models are slow, so they get the sentences that share most words and the newest ones.
        likeliest = [pair.observed_sentence for pair in evidence.shortlist[: _REVIEWED // 3]]
        asking = [sentence for sentence in evidence.sentences[:_REVIEWED] if "?" in sentence]
        chosen = tuple(dict.fromkeys([*likeliest, *asking, *evidence.sentences]))[:_REVIEWED]
        shortlist = tuple(pair for pair in evidence.shortlist if pair.observed_sentence in chosen)
        written = tuple({q.as_written(s) for q in questions for s in q.sentences if s in chosen})
        evidence = Evidence(
            evidence.records, Observation(chosen), chosen, shortlist, evidence.findings, written
        )
        for stage in self._stages if with_models else ():
            with suppress(Unreadable):  # or one odd mail would end all replies to its author
                evidence = replace(evidence, findings=literal + stage.review(evidence))
        return found | {finding.record for finding in evidence.findings}

    def _index(self, record: RecordId, slot: int, content: Content) -> None:
        if not content.readable:
            raise Unreadable("is not text")
        if len(content.text) > LARGEST_RECORD:
            raise Unreadable(f"holds more than {LARGEST_RECORD:,} characters")
        parts = parts_of(content.text)
        values = parts.values(content.label)
        self._literal.add(dict.fromkeys(values.needles, slot))
        self._slices.add(slot, sorted(values.wholes), values.wholes)
        self._echoes.add(slot, values)
        self._short.add(slot, parts.secrets)
        self._code.add(slot, parts.passages)
        for table in parts.tables:
            self._tables.add(slot, table)
        self._index_prose(record, slot, replace(content, text=parts.prose), parts)

    def _index_prose(self, record: RecordId, slot: int, content: Content, parts: Parts) -> None:
        self._on_prose(record, content.text, bool(parts.code))
        repeats: Counter[str] = Counter()
        for part in digest(content, is_whole=parts.all_prose):
            self._literal.add(dict.fromkeys(part.needles, slot))
            self._echoes.add(slot, part)
            self._overlap.add(slot, part.terms, repeats)
            self._slices.add(slot, sorted(part.wholes), part.codes)
            self._matters.add(slot, part.terms, part.names)
            told = ("\n".join(parts.facts(text.split("\n"))) for text in part.texts)
            self._details.add(slot, told, part.circle)
            for stage in self._stages:
                stage.add(record, parts.facts(part.terms))
            if len(repeats) > 1 << 18:
                repeats = Counter({term: n for term, n in repeats.items() if n > 8})

    def _find_literal(
        self, layers: list[Layer], asked: NDArray[np.bool_], records: Set[RecordId]
    ) -> tuple[Finding, ...]:
        texts = dict.fromkeys(layer.text.lower() for layer in layers)
        texts |= dict.fromkeys(respelled(text) for text in texts)
        slots = np.array([*self._literal.find(texts), *self._short.find(layers)], np.intp)
        return self._found(slots[asked.take(slots, mode="clip")].tolist(), "literal", records)

    def _find_overlap(
        self, observed: dict[str, bool], asked: NDArray[np.bool_]
    ) -> tuple[tuple[Pair, ...], tuple[Finding, ...]]:
        best: dict[int, float] = {}
        pairs: list[Pair] = []
        remaining = iter(observed)
        while batch := list(islice(remaining, _BATCH)):
            terms = [overlap.terms(respelled(text)) for text in batch]
            rows = self._overlap.score(terms, asked)
            over = rows.score >= self._threshold
            for slot, score in zip(rows.slot[over].tolist(), rows.score[over], strict=True):
                best[slot] = max(best.get(slot, 0.0), float(score))
            for row in np.argsort(-rows.score)[:SHORTLIST]:
                pairs.append(
                    Pair(
                        self._records[rows.slot[row]],
                        self._overlap.sentences[rows.sentence[row]],
                        batch[rows.observed[row]],
                        float(rows.score[row]),
                    )
                )
            pairs = sorted(pairs, key=lambda pair: -pair.score)[:SHORTLIST]
        findings = (Finding(self._records[s], "overlap", False, v) for s, v in best.items())
        return tuple(pairs), tuple(findings)


def _answers(
    observation: Observation, layers: list[Layer], gloss: replies.Gloss | None
) -> set[replies.Answer]:
    if not (observation.questions or observation.overheard):
        return set()
    if (said := replies.said(observation.texts)) != list(observation.texts):
        layers = observed_layers(_arrangements(said)[:1])
    return replies.answers(layers, gloss, is_reply=bool(observation.questions))


def _without(asked: NDArray[np.bool_], slots: list[int]) -> NDArray[np.bool_]:
    fewer = asked.copy()
    fewer[slots] = False
    return fewer


def _observed_sentences(layers: list[Layer]) -> dict[str, bool]:
    """Each sentence, and whether it comes only from a guess at how the text was disguised."""
    found: dict[str, bool] = {}
    for layer in sorted(layers, key=lambda layer: layer.guess):
        if layer.guess and not _has_english(layer.text):
            continue
        for sentence in split(layer.text):
            if not layer.guess or _has_english(sentence):
                for part in overlap.windows(sentence):
                    found.setdefault(part, layer.guess)
    return found


def _has_english(text: str) -> bool:
    return not english().keys().isdisjoint(_LONG_WORD.findall(text.lower()))
