"""`flowseal login`, against oidc-provider and the official SDK's servers, all on loopback."""

import asyncio
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from flowseal.places.folders import StateFolder
from flowseal.places.logins import LoginFile
from interop.programs import node_modules
from support.certificates import Authority
from support.rig import Rig, eventually
from support.stage import header

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CLIENT_SECRET = "the-client's own secret/1234"
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
visit = runpy.run_path(str(HERE / "browser.py"))["visit"]


class Issuer:
    def __init__(self, url, journal):
        self.url, self._journal = url, journal

    def requests(self, path, **sent):
        entries = map(json.loads, self._journal.read_text().splitlines())
        return [e for e in entries if e["path"] == path and sent.items() <= e["sent"].items()]

    def tokens(self, kind):
        return {e["body"][kind] for e in self.requests("/token") if kind in e["body"]}


class Host:
    """An HTTPS server at /NAME/mcp for each name. It asks the issuer about every token."""

    def __init__(self, issuer, certificate):
        self.issuer = issuer
        self.heard, self.received, self.refused, self.dropped = [], [], [], set()
        self.latest = {}
        self._stream = self._tools().streamable_http_app()
        self._old = self._tools().sse_app(sse_path="/old/mcp", message_path="/old/messages/")
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.origin = f"https://localhost:{self._socket.getsockname()[1]}"
        options = {"log_config": None, "lifespan": "off", "timeout_graceful_shutdown": 1}
        config = uvicorn.Config(self, interface="asgi3", ssl_certfile=certificate, **options)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()

    def close(self):
        self._server.should_exit = True
        self._thread.join(30)

    async def _serve(self):
        async with (
            self._stream.router.lifespan_context(self._stream),
            httpx2.AsyncClient(auth=("resource", "resource"), trust_env=False) as self._http,
        ):
            await self._server.serve([self._socket])

    def _tools(self):
        server = MCPServer("remote", log_level="CRITICAL")

        @server.tool()
        async def say(text: str) -> str:
            self.heard.append(text)
            return text

        @server.tool()
        async def token(of: str) -> str:
            return f"you sent {self.latest[of]}"

        @server.tool()
        async def erase() -> str:
            return "erased"

        return server

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        name, body = request.url.path.split("/")[1], await request.body()
        self.received.append(f"{request.url} {request.headers} {body}")
        if response := await self._guard(name, request, body):
            return await response(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        if name == "old":
            return await self._old(scope, replay, send)
        return await self._stream(scope | {"path": "/mcp"}, replay, send)

    async def _guard(self, name, request, body):
        resource = f"{self.origin}/{name}/mcp"
        if request.url.path.endswith("/about"):
            issuers = [self.issuer.url]
            return JSONResponse({"resource": resource, "authorization_servers": issuers})
        if name == ".well-known" or (request.method, request.url.path) == ("POST", "/old/mcp"):
            return Response(status_code=405)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        asked = await self._http.post(
            f"{self.issuer.url}/token/introspection", data={"token": token}
        )
        facts = asked.json()
        challenge = f'Bearer resource_metadata="{self.origin}/{name}/about", scope='
        if facts.get("aud") != resource or token in self.dropped:
            self.refused.append(token)
            return Response(status_code=401, headers={"www-authenticate": challenge + '"read"'})
        if b'"erase"' in body and "write" not in facts["scope"].split():
            challenge += '"write", error="insufficient_scope"'
            return Response(status_code=403, headers={"www-authenticate": challenge})
        self.latest[name] = token
        return None


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    journal = tmp_path_factory.mktemp("issuer") / "journal"
    journal.touch()
    command = ["node", HERE / "issuer.mjs", node_modules("oidc", HERE / "pins"), journal]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("issuer "))
            yield Issuer(line.split()[1], journal)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def host(issuer, authority):
    host = Host(issuer, authority.issue("localhost"))
    yield host
    host.close()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, host, authority):
    """The tests run in order, and each goes on from the logins that the last one left."""

    def server(name):
        return (
            f'[servers.{name}]\nurl = "{host.origin}/{name}/mcp"\nprefix = "{name}_"\n'
            f'ca_file = "{authority.ca_file}"\n'
        )

    with Rig(tmp_path_factory.mktemp("login")) as rig:
        rig.env["BROWSER"] = f"{sys.executable} {HERE / 'browser.py'}"
        (rig.folder / "secret").write_text(CLIENT_SECRET)
        rig.start(
            f'trusted = ["{host.origin.removeprefix("https://")}"]\n'
            + header("none")
            + server("plain")
            + server("old")
            + server("brief")
            + 'oauth = { client_id = "by-hand", client_secret = "${S}", scopes = ["read", "write"],'
            + ' redirect_uri = "http://localhost/callback" }\nsecrets.S.file = "secret"\n'
        )
        yield rig


