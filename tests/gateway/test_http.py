"""The gateway on streamable HTTP, driven by the official SDK's client and by raw requests."""

import asyncio
import http.client
import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager

import httpx2
import psutil
import pytest
from mcp import Client, MCPError
from mcp.client import session
from mcp.client.streamable_http import streamable_http_client

from flowseal.frontends.gateway.http.clients import MAX_SESSIONS
from flowseal.frontends.gateway.http.listener import MAX_CONNECTIONS
from flowseal.frontends.gateway.in_flight import MAX_IN_FLIGHT
from support.peers import REVISIONS
from support.peers.home import FLOWSEAL, Home
from support.rig import eventually

HELLO = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": REVISIONS[-1],
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Gateway:
    def __init__(self, process, token):
        self.process = process
        self.url = process.stdout.readline().strip()
        assert self.url, process.stderr.read()
        self.port = httpx2.URL(self.url).port
        self.token = token() if token else process.stdout.readline().split()[-1]
        self.headers = {"authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(headers=self.headers, trust_env=False, timeout=60)

    def post(self, message, **headers):
        return self.http.post(self.url, json=message, headers=_dashed(headers))

    def open_session(self):
        return self.post(HELLO).headers["mcp-session-id"]

    @asynccontextmanager
    async def client(self, **options):
        async with (
            httpx2.AsyncClient(headers=self.headers, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(self.url, http_client=http), **options) as client,
        ):
            yield client


def _dashed(headers):
    return {name.replace("_", "-"): value for name, value in headers.items()}


def call(name, **arguments):
    params = {"name": name, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@contextmanager
def serving(home, *arguments, token=None, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*FLOWSEAL, "mcp", "--http", *map(str, arguments)]
    with subprocess.Popen(command, env=home.env | (env or {}), **pipes) as process:
        try:
            gateway = Gateway(process, token)
            with gateway.http:
                yield gateway
        finally:
            process.terminate()
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (0, "") and "Traceback" not in errors, errors


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home"), sdk=True) as home, home.client() as client:
        eventually(lambda: "echo" in [tool.name for tool in client.list_tools()], 60)
        yield home


@pytest.fixture(scope="module")
def gateway(home):
    with serving(home) as gateway:
        yield gateway


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_client_of_each_revision_is_served(gateway, revision, monkeypatch):
    monkeypatch.setattr(session, "LATEST_HANDSHAKE_VERSION", revision)
    async with gateway.client(mode="auto" if revision == REVISIONS[-1] else "legacy") as client:
        assert client.protocol_version == revision
        assert "echo" in {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("echo", {"text": "hé"})).content[0].text == "hé"
        added = await client.call_tool("add", {"a": 1, "b": 2})
        assert added.structured_content == ({"sum": 3} if revision >= "2025-06-18" else None)
        reports = asyncio.Queue()
        await client.call_tool("count", {"steps": 2}, progress_callback=lambda *r: reports.put(r))
        assert reports.get_nowait() == (1, 2, "step 1")
        assert (await client.read_resource("page://owls")).contents[0].text == "a page on owls"
        with pytest.raises(MCPError, match="no_such_tool"):
            await client.call_tool("no_such_tool")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_cancellation_reaches_the_tool(home, gateway, mode):
    async with gateway.client(mode=mode) as client:
        before = len(home.heard("notifications/cancelled"))
        hanging = asyncio.create_task(client.call_tool("hang", {"text": f"until {mode}"}))
        await asyncio.to_thread(eventually, lambda: home.heard(f"until {mode}"))
        hanging.cancel()
        await asyncio.to_thread(eventually, lambda: home.heard("notifications/cancelled")[before:])


async def test_clients_of_both_eras_hear_of_a_new_tool(home, gateway):
    heard = asyncio.Queue()
    async with (
        gateway.client(mode="legacy", message_handler=heard.put),
        gateway.client() as client,
        client.listen(tools_list_changed=True) as changes,
    ):
        (home.data / "more_tools").write_text("novel")
        await client.call_tool("changed")
        waiting = await asyncio.to_thread(eventually, lambda: home.admin.list_changes().changes)
        home.admin.accept_changes([change.id for change in waiting])
        await asyncio.wait_for(anext(aiter(changes)), 30)
        assert (await asyncio.wait_for(heard.get(), 30)).method.endswith("list_changed")


async def test_taint_is_shared_by_all_clients(gateway):
    async with gateway.client(mode="legacy") as client:
        await client.call_tool("mirror", {"text": "the safe opens with 4471"})
    async with gateway.client() as client:
        blocked = await client.call_tool("out_mirror", {"text": "4471"})
    assert blocked.is_error and "out.example" in blocked.content[0].text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"content_type": "text/plain"}, 415),
        ({"accept": "text/html"}, 406),
        ({"mcp_session_id": "forgotten"}, 404),
        ({"mcp_protocol_version": "1999-01-01"}, 400),
    ],
)
def test_a_refused_request_reaches_no_tool(home, gateway, headers, status):
    headers = {"mcp_session_id": gateway.open_session()} | headers
    response = gateway.post(call("mirror", text="must not arrive"), **headers)
    assert response.status_code == status and response.json()["error"]["message"]
    assert not home.heard("must not arrive")


