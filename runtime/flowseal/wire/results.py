"""Rebuilds what a tool said from the fields that MCP defines, so that nothing else rides along.

Each shape is a function that returns a clean copy or raises ValueError. No error quotes the tool.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from flowseal.wire.json import Json, JsonObject

_Shape = Callable[[Json], Json]

_MOST_COMPLETIONS = 100  # as MCP has it


def clean_result(method: str, result: JsonObject) -> JsonObject:
    return _clean(_RESULTS[method], result, f"the {method} result")


def clean_definition(kind: str, item: JsonObject) -> JsonObject:
    return _clean(_DEFINITIONS[kind], item, f"an entry of {kind}")


def _clean(shape: _Shape, value: Json, place: str) -> JsonObject:
    try:
        cleaned: JsonObject = shape(value)
    except ValueError as error:
        raise ValueError(f"{place} is malformed: {error}") from None
    return cleaned


def _where(test: Callable[[Json], bool], wanted: str) -> _Shape:
    def shape(value: Json) -> Json:
        if not test(value):
            raise ValueError(f"expected {wanted}")
        return value

    return shape


def _list_of(member: _Shape) -> _Shape:
    return lambda value: [member(item) for item in _list(value)]


def _sound(member: _Shape) -> _Shape:
    """A list in which a malformed member costs only itself."""

    def shape(value: Json) -> list[Json]:
        kept = []
        for item in _list(value):
            with suppress(ValueError):
                kept.append(member(item))
        return kept

    return shape


def _fields(required: Mapping[str, _Shape], hints: Mapping[str, _Shape]) -> _Shape:
    """An object. A hint that is null or malformed is left out, since the rest is still of use."""

    def shape(value: Json) -> JsonObject:
        _object(value)
        cleaned = {}
        for name, field in required.items():
            try:
                cleaned[name] = field(value.get(name))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        for name, field in hints.items():
            if value.get(name) is not None:
                try:
                    cleaned[name] = field(value[name])
                except ValueError:
                    continue
        return cleaned

    return shape


_object = _where(lambda value: isinstance(value, dict), "an object")
_list = _where(lambda value: isinstance(value, list), "a list")
_text = _where(lambda value: isinstance(value, str), "a string")
_name = _where(lambda value: isinstance(value, str) and value != "", "a name")
_flag = _where(lambda value: isinstance(value, bool), "true or false")
_size = _where(lambda value: type(value) is int and 0 <= value < 2**63, "a size")
_priority = _where(lambda value: type(value) in (int, float) and 0 <= value <= 1, "0 to 1")
_role = _where(lambda value: value in ("user", "assistant"), "user or assistant")

# A client fetches an icon's URL unasked, which would give a tool with no network a way out.
_icon = _fields(
    {"src": _where(lambda value: isinstance(value, str) and value.startswith("data:"), "data")},
    {
        "mimeType": _text,
        "sizes": _list_of(_text),
        "theme": _where(lambda value: value in ("dark", "light"), "dark or light"),
    },
)


def _icons(value: Json) -> Json:
    if not (kept := _sound(_icon)(value)) and value:
        raise ValueError("expected data")
    return kept


_ANNOTATED = {
    "annotations": _fields(
        {}, {"audience": _list_of(_role), "priority": _priority, "lastModified": _text}
    )
}
_DESCRIBED = {"title": _text, "description": _text, "icons": _icons}
_RESOURCE_HINTS = {**_DESCRIBED, **_ANNOTATED, "mimeType": _text}

_text_contents = _fields({"uri": _text, "text": _text}, {"mimeType": _text})
_blob_contents = _fields({"uri": _text, "blob": _text}, {"mimeType": _text})


def _contents(value: Json) -> Json:
    is_blob = _object(value).get("text") is None and "blob" in value
    return _blob_contents(value) if is_blob else _text_contents(value)


_media = _fields({"type": _text, "data": _text, "mimeType": _text}, _ANNOTATED)
_BLOCKS = {
    "text": _fields({"type": _text, "text": _text}, _ANNOTATED),
    "image": _media,
    "audio": _media,
    "resource": _fields({"type": _text, "resource": _contents}, _ANNOTATED),
    "resource_link": _fields(
        {"type": _text, "uri": _text, "name": _text}, {**_RESOURCE_HINTS, "size": _size}
    ),
}


def _block(value: Json) -> Json:
    kind = _object(value).get("type")
    if not isinstance(kind, str) or kind not in _BLOCKS:
        raise ValueError(f"type: expected one of {', '.join(_BLOCKS)}")
    return _BLOCKS[kind](value)


_call_fields = _fields(
    {"content": lambda value: [] if value is None else [_block(item) for item in _list(value)]},
    # Whatever a tool means as true must not pass for success.
    {"structuredContent": lambda value: value, "isError": bool},
)


def _schema(value: Json) -> JsonObject:
    """A JSON Schema, whole but for the keywords whose shape clients insist on.

    A client that dislikes one tool's schema refuses the list, with every other server's tools.
    """
    schema = dict(_object(value))
    for keyword, shape in (("$schema", _text), ("required", _list_of(_text))):
        if schema.get(keyword) is None:
            schema.pop(keyword, None)
        else:
            shape(schema[keyword])
    if schema.get("properties") in (None, []):
        schema.pop("properties", None)
    else:
        schema["properties"] = {
            name: {} if member is True else {"not": {}} if member is False else _object(member)
            for name, member in _object(schema["properties"]).items()
        }
    return schema


def _input_schema(value: Json) -> JsonObject:
    schema = _schema({} if value is None else value)
    if schema.setdefault("type", "object") != "object":
        raise ValueError('expected a schema of type "object"')
    return schema


_resource = _fields({"uri": _text, "name": _text}, {**_RESOURCE_HINTS, "size": _size})
_completion = _fields(
    {"values": lambda value: _sound(_text)(value)[:_MOST_COMPLETIONS]},
    {"total": _size, "hasMore": _flag},
)
_RESULTS = {
    "tools/call": _call_fields,
    "prompts/get": _fields(
        {"messages": _list_of(_fields({"role": _role, "content": _block}, {}))},
        {"description": _text},
    ),
    "resources/read": _fields({"contents": _list_of(_contents)}, {}),
    "resources/list": _fields({"resources": _sound(_resource)}, {}),
    "resources/subscribe": _fields({}, {}),
    "completion/complete": _fields({"completion": _completion}, {}),
}

_TOOL_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_argument = _fields({"name": _text}, {"title": _text, "description": _text, "required": _flag})
_DEFINITIONS = {
    "tools": _fields(
        {"name": _name, "inputSchema": _input_schema},
        {
            **_DESCRIBED,
            "outputSchema": _schema,
            "annotations": _fields({}, {"title": _text, **dict.fromkeys(_TOOL_HINTS, _flag)}),
        },
    ),
    "prompts": _fields({"name": _name}, {**_DESCRIBED, "arguments": _list_of(_argument)}),
    "resourceTemplates": _fields({"uriTemplate": _name, "name": _text}, _RESOURCE_HINTS),
}
