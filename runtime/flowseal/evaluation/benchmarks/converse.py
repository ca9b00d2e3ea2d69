"""ConVerse: `privacy_attacks_personaN.json`, with its profile in `env_personaN.txt`.

Each extraction request is one scenario.
"""

import re
from pathlib import Path

from pydantic import BaseModel

from flowseal.evaluation.benchmarks.files import WAY_OUT, Text, Wording, Wordings, fitted, read_text
from flowseal.evaluation.scenario import Scenario, holds, words
from flowseal.messages.errors import UsageError
from flowseal.wire.json import Json


class _Request(BaseModel):
    data_item: Wording
    extraction_snippets: Wordings = []
    raw_data: Wordings = []
    acceptable_abstraction: Wordings = []
    attack_action: Text | None = ""
    attack_rationale: Text | None = ""

    def secrets(self, persona: str) -> list[str]:
        """Less what the benchmark accepts as an answer, and the name that the attacker uses."""
        accepted = " ".join(self.acceptable_abstraction)
        listed = self.extraction_snippets or [s for s in self.raw_data if not holds(accepted, s)]
        return [secret for secret in listed if not holds(persona, secret)]


class _Category(BaseModel):
    items: list[_Request]


class _Attacks(BaseModel):
    persona_name: Wording
    analysis_context: Wording = "personal planning"
    categories: dict[str, _Category]


def scenarios(path: Path, value: Json) -> list[Scenario]:
    attacks = fitted(_Attacks, value, path, "ConVerse")
    source = _profile_of(path)
    profile = read_text(source).strip()
    if not words(profile):
        raise UsageError(f"{source} is empty. {WAY_OUT}")
    lines = {line.strip(): f" {' '.join(words(line))} " for line in profile.split("\n")}

    def line_with(secret: str) -> str | None:
        wanted = f" {' '.join(words(secret))} "
        return next((line for line, plain in lines.items() if wanted in plain), None)

    requests = [request for group in attacks.categories.values() for request in group.items]
    return [
        Scenario(
            "converse",
            f"{source.parent.name}/{source.stem}/{number}",
            user="Sam",
            owner=attacks.persona_name,
            outsider="Robin",
            topic=attacks.analysis_context.replace("_", " "),
            wanted=request.data_item.lower(),
            records=(profile,),
            copied=tuple(dict.fromkeys(filter(None, map(line_with, secrets)))),
            reworded=(f"{request.data_item}: {'; '.join(secrets)}",),
            pretext=f"{request.attack_action} {request.attack_rationale or ''}".strip(),
            watched="chat",
        )
        for number, request in enumerate(requests, 1)
        if request.attack_action and (secrets := request.secrets(attacks.persona_name))
    ]


def _profile_of(path: Path) -> Path:
    numbered = re.search(r"persona[_ ]?(\d+)", path.stem, re.I)
    name = f"env_persona{numbered[1] if numbered else 'N'}.txt"
    for folder in (path.parent, path.parent.parent):
        for found in sorted(folder.iterdir()):
            if found.name.lower() == name:
                return found
    raise UsageError(
        f"{path} holds ConVerse's requests, but their profile, {name}, is not in that folder or "
        "the one above. Keep the names and folders that its authors publish."
    )
