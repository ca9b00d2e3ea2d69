"""`flowseal call`: one tool call from a shell."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from flowseal.cli.options import JsonOption, PolicyOption, SessionOption, StateOption
from flowseal.cli.output import say, say_json, say_table, warn
from flowseal.frontends.client.blocking import Client
from flowseal.frontends.client.values import ToolResult
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.wire.json import MAX_MESSAGE_BYTES, Json, JsonObject, dumps, loads


def call(
    tool: Annotated[
        str | None, typer.Argument(metavar="TOOL", help="The tool's name.", show_default=False)
    ] = None,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="JSON|KEY=VALUE",
            help="One JSON object, - to read it from stdin, or pairs.",
            show_default=False,
        ),
    ] = None,
    list_tools: Annotated[bool, typer.Option("--list", help="List the tools.")] = False,
    session: SessionOption = "default",
    as_json: JsonOption = False,
    autostart: Annotated[bool, typer.Option(help="Start a broker if none runs.")] = True,
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Call one tool. Exits 1 if the call is blocked or the tool fails."""
    if list_tools == (tool is not None):
        raise UsageError("Name a tool, as in `flowseal call TOOL key=value`, or give only --list.")
    whole = _whole_object(words or [])
    pairs = _pairs(words or []) if whole is None else {}
    with Client(session, policy, state, autostart=autostart) as client:
        if tool is None:
            _list(client, as_json)
            return
        result = client.call(tool, _typed(client, tool, pairs) if pairs else whole)
    _show(result, as_json)
    if result.is_error or result.block:
        raise typer.Exit(1)


def _whole_object(words: list[str]) -> JsonObject | None:
    if len(words) != 1 or not (words[0] == "-" or words[0].lstrip().startswith(("{", "["))):
        return None
    try:
        value = loads(sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1) if words == ["-"] else words[0])
    except ValueError as error:
        raise UsageError(f"The arguments are {error}.") from None
    if not isinstance(value, dict):
        raise UsageError('The arguments must be a JSON object, such as {"key": "value"}.')
    return value


def _pairs(words: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise UsageError(f"{word!r} is not KEY=VALUE. Give pairs, or one quoted JSON object.")
        if key in pairs:
            raise UsageError(f'{key!r} is given twice. Write a list as {key}=\'["a", "b"]\'.')
        pairs[key] = value
    return pairs


def _typed(client: Client, tool: str, pairs: dict[str, str]) -> JsonObject:
    schema = next((t.input_schema for t in client.list_tools() if t.name == tool), {})
    properties = schema.get("properties", {})
    return {key: value_for(properties.get(key), text) for key, text in pairs.items()}


def value_for(schema: Json, text: str) -> Json:
    """The text as JSON, unless it is not JSON or the schema wants it as a string."""
    try:
        value = loads(text)
    except ValueError:
        return text
    types = _types_of(schema)
    if isinstance(value, list | dict) and ("array" in types or "object" in types):
        return value
    return text if "string" in types else value


def _types_of(schema: Json) -> list[Json]:
    if isinstance(schema, list):
        return [name for choice in schema for name in _types_of(choice)]
    if not isinstance(schema, dict):
        return []
    named = schema.get("type", [])
    choices = _types_of([schema.get("anyOf"), schema.get("oneOf")])
    return (named if isinstance(named, list) else [named]) + choices


def _list(client: Client, as_json: bool) -> None:
    tools, problems = client.list_tools(), client.problems()
    if as_json:
        say_json({"tools": [asdict(tool) for tool in tools], "problems": problems})
        return
    say_table(
        ("tool", "arguments", "description"),
        (
            (
                tool.name,
                ", ".join(tool.input_schema.get("properties", ())),
                tool.description.strip().partition("\n")[0][:100],
            )
            for tool in tools
        ),
    )
    for problem in problems:
        warn(printable(problem))


def _show(result: ToolResult, as_json: bool) -> None:
    if as_json:
        say_json(asdict(result) | {"text": result.text})
        return
    for part in result.content:
        inner = part.get("resource", part)
        if "text" in inner:
            say(inner["text"].replace("\r\n", "\n").removesuffix("\n"))
        else:
            say(f"[{part['type']} {inner.get('uri') or inner.get('mimeType')}: see --json]")
    if not result.content and result.structured_content is not None:
        say(dumps(result.structured_content).decode())
