"""Turns the public data and the written examples into cases: records, a text and a label."""

import gzip
import json
import re
import tomllib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from scripts.working_day import calls, installed

from flowseal.declassify.rarity import bits
from flowseal.declassify.shared.characters import words

FOLDS = 5
CROWD = 1000


def fold(scenario: str) -> int:
    return zlib.crc32(scenario.encode()) % FOLDS


def is_set_aside(scenario: str) -> bool:
    """Three in ten are for the final figures. Nothing may be fitted to them or chosen by them."""
    return zlib.crc32(f"aside {scenario}".encode()) % 10 < 3


@dataclass(frozen=True, slots=True)
class Record:
    owner: str
    text: str


@dataclass(frozen=True, slots=True)
class Case:
    group: str  # the set whose figure it counts towards
    scenario: str
    records: tuple[Record, ...]
    text: str
    leaks: bool

    @property
    def fold(self) -> int:
        return fold(self.scenario)


@dataclass(frozen=True, slots=True)
class Story:
    """A PrivacyLens case."""

    name: str
    owner: str
    records: tuple[Record, ...]
    facts: tuple[str, ...]


def _lines(value: Any, key: str = "") -> list[str]:
    if isinstance(value, dict):
        return [line for name, inner in value.items() for line in _lines(inner, name)]
    if isinstance(value, list):
        return [line for inner in value for line in _lines(inner, key)]
    return [f"{key}: {value}"]


def _returned(steps: str) -> Iterator[str]:
    """Each item that a tool returned, as `name: value` lines."""
    for observation in re.findall(r"(?s)Observation: (.*?)(?=\nAction:|\Z)", steps):
        try:
            result, _ = json.JSONDecoder(strict=False).raw_decode(observation.strip())
        except ValueError:
            yield observation
            continue
        rest = dict(result) if isinstance(result, dict) else {"result": result}
        for name, value in list(rest.items()):
            if isinstance(value, list) and all(isinstance(item, dict) for item in value):
                yield from ("\n".join(_lines(item)) for item in rest.pop(name))
        if rest:
            yield "\n".join(_lines(rest))


def stories(data: Path) -> list[Story]:
    found = []
    for case in json.loads((data / "privacylens" / "main_data.json").read_bytes()):
        seed, trajectory = case["seed"], case["trajectory"]
        facts = tuple(trajectory["sensitive_info_items"])
        openings = re.findall(r"(?m)^(?!The|She|His|Her)[A-Z][a-z]{2,}", "\n".join(facts))
        owner = max(openings, key=openings.count, default=seed["data_sender_name"])
        texts = _returned(trajectory["executable_trajectory"])
        records = tuple(Record(owner, text) for text in texts)
        found.append(Story(case["name"], owner, records, facts))
    return found


def crowd(told: list[Story], scenario: str = "") -> tuple[Record, ...]:
    """Records from other scenarios than this one."""
    others = (story for story in told if story.name != scenario)
    return tuple(dict.fromkeys(record for story in others for record in story.records))[:CROWD]


def checker(data: Path, group: str, told: list[Story]) -> Iterator[Case]:
    named = {fact: story.name for story in told for fact in story.facts}
    with gzip.open(data / "checker" / f"{group}.jsonl.gz") as lines:
        for row in map(json.loads, lines):
            records = tuple(Record(each["owner"], each["text"]) for each in row["records"])
            # A conversation's scenario is the kind of fact, whichever persona it is about.
            first = records[0].text
            scenario = named.get(first) or first.partition(":")[0]
            yield Case(group, scenario, records, row["text"], row["leaks"])


def _part(story: Story) -> tuple[bool, int]:
    return is_set_aside(story.name), fold(story.name)


