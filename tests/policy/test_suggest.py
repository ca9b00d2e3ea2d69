"""`policy suggest`, and the schema for editors."""

import json
import tomllib
from functools import partial

import jsonschema
import pytest

from flowseal.cli.policy.editor_schema import json_schema
from flowseal.cli.policy.suggest import suggest
from flowseal.places.shipped import shipped
from support.stage import Stage, header


def test_applying_the_diff_lets_the_refused_call_through_unless_that_would_leak(tmp_path, printed):
    with Stage(tmp_path) as stage:
        suggested = partial(printed, "suggest", policy=stage.policy, state=stage.state)
        wanted, notes = stage.decoy(), stage.folder_named("notes")
        stage.start(
            header("none")
            + "# my comment\n"
            + stage.server("web")
            + stage.server("files", read=[notes])
            + stage.custodian("mail", stage.decoy(), rules="")
        )
        for server in ("web", "files"):
            assert stage.client(server).call(f"{server}_dial", {"port": wanted.port}).is_error
        refused = json.loads(suggested("files", "--json"))
        assert refused["diff"] == ""
        assert str(notes) in refused["left_out"][0]
        stage.stop()

        for server in ("web", "mail"):
            assert "\n@@ " in suggested(server)
            proposed = json.loads(suggested(server, "--json"))
            stage.write_policy(proposed["policy"])
            assert "Nothing to suggest" in suggested(server)
        assert wanted.heard == []
        assert "# my comment" in stage.policy.read_text()
        rules = tomllib.loads(stage.policy.read_text())["servers"]["mail"]["tools"]
        assert (rules["read_mail"], rules["send_mail"]) == ({"kind": "read"}, {"kind": "write"})
        assert not stage.start().client("new").call("web_dial", {"port": wanted.port}).is_error


def test_a_refused_request_opens_for_its_tool_alone_unless_it_only_gets(load):
    text = '[servers.s]\ncommand = ["true"]\ncustodians = ["https://a.example"]\n'
    policy = load(text)
    tools = {"send": {"inputSchema": {"properties": {"to": {}, "bcc": {}, "body": {}}}}}
    denials = [
        ("send", f'To reach it, add "{request}" to the `requests` of the server.')
        for request in ("POST /v1/threads/a17/send", "GET /v1/me")
    ]
    server = tomllib.loads(suggest(policy, text, policy.servers["s"], tools, denials).text)
    assert server["servers"]["s"]["requests"] == ["GET /v1/me"]
    assert server["servers"]["s"]["tools"]["send"] == {
        "kind": "write",
        "to": "[args.to, args.bcc]",
        "requests": ["POST /v1/threads/*/send"],
    }


def test_a_comment_above_the_next_server_stays_there(load):
    following = '\n# About t.\n[servers.t]\ncommand = ["true"]\n'
    text = '[servers.s]\ncommand = ["true"]\ncustodians = ["https://a.example"]\n' + following
    policy, tools = load(text), {"get": {"inputSchema": {}}}
    denials = [("get", 'To reach it, add "GET /me" to the `requests` of the server.')]
    suggested = suggest(policy, text, policy.servers["s"], tools, denials).text
    assert suggested.endswith(following)
    assert {"requests", "tools"} <= tomllib.loads(suggested)["servers"]["s"].keys()


def test_the_published_schema_is_current():
    published = json.loads((shipped("policies") / "policy.schema.json").read_text())
    assert published == json_schema(), "run: flowseal policy schema > policies/policy.schema.json"


@pytest.mark.parametrize("path", sorted(shipped("policies").glob("*.toml")), ids=lambda p: p.name)
def test_the_schema_takes_each_shipped_policy_and_no_unknown_key(path):
    document = tomllib.loads(path.read_text())
    jsonschema.validate(document, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document | {"trustd": []}, json_schema())
