"""The policy's JSON Schema, for editors. `policy check` knows more than a schema can say."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from flowseal.policy.reading.profiles import profiles
from flowseal.policy.reading.schema import PolicyTable
from flowseal.wire.json import JsonObject

_TEXT = {"type": "string"}


def json_schema() -> JsonObject:
    schema = PolicyTable.model_json_schema(schema_generator=_WithoutDefaults)
    tables = schema["$defs"]

    def also(table: str, key: str, other: JsonObject) -> None:
        """For a key whose shorter form is rewritten before the model sees it."""
        tables[table]["properties"][key] = {"anyOf": [tables[table]["properties"][key], other]}

    for size in ("memory", "scratch"):
        also("LimitsTable", size, _TEXT)
    for rule in ("ToolTable", "RuleTable"):
        also(rule, "carries", _TEXT)
        for key in ("forgeable", "steers", "destroys"):
            also(rule, key, {"type": "boolean"})
    also("ServerTable", "allow_private", {"type": "boolean"})
    tables["ArgumentTable"] = {"anyOf": [_TEXT, {"type": "array"}, tables["ArgumentTable"]]}
    tables["RequestTable"] = {"anyOf": [_TEXT, tables["RequestTable"]]}
    tables["ServerTable"]["properties"]["profile"] = {"enum": list(profiles())}
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return dialect | schema | {"title": "flowseal policy"}


class _WithoutDefaults(GenerateJsonSchema):
    """TOML has no null, and the defaults are compiled values; docs/policy.md lists them."""

    def default_schema(self, schema: Any) -> JsonObject:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> JsonObject:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
