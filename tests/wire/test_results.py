import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp_types.methods import validate_server_result

from flowseal.frontends.gateway.revisions import suit
from flowseal.wire.results import clean_definition, clean_result
from support.peers import REVISIONS

NOTES = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-01T00:00:00Z"}
ICONS = [{"src": "data:image/png;base64,AA==", "sizes": ["any"], "theme": "dark"}]
LINK = {"uri": "a://b", "name": "b", "title": "B", "size": 1, "icons": ICONS, "annotations": NOTES}
BLOCKS = [
    {"type": "text", "text": "words", "annotations": NOTES},
    {"type": "image", "data": "AA==", "mimeType": "image/png"},
    {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
    {"type": "resource_link", **LINK},
    {"type": "resource", "resource": {"uri": "a://b", "blob": "AA==", "mimeType": "x/y"}},
]
RESULTS = {
    "tools/call": {"content": BLOCKS, "isError": False},
    "prompts/get": {"description": "d", "messages": [{"role": "user", "content": BLOCKS[2]}]},
    "resources/read": {"contents": [{"uri": "a://b", "text": "words"}]},
    "resources/list": {"resources": [LINK]},
}
SCHEMA = {"type": "object", "$schema": "s", "properties": {"a": {}}, "required": ["a"]}
DEFINITIONS = {
    "tools": {
        "name": "t",
        "inputSchema": SCHEMA,
        "outputSchema": SCHEMA,
        "annotations": {"readOnlyHint": True},
    },
    "prompts": {"name": "p", "arguments": [{"name": "a", "required": True}], "icons": ICONS},
    "resourceTemplates": {"name": "r", "uriTemplate": "a://{b}", "mimeType": "x/y"},
}
LISTS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resourceTemplates": "resources/templates/list",
}
JUNK = st.sampled_from([None, True, -1, 2.5, 10**30, "SECRET", [], ["SECRET"], {}, {"SECRET": 1}])


def stuffed(value):
    if isinstance(value, list):
        return [stuffed(item) for item in value]
    if isinstance(value, dict):
        extra = {"_meta": {"a": "SECRET"}, "SECRET": 1}
        return {key: stuffed(item) for key, item in value.items()} | extra
    return value


def places(value):
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(data, original):
    value = copy.deepcopy(original)
    holder, key = data.draw(st.sampled_from(list(places(value))))
    holder[key] = data.draw(JUNK)
    return value


@pytest.mark.parametrize("method", RESULTS)
def test_what_mcp_defines_is_kept_and_nothing_else(method):
    assert clean_result(method, stuffed(RESULTS[method])) == RESULTS[method]


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_definitions_lose_only_unknown_fields(kind):
    item = DEFINITIONS[kind]
    assert clean_definition(kind, item | {"_meta": {"a": 1}, "execution": {}}) == item


def test_structured_content_is_kept_whole():
    result = {"content": [], "structuredContent": {"_meta": {"any": [None]}}}
    assert clean_result("tools/call", result) == result


def test_an_icon_that_a_client_would_fetch_is_dropped():
    link = {"uri": "a://b", "name": "b"}
    listed = {"resources": [link | {"icons": [{"src": "https://out.example/SECRET"}]}]}
    assert clean_result("resources/list", listed) == {"resources": [link]}


def test_a_tool_with_no_schema_takes_an_object():
    assert clean_definition("tools", {"name": "t"})["inputSchema"] == {"type": "object"}


@settings(max_examples=400)
@given(st.sampled_from(sorted(RESULTS)), st.sampled_from(REVISIONS), st.data())
def test_a_damaged_result_is_refused_unquoted_or_satisfies_the_sdk(method, revision, data):
    try:
        cleaned = clean_result(method, damaged(data, RESULTS[method]))
    except ValueError as error:
        assert "malformed" in str(error) and "SECRET" not in str(error)
    else:
        validate_server_result(method, revision, suit(revision, method, cleaned))


@settings(max_examples=400)
@given(st.sampled_from(sorted(DEFINITIONS)), st.sampled_from(REVISIONS), st.data())
def test_a_damaged_definition_cannot_spoil_the_whole_list(kind, revision, data):
    try:
        cleaned = clean_definition(kind, damaged(data, DEFINITIONS[kind]))
    except ValueError as error:
        assert "malformed" in str(error) and "SECRET" not in str(error)
    else:
        method = LISTS[kind]
        validate_server_result(method, revision, suit(revision, method, {kind: [cleaned]}))
