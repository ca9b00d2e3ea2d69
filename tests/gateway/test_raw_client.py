"""Raw JSON-RPC to the gateway, in front of a real broker."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.frontends.gateway.requests import salvage_id
from flowseal.places.folders import StateFolder
from flowseal.state.folder import claim
from flowseal.wire import rpc
from flowseal.wire.json import MAX_MESSAGE_BYTES
from support.peers.home import FLOWSEAL, Home
from support.rig import eventually


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home")) as home:
        yield home


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def call(number, name, **arguments):
    return request(number, "tools/call", name=name, arguments=arguments)


class Gateway:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.read()


@contextmanager
def running(home, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*FLOWSEAL, "mcp", *arguments]
    with subprocess.Popen(command, env=home.env, start_new_session=True, **pipes) as process:
        try:
            yield Gateway(process)
        finally:
            process.terminate()


@pytest.fixture
def gateway(home):
    with running(home) as gateway:
        yield gateway


@given(st.integers() | st.text(max_size=40), st.permutations(["jsonrpc", "method", "params"]))
def test_the_id_of_an_unreadable_request_is_found_at_either_end_and_never_inside(number, order):
    fields = {"jsonrpc": "2.0", "method": "m", "params": {"a": "x" * 3000, "id": "inner"}}
    rest = {key: fields[key] for key in order}
    for message in ({"id": number} | rest, rest | {"id": number}, rest):
        line = json.dumps(message).encode()
        assert salvage_id(line, line) == message.get("id")


def test_bad_messages_get_errors_and_the_gateway_lives_on(gateway):
    future = {rpc.REVISION_KEY: "2099-01-01", rpc.CLIENT_CAPABILITIES_KEY: {}}
    for message, number, code in [
        (b"not json", None, -32700),
        (b'{"id":3,"method":"\xff"}', 3, -32700),
        (b"7", None, -32600),
        ([], None, -32600),
        ({"id": 1, "method": "ping"}, 1, -32600),
        (request(True, "ping"), None, -32600),
        (request("a", "logging/setLevel"), "a", -32601),
        (request(1, "tools/call"), 1, -32602),
        (request(1, "tools/call", name="mirror", arguments=[1]), 1, -32602),
        (request(1, "tools/list", _meta={rpc.REVISION_KEY: "2026-07-28"}), 1, -32602),
        (request(1, "tools/list", _meta=future), 1, -32022),
        (b'{"params":' + b"[" * 5000 + b"]" * 5000 + b',"id":8}', 8, -32600),
        (call(9, "mirror", text="x" * MAX_MESSAGE_BYTES), 9, -32600),
    ]:
        answer = gateway.ask(message)
        assert (answer["id"], answer["error"]["code"]) == (number, code)
    answer = gateway.ask(call(10**30, "mirror", n=10**30))
    assert answer["id"] == answer["result"]["structuredContent"]["n"] == 10**30


def test_only_the_name_and_arguments_reach_the_tool(home, gateway):
    extra = {"title": "SMUGGLED"}
    gateway.ask(request(1, "initialize", capabilities={"roots": extra}, clientInfo=extra))
    message = call("SMUGGLED", "mirror", text="plain words")
    message["params"] |= {"_meta": {"progressToken": "SMUGGLED", **extra}, **extra}
    assert gateway.ask(message)["result"]["structuredContent"] == {"text": "plain words"}
    assert home.heard("plain words") and not home.heard("SMUGGLED")


def test_a_cancelled_call_is_cancelled_at_the_tool_and_never_answered(home, gateway):
    gateway.ask(call(0, "mirror"))
    gateway.send(call(1, "hang", text="to be cancelled"))
    eventually(lambda: home.heard("to be cancelled"))
    assert gateway.ask(request(2, "ping")) == rpc.success(2, {})
    assert gateway.ask(call(1, "mirror"))["error"]["code"] == -32600
    gateway.send(rpc.notification("notifications/cancelled", {"requestId": 1}))
    assert eventually(lambda: home.heard("notifications/cancelled"))
    assert gateway.process.communicate() == (b"", b"")
    assert gateway.process.returncode == 0


def test_a_batch_gets_one_reply(gateway):
    gateway.ask(request(0, "initialize", protocolVersion="2025-03-26"))
    batch = [call(1, "mirror"), rpc.notification("notifications/initialized"), request(2, "ping")]
    answers = gateway.ask(batch)
    while isinstance(answers, dict) and "id" not in answers:  # a server has finished starting
        answers = gateway.read()
    assert sorted(answer["id"] for answer in answers) == [1, 2]


def test_an_initialized_client_is_told_of_a_new_tool(home, gateway):
    gateway.ask(request(0, "initialize", protocolVersion="2024-11-05"))
    gateway.ask(request(1, "tools/list"))
    gateway.send(rpc.notification("notifications/initialized"))
    (home.data / "more_tools").write_text("novel")
    gateway.send(call(2, "changed"))
    changes = eventually(lambda: home.admin.list_changes().changes)
    home.admin.accept_changes([change.id for change in changes])
    messages = [gateway.read(), gateway.read()]
    assert rpc.notification("notifications/tools/list_changed") in messages


@pytest.mark.parametrize("late", [False, True], ids=["before any list", "after one"])
def test_a_servers_start_is_announced_only_if_a_list_was_given_without_it(tmp_path, late):
    """The Python SDK's client can fail on a notification that comes as it closes."""
    with Home(tmp_path) as home:
        go = home.data / "go"
        wait = ["/bin/sh", "-c", 'until [ -e "$0" ]; do sleep 0.05; done; exec "$@"', str(go)]
        policy = home.policy.read_text()
        program = f"program = [{json.dumps(sys.prefix)}, {json.dumps(sys.base_prefix)}, "
        policy = policy.replace("command = [", f"command = {json.dumps(wait)[:-1]}, ", 1)
        home.policy.write_text(policy.replace("program = [", program, 1))
        with running(home) as gateway:
            gateway.ask(request(0, "initialize", protocolVersion="2024-11-05"))
            gateway.send(rpc.notification("notifications/initialized"))
            assert gateway.ask(request(1, "tools/list") if late else call(1, "out_mirror"))["id"]
            go.touch()
            announced = rpc.notification("notifications/tools/list_changed")
            assert (gateway.ask(call(2, "mirror")) == announced) == late


