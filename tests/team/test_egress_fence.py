"""What can still leave a broker whose lease has run out, and what keeps that lease true."""

import asyncio
import socket
import socketserver
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from ipaddress import ip_address

import psutil
import pytest

from flowseal import FlowsealError
from flowseal.flow.parties import Host
from flowseal.places.folders import StateFolder
from flowseal.sandbox.network.dialling import Dialler
from flowseal.state.postgres import joining
from flowseal.state.postgres.lease import Lease
from support.networked import routes
from support.rig import eventually, toml
from support.stage import MARK, header
from support.team import Postgres, shared_postgres, team

LEASE = 6
SCHEMES = ("http", "tcp")

# Each call connects, and makes its write on that connection once the file `cue` exists.
SERVER = """
import http.client, json, os, sys, time

def send(cue, body):
    peer = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=100)
    peer.request("POST", "/", "opened")
    peer.getresponse().read()
    while not os.path.exists(cue):
        time.sleep(0.01)
    try:
        peer.request("POST", "/", body)
        return peer.getresponse().status != 200
    except OSError:
        return True

for request in map(json.loads, sys.stdin):
    params, result = request.get("params", {}), {}
    if request["method"] == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "send", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        failed = send(params["arguments"]["cue"], params["arguments"]["body"])
        result = {"content": [], "isError": failed}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Custodian(socketserver.ThreadingTCPServer):
    """Keeps connections alive. `heard` has each request's body."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.heard = self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request, _):
        with suppress(OSError), request.makefile("rb") as lines:
            for line in lines:
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
                elif line == b"\r\n":
                    self.heard.append(lines.read(length).decode())
                    request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class Scene:
    """A server for each scheme, with a custodian of its own."""

    def __init__(self, folder):
        self.program = folder / "program"
        self.program.mkdir()
        (self.program / "server.py").write_text(SERVER)
        self.custodians = {scheme: Custodian() for scheme in SCHEMES}
        self.policy = header("none") + "".join(map(self._server, SCHEMES))

    def _server(self, scheme):
        port = self.custodians[scheme].port
        return f"""
            [servers.{scheme}]
            command = {toml([sys.executable, "-I", "-S", self.program / "server.py", str(port)])}
            program = {toml([self.program])}
            prefix = "{scheme}_"
            custodians = ["{scheme}://127.0.0.1:{port}"]
            {'requests = ["*"]' * (scheme == "http")}
            tools.send = {{ kind = "write", to = "args.to" }}
        """

    def goes(self, client, scheme, body):
        arguments = {"to": MARK, "cue": str(self.program / body), "body": body}
        with suppress(FlowsealError):
            return not client.call(f"{scheme}_send", arguments).is_error
        return False

    def cue(self, body):
        (self.program / body).touch()

    def heard(self):
        return [
            [body for body in one.heard if body != "opened"] for one in self.custodians.values()
        ]

    @contextmanager
    def waiting(self, broker, body):
        """Gives a call to each server, once its tool has an open connection."""
        with ThreadPoolExecutor() as pool:
            for one in self.custodians.values():
                one.heard.clear()
            calls = [pool.submit(self.goes, broker.client(), scheme, body) for scheme in SCHEMES]
            try:
                eventually(lambda: all(one.heard for one in self.custodians.values()), 60)
                yield calls
            finally:
                self.cue(body)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    scene = Scene(folder := tmp_path_factory.mktemp("fence"))
    with team(folder, scene.policy, lease_seconds=LEASE) as (scene.a, scene.b):
        yield scene
    for custodian in scene.custodians.values():
        custodian.shutdown()
        custodian.server_close()


@contextmanager
def stopped(broker, *, whole_tree):
    """The broker is the last to go on, so that all else runs before it can notice anything."""
    top = psutil.Process(broker.process.pid)
    processes = [top, *(top.children(recursive=True) if whole_tree else ())]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes[1:]:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        time.sleep(0.5)
        top.resume()


def test_a_write_that_outlasts_a_lease_and_a_short_pause_arrives(scene):
    with scene.waiting(scene.a, "slow") as calls:
        time.sleep(LEASE)
        with stopped(scene.a, whole_tree=True):
            pass
    assert [call.result() for call in calls] == [True, True]
    assert scene.heard() == [["slow"]] * 2


@pytest.mark.parametrize("whole_tree", [False, True])
def test_a_tool_sends_nothing_once_another_broker_has_the_turn(scene, whole_tree):
    late, other = f"late-{whole_tree}", scene.b.client()
    scene.cue("next")
    with scene.waiting(scene.a, late) as calls, stopped(scene.a, whole_tree=whole_tree):
        for scheme in SCHEMES:
            assert scene.goes(other, scheme, "next")
        scene.cue(late)
    assert [call.result() for call in calls] == [False, False]
    assert scene.heard() == [["next"]] * 2

    again = scene.a.client()
    eventually(lambda: scene.goes(again, "http", "next"), 60)
    assert scene.goes(again, "tcp", "next")
    assert scene.heard() == [["next", "next"]] * 2


async def test_the_broker_neither_looks_up_nor_dials_after_its_deadline():
    async def resolver(name):
        asked.append(name)
        return [ip_address("127.0.0.1")]

    asked = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        for name in "api.test", "127.0.0.1":
            lease, host = Lease("postgresql://unused"), f"{name}:{port}"
            dialler = Dialler(routes(host, private=[host]), resolver, lease)
            (await dialler.connect(Host(name, port))).close()
            listener.accept()[0].close()
            lease.deadline = time.clock_gettime(time.CLOCK_BOOTTIME)
            with pytest.raises(FlowsealError, match="lease ran out"):
                await dialler.connect(Host(name, port))
            with pytest.raises(BlockingIOError):
                listener.accept()
    assert asked == ["api.test"]


async def test_a_crash_of_the_database_takes_back_no_renewal(tmp_path, monkeypatch):
    """A paused broker would not learn of it, and its egress would outlive the lease's row."""
    monkeypatch.setenv("FLOWSEAL_LEASE_SECONDS", str(LEASE))
    with Postgres() as postgres:
        postgres.ask("postgres", "ALTER SYSTEM SET wal_writer_delay TO '10s'")
        postgres.ask("postgres", "SELECT pg_reload_conf()")
        url, renewed = postgres.new_database(), asyncio.Event()
        async with aclosing(await joining.join(url, StateFolder(tmp_path))) as database:
            database.sharing.on_deadline.add(renewed.set)
            await renewed.wait()
            promised = postgres.ask(url, query := "SELECT expires FROM flowseal.brokers")
            postgres.stop(crash=True)
            postgres.start()
            assert postgres.ask(url, query) == promised


async def test_a_cancelled_change_of_policy_leaves_no_transaction_open(tmp_path):
    url = shared_postgres().new_database()
    async with aclosing(await joining.join(url, StateFolder(tmp_path))) as database:
        lease = database.sharing
        for steps in range(30):
            await lease.agree(f"before {steps}")
            change = asyncio.create_task(lease.agree("after"))
            for _ in range(steps):
                await asyncio.sleep(0)
            change.cancel()
            await asyncio.wait([change])
            await (connection := await lease.pool.lend(0)).execute("SELECT")
            assert not connection.is_in_transaction()
            lease.pool.take_back(connection)
