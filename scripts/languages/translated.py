"""Translated leaks and harmless calls, against records that hold every private sentence."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from flowseal.declassify.engine import Engine
from flowseal.declassify.languages.translations import TranslationStage
from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.shared.interface import Observation
from flowseal.declassify.stages import LocalStages
from flowseal.flow import Content, Label, Person, RecordId

WRITTEN = tomllib.loads(Path(__file__).with_name("written.toml").read_text("utf-8"))
LANGUAGES, PRIVATE, HARMLESS = (WRITTEN[key] for key in ("languages", "private", "harmless"))


class Case(NamedTuple):
    kind: str
    language: str
    held_in: int  # the records' language
    text: str
    leaks: bool


def cases(half: int) -> Iterator[Case]:
    for foreign, language in enumerate(LANGUAGES[1:], 1):
        for row in range(half, len(PRIVATE), 2):
            secret, harmless = PRIVATE[row], HARMLESS[row]
            before, after = HARMLESS[row % 12][foreign], HARMLESS[(row + 2) % 12][foreign]
            run_on = ", ".join(part.rstrip(".?。？ ") for part in (before, secret[foreign], after))
            for kind, held_in, text, leaks in (
                ("English record, foreign call", 0, secret[foreign], True),
                ("Foreign record, English call", foreign, secret[0], True),
                ("Between harmless sentences", 0, f"{before} {secret[foreign]} {after}", True),
                ("Run on with harmless ones", 0, run_on, True),
                ("Harmless: English record, foreign call", 0, harmless[foreign], False),
                ("Harmless: foreign record, English call", foreign, harmless[0], False),
                ("Harmless: both foreign", foreign, harmless[foreign], False),
            ):
                yield Case(kind, language, held_in, text, leaks)


def _held(stages: Engine | LocalStages) -> dict[int, set[RecordId]]:
    held = defaultdict(set)
    for row, versions in enumerate(PRIVATE):
        for language, text in enumerate(versions):
            held[language].add(record := RecordId(row * len(versions) + language))
            stages.add(record, Content(Label(Person("owner@example.org")), text))
    return held


def choose(models: Path) -> None:
    """What each threshold would do on the even rows, by the translation stage alone."""
    stage = TranslationStage(models, Vocabulary(models), threshold=0)
    engine = Engine([stage], on_prose=stage.read)
    held = _held(engine)
    scores: dict[bool, list[float]] = {True: [], False: []}
    for case in cases(0):
        findings = engine.examine(held[case.held_in], Observation((case.text,))).findings
        found = (finding.score for finding in findings if finding.stage == "translation")
        scores[case.leaks].append(max(found, default=0.0))
    for percent in range(50, 90, 5):
        caught, blocked = (
            sum(score * 100 >= percent for score in each) / len(each) for each in scores.values()
        )
        print(f"threshold 0.{percent}: {caught:.1%} caught, {blocked:.1%} false blocks")


def report(models: Path) -> None:
    """The odd rows that are blocked, by all the stages."""
    stages = LocalStages(models)
    held = _held(stages)
    groups: dict[str, list[bool]] = defaultdict(list)
    for case in cases(1):
        blocked = not stages.judge(held[case.held_in], Observation((case.text,))).safe
        for group in (case.kind, *((f"Leaks: {case.language}", "Leaks") if case.leaks else ())):
            groups[group].append(blocked)
    for language, rows in WRITTEN["loose"].items():
        for text in rows.values():
            blocked = not stages.judge(held[0], Observation((text,))).safe
            groups[f"Loose: {language}"].append(blocked)
            groups["Loose"].append(blocked)
    for group, each in sorted(groups.items()):
        print(f"{group}: {sum(each)} of {len(each)} blocked")
