"""Servers with every feature and fault at once, and what a client should get from them."""

from support.peers.scripts import BROKEN, OBJECT, listing, reads, says, script, tools

SOUND = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"n": {"$ref": "#/definitions/N"}, "id": {"type": "string", "pattern": "^\\w+$"}},
    "definitions": {"N": {"type": "integer"}},
    "required": ["n"],
}
UNSOUND = {
    "dangling": {"properties": {"n": {"$ref": "#/$defs/Nothing"}}},
    "remote": {"properties": {"n": {"$ref": "https://schemas.example/n.json"}}},
    "circular": {"properties": {"n": {"$ref": "#/properties/n"}}},
    "unclosed": {"properties": {"s": {"pattern": "(["}}},
    "pythonic": {"properties": {"s": {"pattern": "(?P<a>x)\\_"}}},
    "lettered": {"properties": {"s": {"pattern": "\\p{L}"}}},
    "dialect": {"$schema": "https://schemas.example/mine"},
    "typo": {"properties": {"n": {"type": "int"}}},
    "empty": {"properties": {"s": {"enum": []}}},
    "nullable": {"properties": {"s": {"nullable": True}}},
    "old": {"id": "mine", "properties": {"n": {"minimum": 0, "exclusiveMinimum": True}}},
    # Sound, but the TypeScript SDK would check the second's results by the first.
    "twin1": {"$id": "urn:result", "required": ["other"]},
    "twin2": {"$id": "urn:result", "required": ["n"]},
}
ICONS = [{"src": "data:image/png;base64,AA==", "sizes": ["any"]}]
NOTES = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-01T00:00:00Z"}
SHOWN = {"title": "Shown", "description": "Described.", "icons": ICONS}
BLOCKS = [
    {"type": "resource_link", "uri": "made://linked", "name": "linked", "annotations": NOTES},
    {"type": "resource", "resource": {"uri": "made://embedded", "text": "old"}},
    {"type": "image", "data": "AA==", "mimeType": "image/png"},
]
PROGRESS = {"method": "notifications/progress", "params": {"progress": 1, "message": "half"}}
UPDATED = {"method": "notifications/resources/updated", "params": {"uri": "note://1"}}
ADVICE = "Call sum first.\nThen rest."

FULL = {
    "tools/list": tools(
        {"name": "sum", "outputSchema": SOUND, "annotations": {"readOnlyHint": True}, **SHOWN},
        nextCursor="2",
    ),
    "tools/list 2": tools("links", "touch"),
    "tools/call sum": says("3", structuredContent={"n": 3}),
    "tools/call links": {"result": {"content": BLOCKS}},
    "tools/call touch": says("ok") | {"notify": [PROGRESS, UPDATED], "sleep": 0.1},
    "prompts/list": listing("prompts", {"name": "first", **SHOWN}, nextCursor="2"),
    "prompts/list 2": listing("prompts", {"name": "greet", "arguments": [{"name": "who"}]}),
    "prompts/get greet": listing("messages", {"role": "user", "content": BLOCKS[1]}),
    "prompts/get first": {"error": {"code": 4001, "message": "Not today"}},
    "resources/list": listing("resources", {"uri": "note://1", "name": "one"}, nextCursor="2"),
    "resources/list 2": listing(
        "resources", {"uri": "note://2", "name": "two", "annotations": NOTES, "size": 3, **SHOWN}
    ),
    "resources/templates/list": listing(
        "resourceTemplates", {"uriTemplate": "page://{topic}", "name": "page", **SHOWN}
    ),
    **reads("note://1", "one"),
    **reads("page://owls", "owls"),
    **reads("made://linked", "linked"),
    **reads("made://embedded", "new"),
    "completion/complete": {"result": {"completion": {"values": ["owls"], "hasMore": False}}},
}
FAULTY = {
    "schemas": {
        "tools/list": tools(*({"name": n, "outputSchema": OBJECT | s} for n, s in UNSOUND.items())),
        "tools/call": says("3", structuredContent={"n": 3}),
        "tools/call twin1": says("3", structuredContent={"other": 3}),
    },
    "erring": dict.fromkeys(("prompts/list", "resources/list", "resources/templates/list"), BROKEN),
    "dying": {"resources/templates/list": {"exit": 1}},
    "mute": {"prompts/list": {"sleep": 0}},
    "stuck": {"resources/templates/list": {"sleep": 600}},
    "toolless": {"tools/list": BROKEN, "prompts/list": listing("prompts", {"name": "kept"})},
    "torn": {
        "tools/list": tools("torn", {"name": 7}, nextCursor="2"),
        "tools/list 2": BROKEN,
        "resources/list": listing(
            "resources",
            {"name": "no uri"},
            {"uri": "torn://1", "name": "1", "annotations": {"lastModified": "yesterday"}},
            nextCursor="2",
        ),
        "resources/list 2": BROKEN,
    },
    "looping": {"tools/list": tools("looping", nextCursor="same")},
    "chatty": {"tools/call": says("chatty") | {"line": 'working... {"50%\rMESSAGEdone\n'}},
}
WORKING = [*UNSOUND, *(name for name in FAULTY if name not in ("schemas", "toolless"))]


def gather(troupe):
    """The one that works comes last, so that no order favours it."""
    for name, steps in FAULTY.items():
        troupe.add(name, script(name, steps))
    troupe.add("full", script("full", FULL, ADVICE))
    troupe.start().client().list_tools()
    return troupe


def assert_same(direct, relayed):
    """Each is what one client script saw: of `full` alone, and of the gateway."""
    assert direct.pop("instructions") == ADVICE
    assert ADVICE in relayed.pop("instructions").partition("the server full")[2]
    others = {}
    for kind in ("tools", "prompts", "resources", "resourceTemplates"):
        theirs = direct.pop(kind)
        assert theirs and [one for one in relayed[kind] if one in theirs] == theirs
        others[kind] = {one["name"] for one in relayed.pop(kind) if one not in theirs}
    assert relayed == direct
    assert (direct["updated"], direct["progress"]) == (["note://1"], ["half"])
    assert direct["errors"] == [4001, -32002]
    assert others["tools"] > set(WORKING)
    assert (others["prompts"], others["resources"]) == ({"kept"}, {"1"})