def test_the_handshake_is_answered_though_the_broker_is_slow_to_start(tmp_path):
    with Home(tmp_path) as home, ExitStack() as gateways:
        with claim(StateFolder(Path(home.env["FLOWSEAL_STATE"]))):  # as by one on its way up
            gateway = gateways.enter_context(running(home))
            assert "result" in gateway.ask(request(0, "initialize", protocolVersion="2024-11-05"))
            gateway.send(request(1, "tools/list"))
        assert "mirror" in {tool["name"] for tool in gateway.read()["result"]["tools"]}


def test_a_file_of_requests_is_answered_in_full_into_a_file(home, tmp_path):
    lines = "\r\n\r\n".join(json.dumps(call(n, "out_mirror", n=n)) for n in range(1200))
    (tmp_path / "in").write_text("\ufeff" + lines)
    with (tmp_path / "in").open() as stdin, (tmp_path / "out").open("w") as stdout:
        run = home.run("mcp", "--session", "script", stdin=stdin, stdout=stdout)
    assert (run.returncode, run.stderr) == (0, "")
    answers = map(json.loads, (tmp_path / "out").read_text().splitlines())
    echoed = {answer["id"]: answer["result"]["structuredContent"]["n"] for answer in answers}
    assert echoed == {n: n for n in range(1200)}


def test_one_non_blocking_socket_serves_as_both_ends(home):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    text = "a b " * 250_000
    with ours, subprocess.Popen([*FLOWSEAL, "mcp"], env=home.env, stdin=theirs, stdout=theirs):
        theirs.close()
        ours.sendall(json.dumps(call(1, "mirror", text=text)).encode())
        ours.shutdown(socket.SHUT_WR)
        with ours.makefile("rb") as replies:
            assert json.load(replies)["result"]["structuredContent"] == {"text": text}


def test_the_gateway_exits_when_its_client_vanishes_during_a_call(gateway):
    gateway.send(call(1, "hang"))
    gateway.process.stdin.close()
    gateway.process.stdout.close()
    assert gateway.process.wait(30) == 0


@pytest.mark.parametrize("options", [(), ("--session", "reset")])
def test_after_a_reset_the_next_call_works(home, options):
    with running(home, *options) as gateway:
        gateway.ask(call(1, "mirror"))
        home.admin.reset_session("reset" if options else "default")
        assert not gateway.ask(call(2, "mirror", text="afresh"))["result"].get("isError")
    assert home.heard("afresh")


def test_the_gateway_and_the_broker_each_outlive_the_other(tmp_path):
    with Home(tmp_path) as home, running(home) as gateway:
        gateway.ask(request(0, "tools/list"))
        gateway.send(call(1, "hang", text="only once"))
        eventually(lambda: home.heard("only once"))
        home.kill_broker()
        lost = gateway.read()["result"]
        assert lost["isError"] and "not sent again" in lost["content"][0]["text"]
        assert gateway.ask(call(2, "mirror", n=2))["result"]["structuredContent"] == {"n": 2}
        assert len(home.heard("only once")) == 1

        pid = home.admin.status().pid
        os.killpg(gateway.process.pid, signal.SIGKILL)
        gateway.process.communicate(timeout=30)
        assert home.admin.status().pid == pid


def test_a_server_that_fails_is_named_once_on_stderr(tmp_path):
    with Home(tmp_path) as home:
        with home.policy.open("a") as policy:
            policy.write('[servers.broken]\ncommand = ["false"]\n')
        run = home.run("mcp", input="\n".join(json.dumps(request(n, "tools/list")) for n in (1, 2)))
    assert run.stderr.count("Server broken") == 1
    assert all(json.loads(line)["result"]["tools"] for line in run.stdout.splitlines())


def test_a_signal_ends_a_gateway_whose_client_has_stopped_reading(gateway):
    gateway.send(call(1, "hang"))
    gateway.send(call(2, "mirror", text="a b " * 100_000))
    assert gateway.process.stdout.read(1) == b"{"
    gateway.process.terminate()
    assert gateway.process.wait(30) == 0


def test_the_model_is_told_of_a_refused_policy_and_the_tools_return_once_it_is_fixed(tmp_path):
    with Home(tmp_path) as home:
        home.run("call", "--list")
        good = home.policy.read_text()
        home.policy.write_text("untrustd = []\n" + good)
        assert home.run("mcp", input="").returncode == 2
        with running(home) as gateway:
            [notice] = gateway.ask(request(1, "tools/list"))["result"]["tools"]
            refused = gateway.ask(call(2, "mirror", text="too early"))["result"]
            assert refused["isError"] and "untrustd" in refused["content"][0]["text"]
            assert "untrustd" in notice["description"]
            assert gateway.ask(call(3, notice["name"]))["result"]["isError"]
            home.policy.write_text(good)
            assert "isError" not in gateway.ask(call(4, notice["name"]))["result"]
            gateway.ask(call(5, "mirror", text="in time"))
        assert home.heard("in time") and not home.heard("too early")
        home.policy.unlink()
        assert [home.run(*c).returncode for c in (["call", "--list"], ["stop"])] == [2, 0]
