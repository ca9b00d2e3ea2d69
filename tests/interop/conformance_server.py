"""The server that the MCP conformance scenarios describe.

It serves stdio, or streamable HTTP if given the descriptor of a listening socket.
"""

import json
import socket
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA=="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
STRING = {"type": "string"}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi."}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


RESULTS = {
    "test_simple_text": [text("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": WAV, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Three kinds."), IMAGE, embedded("test://mixed")],
}
FORMS = {
    "test_elicitation": {"username": STRING, "email": STRING},
    "test_elicitation_sep1034_defaults": {
        "name": {**STRING, "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "test_elicitation_sep1330_enums": {
        "untitledSingle": {**STRING, "enum": ["option1", "option2"]},
        "titledSingle": {**STRING, "oneOf": titled("value1", "value2")},
        "legacyEnum": {**STRING, "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": {**STRING, "enum": ["option1", "option2"]}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    },
}
SCHEMAS = {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"type": "object", "properties": {"street": STRING, "city": STRING}}},
        "properties": {"name": STRING, "address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
}
ACTIONS = [
    "test_tool_with_logging",
    "test_tool_with_progress",
    "test_error_handling",
    "test_sampling",
    "test_reconnection",
]
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Some text."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}
PROMPTS = {
    "test_simple_prompt": ([], lambda: [text("A prompt.")]),
    "test_prompt_with_arguments": (["arg1", "arg2"], lambda a, b: [text(f"Given {a} and {b}.")]),
    "test_prompt_with_embedded_resource": (["resourceUri"], lambda uri: [embedded(uri)]),
    "test_prompt_with_image": ([], lambda: [IMAGE, text("Describe it.")]),
}


def described(name, **fields):
    return {"name": name, "description": f"The {name}.", **fields}


async def list_tools(context, params):
    tools = [
        described(name, inputSchema={"type": "object", **SCHEMAS.get(name, {})})
        for name in (*RESULTS, *FORMS, *SCHEMAS, *ACTIONS)
    ]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    session, request, name = context.session, context.request_id, params.name
    if name in FORMS:
        await session.elicit_form(
            "Fill in.", {"type": "object", "properties": FORMS[name]}, request
        )
    elif name == "test_sampling":
        question = types.SamplingMessage(role="user", content=text(params.arguments["prompt"]))
        await session.create_message([question], max_tokens=100, related_request_id=request)
    elif name == "test_tool_with_logging":
        for step in ("started", "working", "done"):
            await session.send_log_message("info", step, related_request_id=request)
            await anyio.sleep(0.05)
    elif name == "test_tool_with_progress":
        for done in (0, 50, 100):
            await session.report_progress(done, 100)
            await anyio.sleep(0.05)
    content = RESULTS.get(name, [text(f"Ran {name}.")])
    return types.CallToolResult(content=content, is_error=name == "test_error_handling")


async def list_resources(context, params):
    return types.ListResourcesResult(resources=[described(uri, uri=uri) for uri in RESOURCES])


async def list_templates(context, params):
    template = described("template", uriTemplate="test://template/{id}/data")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context, params):
    uri = str(params.uri)
    content = RESOURCES.get(uri) or {"text": json.dumps({"id": uri.split("/")[-2]})}
    return types.ReadResourceResult(contents=[{"uri": uri, **content}])


async def list_prompts(context, params):
    prompts = [
        described(name, arguments=[described(each, required=True) for each in arguments])
        for name, (arguments, _) in PROMPTS.items()
    ]
    return types.ListPromptsResult(prompts=prompts)


async def get_prompt(context, params):
    arguments, blocks = PROMPTS[params.name]
    content = blocks(*(params.arguments[name] for name in arguments))
    return types.GetPromptResult(messages=[{"role": "user", "content": one} for one in content])


async def complete(context, params):
    return types.CompleteResult(completion={"values": []})


async def acknowledge(context, params):
    return types.EmptyResult()


server = Server(
    "conformance",
    version="1",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_list_resource_templates=list_templates,
    on_read_resource=read_resource,
    on_subscribe_resource=acknowledge,
    on_unsubscribe_resource=acknowledge,
    on_list_prompts=list_prompts,
    on_get_prompt=get_prompt,
    on_completion=complete,
    on_set_logging_level=acknowledge,
)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    if sys.argv[1:]:
        app = server.streamable_http_app()
        listening = socket.socket(fileno=int(sys.argv[1]))
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
    else:
        anyio.run(serve_stdio)
