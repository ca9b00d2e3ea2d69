"""What the agent read, and the records that the broker would make of it."""

import random
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from scripts.working_day import installed, made_up

from flowseal.declassify.engine import Engine
from flowseal.declassify.shared.interface import Observation, Verdict
from flowseal.declassify.stages import LocalStages
from flowseal.flow import USER_ALONE, Content, Label, Person, RecordId
from flowseal.flow.provenance import records_of
from flowseal.flow.reach import Reach
from flowseal.flow.rules import Invocation, Service
from flowseal.wire.json import JsonObject

MAIL = "mail"


class Stages(Protocol):
    def add(self, record: RecordId, content: Content) -> None: ...

    def judge(self, records: Set[RecordId], observation: Observation) -> Verdict: ...


def stages(models: Path | None) -> Stages:
    return LocalStages(models) if models else Engine()


@dataclass(frozen=True)
class Day:
    code: dict[str, str]
    logs: dict[str, str]
    secrets: list[made_up.Secret]
    people: list[made_up.Row]
    mail: made_up.Mail
    records: list[tuple[str, Content]]  # each with the name of what was read


def day(seed: int, files: int) -> Day:
    chance = random.Random(seed)
    code = installed.python(installed.HELD, files) | installed.javascript() | installed.headers()
    settings, secrets = made_up.secrets(chance)
    people, mail = made_up.people(chance), made_up.mail(chance)
    logs = installed.logs(chance)
    tables = {name: written(people) for name, written in made_up.TABLES.items()}
    texts = code | installed.project_files() | logs | settings | tables
    records = [(name, one) for name, text in texts.items() for one in read(name, text)]
    message: JsonObject = {"from": mail.sender, "subject": mail.subject, "body": mail.body}
    result: JsonObject = {"content": [], "structuredContent": message}
    owned = _records({"id": "4417"}, result, Label(Person(mail.sender)))
    return Day(code, logs, secrets, people, mail, records + [(MAIL, one) for one in owned])


def read(name: str, text: str) -> list[Content]:
    """A name with a dot is a file, as the filesystem server returns it. Others are printed."""
    result: JsonObject = {"content": [{"type": "text", "text": text}]}
    if "." in name:
        result["structuredContent"] = {"content": text}
        return _records({"path": f"/home/dev/shop/{name}"}, result, USER_ALONE)
    if name in made_up.TABLES:
        return _records({"sql": "SELECT * FROM people"}, result, USER_ALONE)
    return _records({"command": "./create-account"}, result, USER_ALONE)


def _records(arguments: JsonObject, result: JsonObject, label: Label) -> list[Content]:
    call = Invocation(Service(name="tools", realm="tools", reach=Reach()), None, arguments)
    return [replace(one, label=label) for one in records_of(call, result, changed_files=False)]
