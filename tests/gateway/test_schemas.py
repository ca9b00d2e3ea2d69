from typing import Annotated, Literal
from uuid import UUID

import pytest
from jsonschema.validators import validator_for
from pydantic import BaseModel, Field
from referencing import Registry

from flowseal.frontends.gateway.schemas import portable
from support.peers.schemas import random_schemas


class Leaf(BaseModel):
    kind: Literal["leaf"]
    id: UUID
    code: Annotated[str, Field(pattern=r"^(?:[A-Z]{2}-\d+|[\w.-]+?)$")] | None = None


class Branch(BaseModel):
    kind: Literal["branch"]
    span: tuple[int, float]
    children: "dict[str, list[Annotated[Leaf | Branch, Field(discriminator='kind')]]]"


def test_an_ordinary_schema_is_kept_whole():
    assert portable(Branch.model_json_schema()) == Branch.model_json_schema()


@pytest.mark.filterwarnings("error::FutureWarning", "ignore::DeprecationWarning")
def test_the_python_sdk_can_use_every_schema_that_is_kept():
    kept = list(filter(None, map(portable, random_schemas(3000))))
    assert len(kept) > 200
    for schema in kept:
        validator_for(schema).check_schema(schema)
        list(validator_for(schema)(schema, registry=Registry()).iter_errors({"a": "x", "b": [1]}))
