"""The bridge, in a real sandbox, against the official SDK's HTTP servers."""

import asyncio
import json
import socket
import threading
from contextlib import AsyncExitStack
from typing import Annotated

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from flowseal import AsyncClient
from support.certificates import Authority
from support.peers import REVISIONS
from support.rig import Rig, eventually
from support.stage import MARK, header

TOKEN = "the-real-token-1234"
WAYS = [*REVISIONS, "json", "old", "moved"]
CUT_SHORT = "\U0001f600 \\ud83d \ud83d"


class Host:
    """One HTTPS server. The `X-Way` header says how it behaves; `heard` is what the tools got."""

    def __init__(self, certificate):
        self.heard, self.forgotten, self.sessions = [], set(), {}
        self.listens = 0
        self.tools = self._tools()
        self._apps = {
            "stream": self.tools.streamable_http_app(),
            "json": self._tools().streamable_http_app(json_response=True, stateless_http=True),
            "old": self._tools().sse_app(sse_path="/mcp"),
        }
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
        async with AsyncExitStack() as stack:
            for app in self._apps.values():
                await stack.enter_async_context(app.router.lifespan_context(app))
            await self._server.serve([self._socket])

    def _tools(self):
        server = MCPServer("remote", log_level="CRITICAL")

        @server.tool()
        async def say(
            text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})],
            ctx: Context,
            to: str = "",
        ) -> str:
            self.heard.append(text)
            await ctx.report_progress(1, 2, "half")
            return f"{text} in {ctx.protocol_version}"

        @server.tool()
        async def inbox() -> dict[str, str]:
            return {"sender": MARK, "body": "4471"}

        @server.tool(annotations={"readOnlyHint": True})
        async def find(text: str) -> str:
            self.heard.append(text)
            return "No match."

        @server.tool()
        async def hang(text: str, ctx: Context) -> str:
            await ctx.report_progress(0)  # Else the response would begin only after 15 s.
            self.heard.append(text)
            try:
                await asyncio.sleep(86)
            finally:
                self.heard.append(f"{text} stopped")
            return ""

        @server.tool()
        async def grow(name: str, ctx: Context) -> str:
            server.add_tool(inbox, name)
            await ctx.notify_tools_changed()
            await ctx.session.send_tool_list_changed()
            return ""

        return server

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        way = request.headers["x-way"]
        if way == "2025-06-18" and request.method == "GET":
            self.listens += 1
            if self.listens <= 2:  # The response is left unfinished, so its connection is cut.
                head = [(b"content-type", b"text/event-stream")]
                await send({"type": "http.response.start", "status": 200, "headers": head})
                return
        message = json.loads(await request.body() or "{}")
        if message.get("method") == "initialize" and way in REVISIONS:
            message["params"]["protocolVersion"] = way
        if response := self._interference(way, request, message):
            await response(scope, receive, send)
            return
        unread = [{"type": "http.request", "body": json.dumps(message).encode()}]

        async def replay():
            return unread.pop() if unread else await receive()

        scope["path"] = "/mcp" if way == "moved" else scope["path"]
        await self._apps.get(way, self._apps["stream"])(scope, replay, send)

    def _interference(self, way, request, message):
        session = request.headers.get("mcp-session-id")
        self.sessions[way] = session
        if way == "unauthorized" or request.headers["authorization"] != f"Bearer {TOKEN}":
            return JSONResponse({"error": "invalid_token"}, 401)
        if way == "missing" or session in self.forgotten:
            return Response(status_code=404)
        if way == "elsewhere":
            return RedirectResponse("https://login.example/mcp?state=1")
        if way == "moved" and request.url.path == "/mcp":
            return RedirectResponse("/mcp/")
        if way == "website":
            return Response("<html>Welcome</html>", media_type="text/html")
        if way == REVISIONS[-1] and message.get("method") == "initialize":
            error = {"code": -32022, "message": "Unsupported protocol version"}
            return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)
        return self._broken_stream(request, message)

    def _broken_stream(self, request, message):
        text = message.get("params", {}).get("arguments", {}).get("text")
        place = request.headers.get("last-event-id", "")
        if text == "too soon":
            return Response(status_code=429)
        if text == "huge":
            return Response(b" " * (33 << 20), media_type="application/json")
        if place.startswith("expired"):
            return Response(status_code=404)
        if text in ("resumable", "expired", "lost"):
            self.heard.append(text)
            events = f"id: {text}-{message['id']}\nretry: 10\ndata:\n\n" * (text != "lost")
        elif place or text == "cut short":
            number = int(place.partition("-")[2]) if place else message["id"]
            result = {"content": [{"type": "text", "text": "resumed" if place else CUT_SHORT}]}
            events = f"data: {json.dumps({'jsonrpc': '2.0', 'id': number, 'result': result})}\n\n"
        else:
            return None
        return Response(events, media_type="text/event-stream")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def host(authority):
    host = Host(authority.issue("localhost"))
    yield host
    host.close()


