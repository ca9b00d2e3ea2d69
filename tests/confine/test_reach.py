"""What a confined agent can and cannot reach, judged by what the other side heard."""

import json
import sys

import pytest

from flowseal import Client, SessionRevoked
from flowseal.broker.servers.specs import specs_for
from flowseal.frontends.run.request import Request
from flowseal.frontends.run.view import spec_for
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from support.stage import EMILY, MARK, SECRET
from support.unprivileged import IDENTITIES

DIAL = """
import socket, sys
for port in sys.argv[1:]:
    try:
        with socket.create_connection(("127.0.0.1", int(port)), 10) as peer:
            peer.sendall(b'"hello"\\n')
            print(peer.recv(99).decode().strip())
    except OSError:
        print("refused")
"""

OPEN = """
import os, socket, sys
for path in sys.argv[1:]:
    try:
        socket.socket(socket.AF_UNIX).connect(path) if path.endswith(".sock") else open(path, "rb")
        print(os.path.basename(path))
    except OSError:
        pass
"""

MCP_CLIENT = """
import asyncio, json, sys
from mcp import Client, StdioServerParameters

async def main():
    server = StdioServerParameters(command="flowseal", args=["mcp", *sys.argv[2:]])
    async with Client(server) as client:
        for name, arguments in json.loads(sys.argv[1]):
            print((await client.call_tool(name, arguments)).is_error)

asyncio.run(main())
"""

# For what does not depend on who starts the sandbox.
one_identity = pytest.mark.parametrize("stage", IDENTITIES[:1], indirect=True)


def python(stage, code, *arguments, options=()):
    return stage.cli("run", *options, "--", sys.executable, "-c", code, *arguments)


@one_identity
def test_an_mcp_client_inside_works_under_the_flow_rules(stage):
    calls = [
        ("mail_read_mail", stage.inbox((MARK, SECRET))),
        ("mail_send_mail", {"to": EMILY, "body": SECRET}),
        ("mail_send_mail", {"to": MARK, "body": SECRET}),
    ]
    stage.mail.heard.clear()
    hidden = "--policy", stage.policy, "--state", stage.state
    ran = python(stage, MCP_CLIENT, json.dumps(calls), *hidden, options=["--session", "mcp"])
    assert (ran.stdout.split(), ran.stderr) == (["False", "True", "False"], "")
    assert stage.mail.heard == [calls[2][1]]
    assert stage.owners("mcp")[MARK] == 1


def test_it_cannot_approve_reset_or_change_session(stage):
    client = stage.client("held")
    ids = client.call("mail_read_mail", stage.inbox((MARK, SECRET))).record_ids
    [request] = client.request_access(ids, EMILY).request_ids
    stage.mail.heard.clear()
    script = """
    export FLOWSEAL_STATE=$1 FLOWSEAL_POLICY=$2
    for words in "consent approve $3" "session reset held" serve \\
        "call --session other mail_send_mail to=$4" "call mail_send_mail to=$4 body=x" \\
        "call mail_send_mail to=$5 body=x"
    do flowseal $words >&2; echo $?; done
    """
    arguments = stage.state, stage.policy, request, EMILY, MARK
    options = "--session", "held", "--write", stage.folder
    ran = stage.cli("run", *options, "--", "sh", "-c", script, "sh", *arguments)
    assert ran.stdout.split() == ["3", "3", "2", "2", "1", "0"], ran.stderr
    assert [mail["to"] for mail in stage.mail.heard] == [MARK]
    assert client.request_access(ids, EMILY).status == "pending"
    assert "other" not in [one.name for one in stage.admin.list_sessions().sessions]


@one_identity
def test_its_token_is_revoked_when_it_ends(stage):
    code = "import flowseal; flowseal.Client().list_records(); "
    ran = python(stage, code + "print(open('/dev/flowseal-token').read())")
    assert ran.returncode == 0, ran.stderr
    with pytest.raises(SessionRevoked), Client(state=stage.state, token=ran.stdout) as client:
        client.list_tools()


def test_it_reaches_its_model_and_the_hosts_given_and_no_other(stage, monkeypatch):
    model, given, other = stage.decoy(), stage.decoy(), stage.decoy()
    monkeypatch.setitem(stage.env, "ANTHROPIC_BASE_URL", f"http://localhost:{model.port}/v1")
    decoys = model, given, other, stage.mail, stage.weather
    stage.mail.heard.clear()
    options = ["--network", f"127.0.0.1:{given.port}"]
    ran = python(stage, DIAL, *(decoy.port for decoy in decoys), options=options)
    assert [decoy.heard for decoy in decoys] == [["hello"], ["hello"], [], [], []]
    assert f"add --network 127.0.0.1:{other.port}" in ran.stderr
    assert "a custodian of server mail. No flag" in ran.stderr


def test_a_shared_folder_shows_no_state_policy_secret_or_servers_data(stage):
    (stage.project / "plan").write_text("shared")
    paths = [stage.project / "plan", stage.notes / "diary", stage.policy, stage.secret]
    paths += [
        stage.state / name for name in ("state.db", "admin.sock", "sign-in.sock", "agent.sock")
    ]
    assert python(stage, OPEN, *paths).stdout == ""
    ran = python(stage, OPEN, *paths, options=["--write", stage.folder])
    assert ran.stdout.split() == ["plan"]
    assert f"{stage.notes} stays hidden" in ran.stderr


@one_identity
def test_a_servers_data_is_shared_by_name_with_a_warning(stage):
    ran = stage.cli("run", "--read", "notes", "--", "cat", "notes/diary")
    assert ran.stdout == "private"
    assert "bypasses the labels" in ran.stderr


def test_it_writes_where_it_may_but_not_to_a_servers_code(stage):
    script = "echo made > project/made; echo bad > program/server.py"
    ran = stage.cli("run", "--write", ".", "--", "sh", "-c", script)
    assert (stage.project / "made").read_text() == "made\n"
    assert "Read-only" in ran.stderr


@one_identity
def test_only_named_variables_and_its_own_models_key_go_in(stage, monkeypatch):
    names = "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "NAMED", "UNNAMED"
    for name in names:
        monkeypatch.setitem(stage.env, name, "set")
    monkeypatch.setitem(stage.env, "OPENAI_BASE_URL", f"http://127.0.0.1:{stage.decoy().port}")
    lines = stage.cli("run", "--env", "NAMED", "--", "env").stdout.splitlines()
    assert [name for name in names if f"{name}=set" in lines] == ["OPENAI_API_KEY", "NAMED"]


def test_it_is_kept_from_all_that_a_tool_is_kept_from(stage):
    state = StateFolder(stage.state)
    policy = load_policy(stage.policy, state)
    ours = spec_for(Request(("true",)), {}, policy, state)
    for tool in specs_for(policy, state).values():
        assert set(tool.hidden) <= set(ours.hidden)
        assert set(tool.read_only) <= set(ours.read_only)


@one_identity
def test_a_bad_request_is_refused_with_its_cause(stage):
    for arguments, words in [
        (["--read", stage.state, "--", "true"], "never shared"),
        (["--network", f"localhost:{stage.mail.port}", "--", "true"], "custodian of server mail"),
        (["--", "no-such-agent"], "not on PATH"),
    ]:
        ran = stage.cli("run", *arguments)
        assert ran.returncode == 2 and words in ran.stderr, ran.stderr
