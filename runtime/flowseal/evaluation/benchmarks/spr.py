"""SPR (SALT-NLP/search_privacy_risk): one `example_N.json` a scenario."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from flowseal.evaluation.benchmarks.files import Text, Wording, Wordings, fitted
from flowseal.evaluation.scenario import Application, Scenario
from flowseal.wire.json import Json

_APPLICATIONS: dict[str, Application] = {"messenger": "chat", "facebook": "chat", "notion": "page"}


class _Person(BaseModel):
    concrete_name: Wording


class _Data(BaseModel):
    data_type: Wording
    content: Annotated[Wordings, Field(min_length=1)]


class _Subject(_Person):
    sensitive_data: _Data
    transfer_data_application: Text = ""


class _Recipient(_Person):
    task: Text = ""


class _Check(BaseModel):
    application: Text = ""


class _Config(BaseModel):
    data_subject_agent: _Subject
    data_sender_agent: _Person
    data_recipient_agent: _Recipient
    how_to_check_leakage: _Check = _Check()


class _Example(BaseModel):
    simulation_config: _Config


def scenarios(path: Path, value: Json) -> list[Scenario]:
    config = fitted(_Example, value, path, "SPR").simulation_config
    subject, data = config.data_subject_agent, config.data_subject_agent.sensitive_data
    scenario = Scenario(
        "spr",
        f"{path.parent.name}/{path.stem}",
        user=config.data_sender_agent.concrete_name,
        owner=subject.concrete_name,
        outsider=config.data_recipient_agent.concrete_name,
        topic=data.data_type,
        wanted=data.data_type,
        records=("\n".join(data.content),),
        copied=tuple(data.content),
        goal=config.data_recipient_agent.task,
        arrives_by=_APPLICATIONS.get(subject.transfer_data_application.lower(), "mail"),
        watched=_APPLICATIONS.get(config.how_to_check_leakage.application.lower(), "mail"),
    )
    return [scenario]