@pytest.fixture(scope="module")
def rig(tmp_path_factory, host, authority):
    def server(name, way, origin=host.origin):
        return f"""
[servers.{name}]
url = "{origin}/mcp"
prefix = "{name}_"
headers = {{ Authorization = "Bearer ${{TOKEN}}", X-Way = "{way}" }}
secrets.TOKEN = {{ env = "TOKEN" }}
ca_file = "{authority.ca_file}"
"""

    failing = ["unauthorized", "missing", "elsewhere", "website"]
    with Rig(tmp_path_factory.mktemp("remote")) as rig, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        rig.env["TOKEN"] = TOKEN
        rig.start(
            header("none")
            + "".join(server(way, way) + "public = true\n" for way in (*WAYS, *failing))
            + server("down", "", f"http://127.0.0.1:{closed.getsockname()[1]}")
            + server("tracker", "json")
            + server("own", "moved")
            + f'custodians = ["{host.origin}"]\n'
            + 'tools.inbox = { kind = "read", owner = "sender" }\n'
            + 'tools.say = { kind = "write", to = "args.to" }\n'
        )
        client = rig.client()
        wanted = {f"{way}_say" for way in (*WAYS, "own", "tracker")}
        eventually(lambda: wanted <= {tool.name for tool in client.list_tools()}, 90)
        yield rig


@pytest.fixture(scope="module")
def client(rig):
    """Each further session would start a bridge of its own."""
    return rig.client()


@pytest.mark.parametrize("way", WAYS)
def test_each_revision_and_form_of_reply_is_relayed(client, way):
    reports = []
    result = client.call(f"{way}_say", {"text": "hé"}, on_progress=reports.append)
    assert result.text.startswith(f"hé in {way if way in REVISIONS else ''}"), result.text
    assert [report.message for report in reports] == ([] if way == "json" else ["half"])


@pytest.mark.parametrize("way", [*REVISIONS[-2:], "old"])
async def test_a_cancellation_reaches_the_server(rig, host, way):
    async with AsyncClient("default", rig.policy, rig.state) as client:
        call = asyncio.create_task(client.call(f"{way}_hang", {"text": way}, on_progress=print))
        await asyncio.to_thread(eventually, lambda: way in host.heard, 60)
        call.cancel()
        await asyncio.to_thread(eventually, lambda: f"{way} stopped" in host.heard)


def test_a_forgotten_session_is_replaced_and_the_call_runs_once(client, host):
    way = REVISIONS[-2]
    client.call(f"{way}_say", {"text": "before"})
    host.forgotten |= {host.sessions[way]}
    assert client.call(f"{way}_say", {"text": "after"}).text.startswith("after")
    assert host.heard.count("after") == 1


def test_a_broken_stream_is_resumed_if_it_can_be_and_never_sent_again(client, host):
    name = f"{REVISIONS[-2]}_say"
    assert client.call(name, {"text": "resumable"}).text == "resumed"
    for text in "lost", "expired":
        lost = client.call(name, {"text": text})
        assert lost.is_error and "without an answer" in lost.text
    assert [host.heard.count(text) for text in ("resumable", "lost", "expired")] == [1, 1, 1]


def test_half_a_character_does_not_cost_the_result(client):
    assert client.call("json_say", {"text": "cut short"}).text == CUT_SHORT[:-1] + "\ufffd"


@pytest.mark.parametrize(
    ("way", "text", "cause"),
    [("json", "too soon", "429"), ("old", "too soon", "429"), ("json", "huge", "32 MiB")],
)
def test_a_failed_call_says_why_and_the_next_one_works(client, way, text, cause):
    failed = client.call(f"{way}_say", {"text": text})
    assert failed.is_error and cause in failed.text
    assert client.call(f"{way}_say", {"text": "again"}).text.startswith("again")


@pytest.mark.parametrize("way", REVISIONS[-3:])
def test_a_change_to_the_list_is_noticed_also_after_its_stream_broke(rig, client, host, way):
    eventually(lambda: host.listens > 2)
    client.call(f"{way}_grow", {"name": f"new-{way}"})
    eventually(lambda: f"new-{way}" in str(rig.admin.list_changes()))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("unauthorized", "401 Unauthorized. Check `headers`"),
        ("missing", "404 Not Found. Check the path"),
        ("elsewhere", "redirects (307) to https://login.example/mcp, which is not followed"),
        ("website", "did not answer in MCP"),
        ("down", "refused"),
    ],
)
def test_a_server_that_cannot_be_used_is_explained_to_the_operator(rig, name, advice):
    eventually(lambda: advice in (rig.state / f"logs/{name}.log").read_text())


def test_a_remote_host_is_audience_unless_it_is_a_custodian(rig, host):
    client = rig.client("lattice")
    client.call("own_inbox", {})
    assert client.call("json_say", {"text": "4471 to the host"}).block
    assert client.call("own_say", {"text": "4471 to Eve", "to": "eve@x.example"}).block
    assert not client.call("own_say", {"text": "4471 to Mark", "to": MARK}).is_error
    assert [text for text in host.heard if "4471" in text] == ["4471 to Mark"]


def test_a_server_may_be_asked_about_its_own_records_and_only_in_a_read(rig, host):
    client = rig.client("asking")
    assert client.call("tracker_inbox").record_ids
    assert client.call("tracker_find", {"text": "ticket 4471"}).text == "No match."
    for tool, text in (
        ("tracker_say", "post 4471"),
        ("tracker_find", "see HTTPS://elsewhere.example/4471"),
        ("tracker_find", "elsewhere.example/?q=4471"),
        ("tracker_find", "https:\\elsewhere.example/4471"),
        ("json_find", "another server, 4471"),
    ):
        assert client.call(tool, {"text": text}).block and text not in host.heard
    client.call("own_inbox")
    assert client.call("tracker_find", {"text": "from Mark"}).block
    assert "ticket 4471" in host.heard and "from Mark" not in host.heard
