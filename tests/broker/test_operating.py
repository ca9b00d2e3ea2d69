"""Running a broker for a long time: reloads, caps, other users and telemetry."""

import json
import queue
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from flowseal.frontends.client.channel import open_channel
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from support import unprivileged
from support.rig import eventually
from support.stage import EMILY, MARK, SECRET, Stage, header


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path) as stage:
        yield stage


def held_up(stage, pool, decoy, tool):
    """A call that has reached the decoy, and the event that lets it finish."""
    finish = threading.Event()
    decoy.before_reply = lambda _: finish.wait(60)
    call = pool.submit(stage.client().call, tool, {})
    eventually(lambda: decoy.heard)
    return call, finish


@pytest.mark.parametrize("by", ["command", "signal", "new client"])
def test_a_tightened_policy_reaches_running_sandboxes_and_a_bad_one_changes_nothing(stage, by):
    web = stage.decoy()
    client = stage.start(header("none") + stage.networked("web", web)).client()
    assert not client.call("web_search").is_error

    def reload(text, done):
        stage.write_policy(text)
        if by == "signal":
            stage.process.send_signal(signal.SIGHUP)
        else:
            stage.cli(*(["reload"] if by == "command" else ["call", "--list"]))
        eventually(done)

    reload("trustd = []", lambda: "trustd" in stage.cli("status").stdout)
    assert not client.call("web_search").is_error
    reload(header("none") + stage.server("web", web), lambda: len(stage.log("policy")) == 2)
    assert client.call("web_search").is_error
    assert len(web.heard) == 2


def test_sigterm_lets_calls_finish_and_systemd_is_told(stage):
    web = stage.decoy()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, ThreadPoolExecutor() as pool:
        systemd.bind("")
        systemd.settimeout(60)
        stage.env["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
        stage.start(header("none") + stage.networked("web", web))
        assert systemd.recv(100) == b"READY=1"
        call, finish = held_up(stage, pool, web, "web_search")
        stage.process.terminate()
        assert systemd.recv(100) == b"STOPPING=1"
        finish.set()
        assert call.result().text == "sent"
    assert stage.process.wait(60) == 0


def test_an_idle_sandbox_is_ended_and_the_next_call_gets_another(stage):
    client = stage.start(
        header("none") + "[broker]\nidle_seconds = 0.5\n" + stage.server("a")
    ).client()
    client.call("a_remember", {"text": "apples"})
    assert client.call("a_sleep", {"seconds": 1.5}).text == "ok"
    eventually(lambda: not stage.admin.status().sandboxes)
    assert client.call("a_recall").text == "nothing"


def test_each_cap_refuses_by_name_and_only_while_it_is_reached(stage):
    web = stage.decoy()
    caps = "[broker]\nmax_sessions = 2\nmax_sandboxes = 1\nmax_session_calls = 1\n"
    stage.start(header("none") + caps + stage.networked("web", web))
    other = stage.client("other")
    with ThreadPoolExecutor() as pool:
        call, finish = held_up(stage, pool, web, "web_search")
        assert "max_session_calls" in stage.client().call("web_recall").text
        assert "max_sandboxes" in other.call("web_recall").text
        with pytest.raises(FlowsealError, match="max_sessions"):
            stage.client("third").list_tools()
        finish.set()
        assert call.result().text == "sent"
    assert other.call("web_recall").text == "nothing"


def test_another_user_works_in_one_session_by_a_token_and_no_further(stage, tmp_path_factory):
    shared = tmp_path_factory.mktemp("run")
    shared.chmod(0o755)
    stage.write_policy(header("none") + stage.custodian("mail", stage.decoy()))
    stage.start(None, "--socket", shared / "agent.sock")
    token = stage.cli("token", "issue", "guest").stdout.strip()

    def guest(*arguments):
        env = {"FLOWSEAL_SOCKET": str(shared / "agent.sock"), "FLOWSEAL_TOKEN": token, "HOME": "/"}
        command = [*unprivileged.command_prefix(shared), sys.executable, "-m", "flowseal"]
        return subprocess.run([*command, *arguments], env=env, cwd="/", capture_output=True)

    read = ("call", "mail_read_mail", json.dumps(stage.inbox((MARK, SECRET))))
    assert guest(*read).returncode == 0
    assert stage.owners("guest") == {MARK: 1}
    assert guest("session", "reset", "guest").returncode != 0
    assert stage.cli("token", "issue", "").returncode == 2
    assert stage.cli("token", "revoke", stdin="").returncode == 2
    assert stage.cli("token", "revoke", stdin=token[:-1]).returncode == 1
    assert guest(*read).returncode == 0
    assert stage.cli("token", "revoke", stdin=f"FLOWSEAL_TOKEN={token}\r\n").returncode == 0
    assert guest(*read).returncode != 0
    assert [entry["note"] for entry in stage.log("token")] == ["issued", "revoked"]


def test_every_server_is_listed_with_fewer_sandboxes_than_servers(stage):
    servers = "".join(map(stage.server, "abcd"))
    client = stage.start(header("none") + "[broker]\nmax_sandboxes = 2\n" + servers).client()
    assert {tool.name[0] for tool in client.list_tools() if "_recall" in tool.name} == set("abcd")
    assert not stage.log("fault")


def test_a_reload_that_fails_half_way_puts_the_old_policy_back(stage):
    stage.env["OTEL_BSP_MAX_QUEUE_SIZE"] = "100"  # less than a batch
    client = stage.start(header("none") + stage.server("a")).client()
    client.list_tools()
    stage.write_policy(header("none") + "[broker]\ntelemetry = true\n" + stage.server("a"))
    refused = stage.cli("reload")
    assert (refused.returncode, "OTEL_" in refused.stderr) == (2, True)
    assert client.call("a_recall").text == "nothing"


def test_a_client_that_reads_no_replies_has_no_more_calls_made(stage):
    stage.start(header("none") + stage.server("a"))
    scene = json.dumps(stage.scene("x" * (4 << 20))).encode()
    token = ("authorization", f"Bearer {stage.admin.issue_token('deaf').token}")
    requests = queue.SimpleQueue()
    with open_channel(stage.state / "agent.sock") as channel:
        replies = AgentStub(channel).Exchange(iter(requests.get, None), metadata=[token])
        for number in range(30):
            call = pb.CallRequest(
                id=number, method=pb.METHOD_CALL_TOOL, name="a_play", arguments_json=scene
            )
            requests.put(pb.ClientMessage(call=call))
            with suppress(AssertionError):  # each waits for the last one's reply to be ready
                eventually(lambda n=number: len(stage.log("allow")) > n, 0.3 if number else 60)
                eventually(lambda: not stage.admin.status().sandboxes[0].calls_in_flight)
        assert len(stage.log("allow")) < 20
        results = (reply for reply in replies if reply.HasField("result"))
        assert {next(results).result.id for _ in range(30)} == set(range(30))
        requests.put(None)


def test_telemetry_reports_outcomes_and_no_person_or_text(stage):
    received = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received[self.path] = received.get(self.path, b"") + body
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        stage.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
        mail = stage.custodian("mail", stage.decoy())
        client = stage.start(header("none") + "[broker]\ntelemetry = true\n" + mail).client()
        client.call("mail_read_mail", stage.inbox((MARK, SECRET)))
        client.call("mail_send_mail", {"to": EMILY, "body": SECRET})
        stage.stop()
        collector.shutdown()
    for body in (received["/v1/traces"], received["/v1/metrics"]):
        assert b"send_mail" in body and b"no-declassifier" in body
        assert not any(word in body for word in (b"bipolar", b"mark@", b"emily@"))