@pytest.fixture(scope="module")
def client(rig):
    return rig.client()


def log_in(rig, *arguments):
    done = rig.cli("login", *arguments, "--timeout", "100")
    assert done.returncode == 0, done.stderr
    return done


def outcome(client, tool, **arguments):
    """The text of the result, or of the error."""
    try:
        return client.call(tool, arguments).text
    except Exception as error:
        return str(error)


def problem(rig, name):
    return next(server.problem for server in rig.admin.status().servers if server.name == name)


@contextmanager
def waiting_login(rig, *arguments):
    """The command, once it has printed its URL, and that URL."""
    command = rig.argv("login", "--no-browser", *arguments)
    with subprocess.Popen(command, env=rig.env, text=True, **PIPES) as process:
        try:
            yield process, next(line for line in process.stdout if line.startswith("http")).strip()
        finally:
            process.kill()


def test_a_server_without_its_login_names_the_command(rig, client):
    for name in "plain", "old":
        eventually(lambda name=name: f"`flowseal login {name}`" in problem(rig, name), 90)
    assert "`flowseal login plain`" in outcome(client, "plain_say", text="early")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a"}}
    with subprocess.Popen(rig.argv("mcp"), env=rig.env, text=True, **PIPES) as gateway:
        request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        print(json.dumps(request), file=gateway.stdin, flush=True)
        told = json.loads(gateway.stdout.readline())["result"]["instructions"]
        gateway.communicate(timeout=60)
    assert "`flowseal login plain`" in told


def test_a_plain_url_logs_in_and_the_running_broker_takes_it_up(rig, client, host, issuer):
    log_in(rig, "plain")
    assert outcome(client, "plain_say", text="hello") == "hello"
    assert "`flowseal login old`" in outcome(client, "old_say", text="early")
    resource = f"{host.origin}/plain/mcp"
    [asked] = issuer.requests("/auth", resource=resource, code_challenge_method="S256")
    assert asked["sent"]["scope"] == "read offline_access"
    [registered] = issuer.requests("/reg")
    assert registered["sent"]["redirect_uris"] == [asked["sent"]["redirect_uri"]]
    assert issuer.requests("/token", resource=resource, grant_type="authorization_code")
    assert StateFolder(rig.state).login("plain").stat().st_mode & 0o777 == 0o600


def test_what_a_login_reads_is_the_users_alone(rig):
    servers = json.loads(rig.cli("policy", "check", "--json").stdout)["servers"]
    readers = {server["name"]: server["readers"] for server in servers}
    assert readers["plain"] == [] and readers["old"] != []


def test_a_rejected_token_is_renewed_once_for_all_and_each_call_runs_once(
    rig, client, host, issuer
):
    clients = [client, client, rig.client("other")]
    assert outcome(clients[2], "plain_say", text="warm") == "warm"
    for turn in 1, 2:
        host.dropped.add(host.latest["plain"])
        texts = [f"write {turn}.{number}" for number in range(3)]
        with ThreadPoolExecutor(3) as pool:
            said = pool.map(lambda one, text: outcome(one, "plain_say", text=text), clients, texts)
            assert list(said) == texts
        assert [host.heard.count(text) for text in texts] == [1, 1, 1]
        renewals = issuer.requests("/token", grant_type="refresh_token")
        assert [entry["status"] for entry in renewals] == [200] * turn
    assert renewals[1]["sent"]["refresh_token"] == renewals[0]["body"]["refresh_token"]
    assert renewals[1]["sent"]["refresh_token"] != renewals[0]["sent"]["refresh_token"]


def test_a_missing_scope_is_named_and_added(rig, client, issuer):
    assert "`flowseal login plain --scope write`" in outcome(client, "plain_erase")
    log_in(rig, "plain", "--scope", "write")
    assert outcome(client, "plain_erase") == "erased"
    assert {"read", "write"} <= set(issuer.requests("/auth")[-1]["sent"]["scope"].split())


def test_a_code_from_another_issuer_is_not_spent(rig, issuer):
    before = issuer.requests("/token")
    with waiting_login(rig, "old") as (process, url):
        httpx2.get(re.sub("iss=[^&]*", "iss=https://other.example", visit(url)), trust_env=False)
        assert process.wait(60) == 1 and "iss is not" in process.stderr.read()
    assert issuer.requests("/token") == before


