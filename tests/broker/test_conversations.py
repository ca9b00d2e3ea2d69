"""A conversation is a session, shared by its hooks and its calls through the gateway."""

import json
import uuid
from contextlib import closing

import pytest

from support import hooks
from support.stage import HARMLESS, MARK, SECRET


@pytest.fixture
def gateway(shared_stage):
    with closing(hooks.Gateway(shared_stage)) as gateway:
        yield gateway


def begin(stage, client="claude-code"):
    origin = {"conversation": str(uuid.uuid4()), "client": client}
    hooks.send(stage, phase="PHASE_START", origin=origin | {"start": "START_FRESH"})
    return origin


def read_file(stage, origin):
    output = json.dumps([{"type": "text", "text": SECRET}])
    read = {"kind": "KIND_READ", "tool": "Read", "paths": [str(stage.notes / "diary")]}
    hooks.send(stage, phase="PHASE_AFTER", origin=origin, output_json=output, **read)


def searches(stage, gateway, query, meta=None):
    before = len(stage.web.heard)
    gateway.call("web_search", {"query": query}, meta)
    return len(stage.web.heard) > before


def test_threads_on_one_gateway_are_sessions_of_their_own(shared_stage, gateway):
    one, other = ({"threadId": str(uuid.uuid4())} for _ in range(2))
    gateway.call("inbox_read_mail", shared_stage.inbox((MARK, SECRET)), one)
    assert not searches(shared_stage, gateway, SECRET, one)
    assert searches(shared_stage, gateway, HARMLESS, one)
    assert searches(shared_stage, gateway, SECRET, other)


def test_a_call_that_a_hook_announced_is_judged_against_its_conversation(shared_stage, gateway):
    reader, other = begin(shared_stage), begin(shared_stage)
    read_file(shared_stage, reader)
    for origin, arrives in ((reader, False), (other, True)):
        use = str(uuid.uuid4())
        event = {"kind": "KIND_GATEWAY", "tool": "mcp__flowseal__web_search"}
        hooks.send(shared_stage, phase="PHASE_BEFORE", origin=origin | {"tool_use": use}, **event)
        assert searches(shared_stage, gateway, SECRET, {"claudecode/toolUseId": use}) == arrives


def test_an_untied_call_is_judged_against_every_live_conversation(shared_stage, gateway):
    read_file(shared_stage, begin(shared_stage))
    assert not searches(shared_stage, gateway, SECRET)
    assert searches(shared_stage, gateway, HARMLESS)


def test_what_an_untied_call_reads_taints_every_live_conversation(shared_stage, gateway):
    live = begin(shared_stage)
    gateway.call("inbox_read_mail", shared_stage.inbox((MARK, SECRET)))
    search = {"phase": "PHASE_BEFORE", "kind": "KIND_SEARCH", "tool": "WebSearch"}
    search["arguments_json"] = json.dumps({"query": SECRET})
    assert "blocked" in hooks.send(shared_stage, origin=live, **search)["reason"]
    later = hooks.send(shared_stage, origin=begin(shared_stage), **search)
    assert later["decision"] == "DECISION_ALLOW"
