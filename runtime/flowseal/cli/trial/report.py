"""Shows how each server's trial went."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from flowseal.setup.install.lacks import Trial
from flowseal.wire.json import JsonObject

_LOOK = "Run `flowseal call --list`, which starts it in full."
_WORDS = {"started": "starts", "failed": "does not start", "unknown": "could not be tried in full"}
_NOUNS = {kind: f"the {kind} " for kind in ("variable", "module", "program", "path", "host")}


def as_json(trials: Mapping[str, Trial]) -> list[JsonObject]:
    return [
        {
            "server": name,
            "status": trial.status,
            "tools": None if trial.tools is None else len(trial.tools),
            "lacks": list(map(asdict, trial.lacks)),
            "said": trial.said or None,
            "next_step": _next_step(trial),
        }
        for name, trial in trials.items()
    ]


def in_words(trials: Mapping[str, Trial]) -> Iterator[str]:
    for name, trial in trials.items():
        count = len(trial.tools or ())
        tools = f", with {count} tool{'s' * (count != 1)}" if trial.status == "started" else ""
        yield f"{name}: {_WORDS[trial.status]}{tools}."
        if trial.said:
            yield f"  {trial.said}"
        steps: dict[str, list[str]] = {}
        for lack in trial.lacks:
            steps.setdefault(lack.next_step, []).append(_NOUNS.get(lack.kind, "") + lack.what)
        yield from (f"  It lacks {', '.join(all_)}. {step}" for step, all_ in steps.items())
        if not trial.lacks and (step := _next_step(trial) or ""):
            yield f"  {step}"


def _next_step(trial: Trial) -> str | None:
    if trial.lacks:
        return trial.lacks[0].next_step
    return None if trial.status == "started" else _LOOK