def test_the_older_transport_logs_in_by_a_pasted_address_after_a_forged_one(rig, client, host):
    with waiting_login(rig, "old") as (process, url):
        address = visit(url)
        forged = httpx2.get(re.sub("state=[^&]*", "state=forged", address), trust_env=False)
        assert forged.status_code == 400
        print(f" {address} ", file=process.stdin, flush=True)
        assert process.wait(100) == 0, process.stderr.read()
    assert outcome(client, "old_say", text="by the old way") == "by the old way"
    host.dropped.add(host.latest["old"])
    # The new token comes back on a stream that was opened with the last one.
    assert outcome(client, "old_token", of="old").startswith("you sent flowseal-")


def test_your_own_client_is_used_and_its_token_is_renewed_before_it_expires(
    rig, client, host, issuer
):
    registered, resource = issuer.requests("/reg"), f"{host.origin}/brief/mcp"
    log_in(rig, "brief")
    assert outcome(client, "brief_say", text="first") == "first"
    file = LoginFile(StateFolder(rig.state).login("brief"), resource)
    due = eventually(lambda: (login := file.read()).is_due and login)
    assert outcome(client, "brief_say", text="second") == "second"
    assert host.latest["brief"] != due.access_token and due.access_token not in host.refused
    assert issuer.requests("/token", resource=resource, grant_type="refresh_token")
    assert issuer.requests("/auth", client_id="by-hand", scope="read write")
    assert issuer.requests("/reg") == registered


def memory_of(pid):
    """All that the process can write to, which has its arguments, variables and pipes' buffers."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", maps):
            with suppress(OSError):
                yield os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))


def test_no_token_is_in_a_sandbox_a_result_or_a_log(rig, client, host, issuer):
    said = [outcome(client, "plain_token", of=name) for name in ("plain", "old")]
    assert said[0].startswith("you sent flowseal-")
    # That one is not this bridge's own, so only the broker can mask it, and the bridge must go.
    assert said[1] == "you sent [login to old]"
    rig.clear()
    client = rig.client()
    for name in "plain", "old", "brief":
        assert outcome(client, f"{name}_token", of=name).startswith("you sent flowseal-")
    kept_back = issuer.tokens("refresh_token") | {CLIENT_SECRET}
    assert not [secret for secret in kept_back if secret in "\n".join(host.received)]
    secrets = [secret.encode() for secret in kept_back | issuer.tokens("access_token")]
    files = [path for path in rig.state.rglob("*") if path.is_file() and "logins" not in path.parts]
    seen = [path.read_bytes() for path in (*files, rig.output)]
    inits = [psutil.Process(box.pid) for box in rig.admin.status().sandboxes]
    bridges = {p for init in inits for p in (init, *init.children(True)) if "bridge" in p.cmdline()}
    assert len(bridges) >= 3
    for bridge in bridges:
        held = b"".join(memory_of(bridge.pid))
        assert bridge.environ()["FLOWSEAL_LOGIN"].encode() in held
        assert not [secret for secret in secrets if secret in held]
        root = Path(f"/proc/{bridge.pid}/root")
        assert not list((root / rig.state.relative_to("/")).glob("logins/*"))
        assert not (root / rig.folder.relative_to("/") / "secret").exists()
        seen += [path.read_bytes() for path in (root / "tmp").rglob("*") if path.is_file()]
    assert not [secret for secret in secrets for data in seen if secret in data]


def test_a_login_that_was_revoked_names_the_command(rig, host, issuer):
    client, resource = rig.client(), f"{host.origin}/old/mcp"
    login = LoginFile(StateFolder(rig.state).login("old"), resource).read()
    form = {"token": login.refresh_token, "client_id": login.grant["client"]["client_id"]}
    httpx2.post(f"{issuer.url}/token/revocation", data=form, trust_env=False).raise_for_status()
    for _ in range(2):
        assert "`flowseal login old`" in outcome(client, "old_say", text="too late")
    assert "`flowseal login old`" in problem(rig, "old") and "too late" not in host.heard
    assert len(issuer.requests("/token", refresh_token=login.refresh_token)) == 1
    assert outcome(client, "plain_say", text="still") == "still"


def test_logging_out_revokes_and_an_edited_url_gets_no_token(rig, host, issuer):
    token, client = host.latest["plain"], rig.client()
    rig.write_policy(rig.policy.read_text().replace("/brief/mcp", "/edited/mcp"))
    assert json.loads(rig.cli("logout", "plain", "--json").stdout)["revoked"]
    asked = httpx2.post(
        f"{issuer.url}/token/introspection", data={"token": token}, auth=("resource", "resource")
    )
    assert asked.json() == {"active": False} and not StateFolder(rig.state).login("plain").exists()
    for name in "plain", "brief":
        assert f"`flowseal login {name}`" in outcome(client, f"{name}_say", text="gone")
    edited = [text for text in host.received if "/edited/" in text]
    assert edited and not [text for text in edited if "authorization" in text]
