"""Flow rule 2, and the broker's own life: tokens, resets, crashes and restarts."""

import json
import stat

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import socket_target
from flowseal.v1 import admin_pb2, admin_pb2_grpc, agent_pb2, agent_pb2_grpc
from support.rig import eventually
from support.stage import HARMLESS, MARK, SECRET, delivered, each_identity, header


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_taint_follows_the_sessions_name_and_no_other(agent):
    agent.read_mail()
    agent.client.close()
    leak = json.dumps({"query": SECRET})
    assert agent.stage.cli("call", "web_search", leak, "--session", agent.session).returncode == 1
    assert {"query": SECRET} not in agent.stage.web.heard
    assert agent.stage.cli("call", "web_search", leak, "--session", "other").returncode == 0
    agent.stage.web.heard.remove({"query": SECRET})


def test_each_session_keeps_a_sandbox_of_its_own(agent):
    agent.call("pure_remember", {"text": "apples"})
    assert agent.call("pure_recall").text != "nothing"
    assert agent.stage.client("another").call("pure_recall").text == "nothing"


def test_a_reset_revokes_tokens_ends_sandboxes_and_empties_the_session(agent):
    stage = agent.stage
    agent.read_mail()
    [box] = [box for box in stage.admin.status().sandboxes if box.session == agent.session]
    process = psutil.Process(box.pid)
    listed = json.loads(stage.cli("session", "list", "--json").stdout)["sessions"]
    held = {"name": agent.session, "records": 1, "owners": {MARK: 1}, "sandboxes": 1}
    assert held | {"integrity": "weaker mode"} in listed

    assert stage.cli("session", "reset", agent.session).returncode == 0
    assert not alive(process)
    with pytest.raises(FlowsealError, match="reset"):
        agent.searches(SECRET)
    fresh = stage.client(agent.session)
    assert delivered(stage.mail, lambda: fresh.call("mail_send_mail", {"body": SECRET}))


def test_resetting_an_unknown_session_says_so(shared_stage):
    result = shared_stage.cli("session", "reset", "nobody")
    assert result.returncode == 2
    assert "no session 'nobody'" in result.stderr


def test_the_agent_socket_needs_a_token_and_issues_none(shared_stage):
    with grpc.insecure_channel(socket_target(shared_stage.state / "agent.sock")) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as refused:
            admin_pb2_grpc.AdminStub(channel).IssueToken(admin_pb2.IssueTokenRequest())
        assert refused.value.code() == grpc.StatusCode.UNIMPLEMENTED

        call = agent_pb2_grpc.AgentStub(channel).Call
        request = agent_pb2.CallRequest(method=agent_pb2.METHOD_CALL_TOOL, name="pure_recall")
        for metadata in ([], [("authorization", "Bearer fls_guess")]):
            with pytest.raises(grpc.RpcError) as refused:
                call(request, metadata=metadata)
            assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
        token = shared_stage.admin.issue_token("raw").token
        answer = call(request, metadata=[("authorization", f"Bearer {token}")])
        assert json.loads(answer.result_json)["content"][0]["text"] == "nothing"


def test_a_second_broker_and_a_client_of_another_policy_are_refused(shared_stage):
    second = shared_stage.cli("serve")
    assert second.returncode == 1
    assert f"process {shared_stage.process.pid}" in second.stderr
    other = shared_stage.cli("status", "--policy", shared_stage.folder / "other.toml")
    assert other.returncode == 2
    assert "other.toml" in other.stderr
    status = shared_stage.cli("status", "--json")
    assert json.loads(status.stdout)["pid"] == shared_stage.process.pid


def test_the_state_folder_is_private(shared_stage):
    assert stat.S_IMODE(shared_stage.state.stat().st_mode) == 0o700


@each_identity
def test_after_kill_9_nothing_survives_and_every_label_holds(agents, stage):
    new_agent = agents()
    agent, reader = new_agent(), new_agent()
    note = {"path": str(stage.notes / "note.txt")}
    agent.call("pure_spawn")
    agent.read_mail()
    agent.call("files_write_file", {**note, "text": SECRET})
    family = psutil.Process(stage.process.pid).children(recursive=True)
    assert any("time.sleep(200)" in " ".join(one.cmdline()) for one in family)

    stage.kill()
    eventually(lambda: not any(map(alive, family)))
    assert stage.cli("status").returncode == 3

    stage.start()
    assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(agent.outsider, HARMLESS)
    reader.call("files_read_file", note)
    assert MARK in reader.owners


@each_identity
def test_stop_ends_the_broker_and_its_sandboxes(stage):
    stage.start(header() + stage.server("pure"))
    stage.client().call("pure_spawn")
    assert "pure" in stage.cli("status").stdout
    family = psutil.Process(stage.process.pid).children(recursive=True)
    assert stage.cli("stop").returncode == 0
    assert stage.process.wait(10) == 0
    assert not any(map(alive, family))
    assert stage.cli("stop").returncode == 3