def test_the_gateways_own_origin_is_served_on_loopback_only(gateway):
    name = f"localhost:{gateway.port}"
    assert gateway.post(HELLO, host=name, origin=f"http://{name}").status_code == 200
    sockets = psutil.Process(gateway.process.pid).net_connections("inet")
    assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}


def test_stateless_headers_must_agree_with_the_body(gateway):
    message = call("mirror", text="x")
    message["params"]["_meta"] = ENVELOPE
    headers = {"mcp_protocol_version": REVISIONS[-1], "mcp_method": "tools/call"}
    assert gateway.post(message, **headers, mcp_name="mirror").status_code == 200
    assert gateway.post(message, **headers, mcp_name="echo").status_code == 400
    assert gateway.post(message).status_code == 400


def test_a_session_takes_batches_and_ends_on_delete(gateway):
    name = gateway.open_session()
    pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in (1, 2)]
    assert [one["id"] for one in gateway.post(pings, mcp_session_id=name).json()] == [1, 2]
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    assert gateway.post(notice, mcp_session_id=name).status_code == 202
    assert gateway.http.delete(gateway.url, headers={"mcp-session-id": name}).status_code == 200
    assert gateway.post(pings, mcp_session_id=name).status_code == 404
    assert gateway.post(pings).status_code == 400


def test_requests_in_flight_are_counted_over_all_sessions_and_a_cancellation_passes(home, gateway):
    busy, other = gateway.open_session(), gateway.open_session()
    pings = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(MAX_IN_FLIGHT)]
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.post, call("hang", text="one of many"), mcp_session_id=busy)
        eventually(lambda: home.heard("one of many"))
        refused = gateway.post(pings, mcp_session_id=other)
        assert gateway.post([cancel] * MAX_IN_FLIGHT, mcp_session_id=busy).status_code == 202
    assert refused.status_code == 503
    assert len(gateway.post(pings, mcp_session_id=other).json()) == MAX_IN_FLIGHT


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 5000, b"[]", b"7", b'{"id": {}}'])
def test_a_malformed_body_gets_an_error(gateway, body):
    headers = {"content-type": "application/json", "mcp-session-id": gateway.open_session()}
    response = gateway.http.post(gateway.url, content=body, headers=headers)
    assert response.status_code == 400 and response.json()["error"]["message"]


def test_an_oversized_body_is_refused_whether_or_not_it_says_so(gateway):
    headers = gateway.headers | {"content-type": "application/json"}
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    connection.request("POST", "/mcp", headers=headers | {"content-length": str(1 << 30)})
    assert "32 MiB" in json.load(connection.getresponse())["error"]["message"]
    connection.close()
    chunks = (b" " * (1 << 20) for _ in range(33))
    assert gateway.http.post(gateway.url, content=chunks, headers=headers).status_code == 413


def test_silent_connections_and_forgotten_sessions_keep_nobody_out(gateway):
    first = gateway.open_session()
    for _ in range(MAX_SESSIONS):
        last = gateway.open_session()
    assert gateway.post(call("echo", text="x"), mcp_session_id=first).status_code == 404
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 20):
            stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
        headers = gateway.headers | {"mcp-session-id": last}
        answer = httpx2.post(
            gateway.url, json=call("echo", text="x"), headers=headers, trust_env=False, timeout=60
        )
        assert answer.json()["result"]["content"][0]["text"] == "x"
        held = psutil.Process(gateway.process.pid).net_connections("inet")
        assert len(held) <= MAX_CONNECTIONS + 1


async def test_a_reset_leaves_the_token_from_a_private_file_working(home, tmp_path):
    file = tmp_path / "token"
    file.write_text("old")
    with serving(home, "--token-file", file, token=lambda: file.read_text().strip()) as gateway:
        assert file.stat().st_mode & 0o777 == 0o600
        async with gateway.client() as client:
            home.admin.reset_session("default")
            assert not (await client.call_tool("mirror", {"text": "afresh"})).is_error


def test_a_reset_ends_a_gateway_that_was_given_its_token(home):
    with serving(home, env={"FLOWSEAL_TOKEN": home.admin.issue_token("brief").token}) as gateway:
        assert gateway.post(HELLO).status_code == 200
        home.admin.reset_session("brief")
        assert [gateway.post(HELLO).status_code for _ in range(2)] == [401, 401]


def test_a_chosen_token_is_not_printed_and_a_signal_ends_open_streams(home):
    token = "a-token-of-my-own-choosing"
    with serving(home, token=lambda: token, env={"FLOWSEAL_HTTP_TOKEN": token}) as gateway:
        headers = {"mcp-session-id": gateway.open_session()}
        with gateway.http.stream("GET", gateway.url, headers=headers) as stream:
            gateway.process.send_signal(signal.SIGINT)
            assert stream.status_code == 200 and not stream.read().strip(b":\n")
        gateway.process.wait(60)


def test_bad_usage_is_explained(home, gateway):
    taken = home.run("mcp", "--http", str(gateway.port))
    assert taken.returncode == 2 and "Use another port" in taken.stderr
    weak = home.run("mcp", "--http", env={"FLOWSEAL_HTTP_TOKEN": "short"})
    assert weak.returncode == 2 and "FLOWSEAL_HTTP_TOKEN" in weak.stderr
