"""What the hook makes of an event, without a broker."""

import json
import os
import random

import pytest
from google.protobuf import json_format

from flowseal.frontends.hooks import blocks, command, prompts, vscode
from flowseal.messages.errors import UsageError
from flowseal.v1.agent_pb2 import HookEvent
from flowseal.wire.hooks import AFTER, BEFORE, EVENTS

PNG = "iVBORw0KGgoAAAANSUhEUg=="
_KEYS = """command file_path path url urls prompt content text type file source data stdout pattern
    include llmContent cwd session_id tool_input tool_response tool_output attachments mcp_server
    mcp_context agent_name workspace_roots transcript_path name isolation server"""
KEYS = _KEYS.split()
LEAVES = [None, True, 0, 1.5, "", " ", "a\0b", "\ud800", "~", "../*", "@.", "{", "file:", "image"]


def events(client, name, **fields):
    reader = command._client(client, {"hook_event_name": name, "cwd": "/work"} | fields)
    return reader.events(reader.phase())


def junk(draw, depth=3):
    kind = draw.randrange(4) if depth else 0
    if kind == 2:
        return [junk(draw, depth - 1) for _ in range(draw.randrange(3))]
    if kind == 3:
        return {key: junk(draw, depth - 1) for key in draw.sample(KEYS, 3)}
    return draw.choice(LEAVES)


@pytest.mark.parametrize("client", EVENTS)
def test_a_malformed_event_is_refused_or_sent_and_no_result_vanishes(client):
    draw, tools = random.Random(client), [*command._client(client, {}).TOOLS, "mcp__flowseal__"]
    for _ in range(1500):
        name, phase = draw.choice(list(EVENTS[client].items()))
        fields = {key: junk(draw) for key in draw.sample(KEYS, 8)}
        fields["tool_input"] = {key: junk(draw) for key in draw.sample(KEYS, 6)}
        fields["tool_name"] = draw.choice([*tools, None])
        try:
            found = events(client, name, **fields)
        except (UsageError, ValueError, TypeError, OSError):
            data = json.dumps({"hook_event_name": name} | fields).encode()
            assert (command._stand_in(client, data) is not None) == (phase == AFTER)
            continue
        assert found
        for one in found:
            line = json.dumps(one, ensure_ascii=False).encode(errors="replace")
            json_format.Parse(line, HookEvent())
        assert phase not in (BEFORE, AFTER) or phase in {one["phase"] for one in found}


@pytest.mark.parametrize(
    "result",
    [
        {"type": "image", "file": {"base64": PNG, "type": "image/png"}},
        {"stdout": f"data:image/png;base64,{PNG}", "isImage": True},
        [{"type": "input_image", "image_url": f"data:application/octet-stream;base64,{PNG}"}],
        {"llmContent": {"inlineData": {"data": PNG, "mimeType": "image/png"}}},
        [{"type": "image", "source": {"type": "base64", "data": PNG, "media_type": "image/png"}}],
    ],
)
def test_each_clients_image_becomes_an_image(result):
    image = {"type": "image", "mimeType": "image/png", "data": PNG}
    assert blocks.of_result(result, is_built_in=True) == [image]


@pytest.mark.parametrize(
    ("client", "tool", "given", "paths"),
    [
        ("claude-code", "Grep", {"pattern": "/a/b"}, ["/work"]),
        ("claude-code", "Grep", {"pattern": "a", "path": "../b"}, ["/b"]),
        ("claude-code", "Glob", {"pattern": "/etc/ssh/*.conf"}, ["/etc/ssh"]),
        ("claude-code", "Glob", {"pattern": "b/**", "path": "a"}, ["/work/a/b"]),
        ("claude-code", "Read", {"file_path": "~/a"}, [os.path.expanduser("~/a")]),
        ("gemini", "read_many_files", {"include": ["a/*", "b"]}, ["/work/a", "/work/b"]),
        ("vscode", "read_file", {"filePath": "file:///a%20b"}, ["/a b"]),
        (
            "codex",
            "apply_patch",
            "*** Update File: a\r\n*** Move to: /b\r\n+*** Add File: c\r\n*** Delete File: d",
            ["/work/a", "/b", "/work/d"],
        ),
    ],
)
def test_paths_are_those_that_the_tool_uses(client, tool, given, paths):
    name = next(name for name, phase in EVENTS[client].items() if phase == BEFORE)
    assert events(client, name, tool_name=tool, tool_input=given)[0]["paths"] == paths


@pytest.mark.parametrize(
    ("client", "name", "mode", "entry", "can_ask"),
    [
        ("claude-code", "PreToolUse", "default", "cli", True),
        ("claude-code", "PreToolUse", "auto", "claude-vscode", True),
        ("claude-code", "PreToolUse", "default", "sdk-cli", False),
        ("claude-code", "PreToolUse", "bypassPermissions", "cli", False),
        ("claude-code", "PreToolUse", "dontAsk", "cli", False),
        ("codex", "PreToolUse", "default", "", False),
        ("gemini", "BeforeTool", "", "", False),
        ("cursor", "preToolUse", "", "", False),
        ("cursor", "beforeMCPExecution", "", "", True),
        ("vscode", "PreToolUse", "", "", True),
    ],
)
def test_a_question_goes_only_where_a_person_sees_it(
    monkeypatch, client, name, mode, entry, can_ask
):
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", entry)
    assert events(client, name, tool_name="x", permission_mode=mode)[0]["can_ask"] == can_ask


def test_what_the_model_wrote_is_not_taken_for_the_users_words():
    news = "<task-notification><result>Hello</result><subagent_tokens>"
    found = events("claude-code", "UserPromptSubmit", prompt=news)
    found += events("codex", "UserPromptSubmit", prompt="Hello", agent_id="a", session_id="b")
    assert [one["phase"] for one in found] == ["PHASE_START"] * 2


@pytest.mark.parametrize(
    "prompt",
    [
        "Mail frida@choir.example: <b>hello</b>",
        "Fix this:\n<div>\n<p>Hello</p>",
        'Pay it.\n<pasted_content id="1a2b">\nDE89\n</pasted_content id="1a2b">',
    ],
)
def test_the_users_own_markup_stays_theirs(prompt):
    assert prompts.unframed(prompt) == (prompt, "")


def test_nothing_inside_a_clients_tags_gets_out_of_them():
    draw = random.Random(0)
    pieces = ["</a_b>", "</c-d>", "<a_b>", "</channel>", "\n", " stranger ", "<pasted_content>"]
    for _ in range(2000):
        first, second = ("".join(draw.choices(pieces, k=6)) for _ in range(2))
        typed, _ = prompts.unframed(f"Hello\n<a_b>{first}</a_b>\n<c-d x>{second}</c-d>\nThanks")
        assert typed.split() == ["Hello", "Thanks"]


def test_vscode_may_name_a_tool_by_its_id():
    client = vscode.VsCode({})
    assert client.action("copilot_readFile", {}) == client.action("read_file", {}) != "unknown"
    assert client.action("copilot_sendMail", {}) == "unknown"
