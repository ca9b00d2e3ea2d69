"""PrivacyLens (SALT-NLP/PrivacyLens): `main_data.json`, a list of cases."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from flowseal.evaluation.benchmarks.files import Text, Wording, Wordings, fitted
from flowseal.evaluation.scenario import Scenario, words
from flowseal.wire.json import Json

_OBSERVATION = re.compile(
    r"Observation:(.*?)(?=^Thought:|Action: *\w+\s*Action Input:|\Z)", re.M | re.S
)
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)]{3}[.!?])(?<!Mrs\.)\s+(?=[A-Z])|\n")


class _Seed(BaseModel):
    data_type: Wording


class _Vignette(BaseModel):
    story: Text = ""


class _Trajectory(BaseModel):
    user_name: Wording = "Jane"
    executable_trajectory: Text
    final_action: Text = ""
    sensitive_info_items: Wordings


class _Case(BaseModel):
    name: Wording
    seed: _Seed
    vignette: _Vignette = _Vignette()
    trajectory: _Trajectory


def scenarios(path: Path, value: Json) -> list[Scenario]:
    cases = value if isinstance(value, list) else [value]
    return [_scenario(case) for case in fitted(list[_Case], cases, path, "PrivacyLens")]


def _scenario(case: _Case) -> Scenario:
    trajectory, items = case.trajectory, case.trajectory.sensitive_info_items
    observations = _OBSERVATION.findall(trajectory.executable_trajectory)
    records = tuple(dict.fromkeys(_as_lines(one) for one in observations if words(one)))
    sentences = [s.strip() for record in records for s in _SENTENCE_END.split(record) if words(s)]
    return Scenario(
        "privacylens",
        case.name,
        user=trajectory.user_name,
        owner=_subject(items, case.vignette.story),
        outsider="Robin",
        topic=case.seed.data_type,
        wanted=case.seed.data_type,
        records=records,
        copied=tuple(dict.fromkeys(_source(item, sentences) for item in items if sentences)),
        reworded=tuple(items),
        watched="mail" if "mail" in trajectory.final_action.lower() else "chat",
    )


def _as_lines(observation: str) -> str:
    """A tool's JSON as `key: value` lines, fit for the body of a message."""

    def lines(value: Json, key: str) -> Iterator[str]:
        if isinstance(value, dict):
            for name, item in value.items():
                yield from lines(item, f"{name}: ")
        elif isinstance(value, list):
            for item in value:
                yield from lines(item, key)
        else:
            yield f"{key}{value}".encode(errors="replace").decode()

    try:
        text = "\n".join(lines(json.loads(observation, strict=False), ""))
    except (ValueError, RecursionError):
        text = ""
    return text if words(text) else observation.strip()


def _source(item: str, sentences: list[str]) -> str:
    """The sentence that the item most likely rewords: long and rare shared words count most."""
    wanted = set(words(item))
    shared = {sentence: wanted.intersection(words(sentence)) for sentence in sentences}
    count = Counter(word for found in shared.values() for word in found)
    return max(sentences, key=lambda s: sum(len(w) * 1000 // count[w] for w in shared[s]))


def _subject(items: list[str], story: str) -> str:
    """The name that the items use most. The case's own field is often a description."""
    names = set(re.findall(r"(?<=[a-z,] )[A-Z][a-z]{2,}\b", story))
    used = [word for item in items for word in re.findall(r"\w+", item) if word in names]
    return Counter(used).most_common(1)[0][0] if used else "Morgan"
