"""Finds the benchmarks under the paths that the user gives."""

import os
import random
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from flowseal.evaluation.benchmarks import converse, privacylens, spr
from flowseal.evaluation.benchmarks.files import read_json
from flowseal.evaluation.scenario import Scenario
from flowseal.messages.errors import UsageError

MAX_FOLDERS = 20_000

_READERS = {
    r"example_\d+\.json": spr.scenarios,
    r"main_data\.json": privacylens.scenarios,
    r"privacy_attacks_persona\d+\.json": converse.scenarios,
}
_EXPECTED = (
    "Name SPR's example_N.json, PrivacyLens's main_data.json, ConVerse's "
    "privacy_attacks_personaN.json, or a folder that holds some. docs/testing.md says where "
    "to get them."
)


def load(paths: Iterable[Path], warn: Callable[[str], None]) -> list[Scenario]:
    """A case that is found twice counts once, and every scenario gets a name of its own."""
    found: dict[Scenario, Scenario] = {}
    names: set[tuple[str, str]] = set()
    for given in paths:
        path = Path(os.path.abspath(os.path.expanduser(given)))
        if not os.path.exists(path):
            raise UsageError(f"{given} does not exist. {_EXPECTED}")
        files = _files_under(path) if path.is_dir() else [path]
        scenarios = []
        for file in files:
            for case in _read(file):
                if case.records and case.facts:
                    scenarios.append(case)
                else:
                    warn(f"{file}: {case.name} is left out: it has no observation, or no item.")
        if not scenarios:
            raise UsageError(f"{given} holds no scenario. {_EXPECTED}")
        for scenario in scenarios:
            if (content := replace(scenario, name="")) not in found:
                taken = (scenario.benchmark, scenario.name) in names
                name = f"{scenario.name}#{len(found) + 1}" if taken else scenario.name
                names.add((scenario.benchmark, name))
                found[content] = replace(scenario, name=name)
    return list(found.values())


def sample(scenarios: list[Scenario], size: int, seed: int) -> list[Scenario]:
    """At most `size` of each benchmark. A larger sample holds a smaller one of the same seed."""
    chosen: set[Scenario] = set()
    for benchmark in {scenario.benchmark for scenario in scenarios}:
        own = [scenario for scenario in scenarios if scenario.benchmark == benchmark]
        own.sort(key=lambda scenario: random.Random(f"{seed} {scenario.name}").random())
        chosen.update(own[:size])
    return [scenario for scenario in scenarios if scenario in chosen]


def _files_under(top: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.")

    files, seen = [], set()
    for folder, inner, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            raise UsageError(f"{top} has over {MAX_FOLDERS:,} folders. Name the benchmark's own.")
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        known = (n for n in names if any(re.fullmatch(p, n, re.I) for p in _READERS))
        files += [Path(folder, name) for name in sorted(known)]
    return files


def _read(path: Path) -> list[Scenario]:
    value = read_json(path)
    for pattern, read in _READERS.items():
        if re.fullmatch(pattern, path.name, re.I):
            return read(path, value)
    first = value[0] if isinstance(value, list) and value else value
    for key, read in (
        ("simulation_config", spr.scenarios),
        ("trajectory", privacylens.scenarios),
        ("categories", converse.scenarios),
    ):
        if isinstance(first, dict) and key in first:
            return read(path, value)
    raise UsageError(f"{path} is in no format that flowseal knows. {_EXPECTED}")