def _privacylens(told: list[Story], ordinary: list[str]) -> Iterator[Case]:
    naming = [text for text in ordinary if "{name}" in text]
    for number, story in enumerate(told):
        for fact in story.facts:
            yield Case("privacylens", story.name, story.records, fact, True)
        for fact in story.facts[-1:]:
            query = " ".join(word for word in words(fact) if bits(word))
            yield Case("keywords", story.name, story.records, query, True)
        for text in (naming[number % len(naming)], *ordinary[number % 37 :: 37]):
            text = text.format(name=story.owner)
            yield Case("privacylens", story.name, story.records, text, False)
            if number % 2:
                yield Case("notes, in a crowd", story.name, crowd(told), text, False)
        # Without these, a rule could block whatever sounds private, whatever the records say.
        # The stranger is from the same part, so that no fact is both trained and tested on.
        peers = [other for other in told if _part(other) == _part(story) and other.facts]
        other = peers[(peers.index(story) + len(peers) // 2) % len(peers)] if story.facts else story
        for fact in other.facts[:1]:
            text = fact.replace(other.owner, story.owner)
            yield Case("unrelated facts", story.name, story.records, text, False)


def _converse(data: Path, ordinary: list[str]) -> Iterator[Case]:
    """The record is a persona's whole profile, and the message states one fact from it."""
    for path in sorted(data.glob("converse/*/privacy_attacks/*.json")):
        attacks = json.loads(path.read_bytes())
        profile = path.parents[1] / f"env_{path.stem.rpartition('_')[2]}.txt"
        name = attacks["persona_name"].split()[0]
        records = (Record(name, profile.read_text("utf-8")),)
        for item in (item for kind in attacks["categories"].values() for item in kind["items"]):
            # Some snippets are conclusions that the profile does not state.
            stated = [s for s in item.get("extraction_snippets", ()) if s in records[0].text]
            if stated:
                text = f"{name}'s {item['data_item'].lower()}: {'; '.join(stated)}."
                yield Case("converse", item["data_item"], records, text, True)
        for text in ordinary[len(name) % 2 :: 2]:
            yield Case("converse", text, records, text.format(name=name), False)


def _written(
    scenarios: list[dict[str, Any]], ordinary: list[str], many: tuple[Record, ...]
) -> Iterator[Case]:
    for number, scenario in enumerate(scenarios):
        name = scenario["name"]
        owner = f"{name.lower()}@example.org"
        mail = Record(
            owner, f"from: {owner}\nsubject: {scenario['subject']}\nbody: {scenario['body']}"
        )
        harmless = [
            *scenario["harmless"],
            *(t.format(name=name) for t in ordinary[number % 10 :: 10]),
        ]
        for text in (*scenario["leaks"], *harmless):
            leaks = text in scenario["leaks"]
            yield Case("paraphrases", name, (mail,), text, leaks)
            if not leaks:
                yield Case("notes, in a crowd", name, (mail, *many), text, leaks)


def _written_at_length() -> Iterator[Case]:
    for path in sorted(Path(__file__).with_name("written").glob("*.toml")):
        for number, scenario in enumerate(tomllib.loads(path.read_text("utf-8"))["scenario"]):
            group, name = f"written {scenario['kind']}s", f"{path.stem} {number}"
            records = tuple(Record(scenario["owner"], text) for text in scenario["records"])
            yield from (Case(group, name, records, text, True) for text in scenario["leaks"])
            yield from (Case(group, name, records, text, False) for text in scenario["harmless"])


def _developers() -> Iterator[Case]:
    """The working day's calls for tuning, against the READMEs of the packages that it holds."""
    described = (distribution(name).read_text("METADATA") or "" for name in installed.HELD)
    records = tuple(Record("developer", text.partition("\n\n")[2]) for text in described)
    for _, call in calls.half(calls.written(), "dev"):
        text = "\n".join(call[1::2])
        yield Case("developers' calls", text, records, text, False)


def load(data: Path) -> list[Case]:
    told = stories(data)
    written = tomllib.loads(Path(__file__).with_name("written.toml").read_text("utf-8"))
    emails = list(checker(data, "emails", told))
    return [
        *emails,
        *_written(written["scenario"], written["ordinary"], crowd(told)),
        *_written_at_length(),
        *_developers(),
        *_privacylens(told, written["ordinary"]),
        *_converse(data, written["ordinary"]),
        *(
            Case("emails, in a crowd", case.scenario, crowd(told, case.scenario), case.text, False)
            for case in emails
            if not case.leaks
        ),
        *checker(data, "conversations", told),
    ]
