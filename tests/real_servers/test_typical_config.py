"""A typical config of 12 entries: one `flowseal import`, then real calls through `flowseal mcp`.

It all runs in a network namespace, where each service has its real name and port, but lies on
loopback. A public name may not lead there, so the four servers that reach one are told that it may,
and to trust the test's certificates. Nothing else in the policy is touched.
"""

import json
import select
import socket
import socketserver
import sqlite3
import subprocess
import tempfile
import tomllib
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import tomlkit

from clients.island import Island, Site
from cloud_profiles.github_api import TOKEN, GitHub
from cloud_profiles.test_documentation import PAGE, Documentation
from cloud_profiles.vendor_api import VendorApi, route
from support import databases, real_servers
from support.certificates import Authority
from support.images import ImageRegistry
from support.real_servers import gateway, rig_for, succeed
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow

PROFILES = ("filesystem", "git", "memory", "sequential-thinking", "sqlite", "fetch", "postgres")
PROFILES += ("playwright", "context7", "github")
KEY = "trk_Jq8Wm3Zx6Vb1Nc4Lk7Hd2Fs9"
TICKET = "The Marigold export drops every invoice that Ingrid Sandvik approved after 3 November."
ON_LOOPBACK = {
    "fetch": "docs.example:80",
    "playwright": "docs.example:80",
    "context7": "context7.com:443",
    "github": "api.github.com:443",
}


def entries(home):
    def entry(line, **env):
        command, *args = line.split()
        return {"command": command, "args": args, "env": env}

    official = "npx -y @modelcontextprotocol/server"
    database = f"postgresql://app:{quote(databases.PASSWORD, safe='')}@localhost/postgres"
    return {
        "filesystem": entry(f"{official}-filesystem {home}/notes"),
        "git": entry(f"uvx mcp-server-git --repository {home}/code"),
        "memory": entry(f"{official}-memory"),
        "thinking": entry(f"{official}-sequential-thinking"),
        "sqlite": entry(f"uvx mcp-server-sqlite --db-path {home}/shop/orders.db"),
        "fetch": entry("uvx mcp-server-fetch"),
        "tracker": {
            "type": "http",
            "url": "http://localhost:8080/mcp",
            "headers": {"Authorization": f"Bearer {KEY}"},
        },
        "postgres": entry(f"{official}-postgres {database}"),
        "playwright": entry("npx @playwright/mcp@latest"),
        "context7": entry("npx -y @upstash/context7-mcp"),
        "github": entry(f"{official}-github", GITHUB_PERSONAL_ACCESS_TOKEN=TOKEN),
        "box": entry("docker run -i --rm -e API_TOKEN localhost:5000/team/box", API_TOKEN=KEY),
    }


class Tracker(VendorApi):
    """A remote MCP server, and the API that the container asks."""

    def refusal(self, request):
        return None if request.headers["Authorization"] == f"Bearer {KEY}" else (401, {})

    @route("GET /status")
    def status(self, request):
        return "all is well"

    @route("POST /mcp")
    def mcp(self, request):
        reads = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        result = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "tracker", "version": "1"},
            },
            "tools/list": {"tools": [{"name": n, **reads} for n in ("get_ticket", "find_tickets")]},
            "tools/call": {"content": [{"type": "text", "text": TICKET}]},
        }.get(request.json["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        return {"jsonrpc": "2.0", "id": request.json.get("id"), **answer}


def relay(port_for):
    """Out of the namespace, to the port on loopback that a connection's first bytes choose."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                first = self.request.recv(1 << 16)
                with socket.create_connection(("127.0.0.1", port_for(first))) as far:
                    far.sendall(first)
                    other = {far: self.request, self.request: far}
                    while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                        other[ready].sendall(data)

    return Relay


@pytest.fixture
def world():
    real_servers.chromium()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority, site = Authority(folder), Site()
        services = GitHub(), Documentation(), Tracker(), ImageRegistry()
        github, context7, tracker, registry = map(stack.enter_context, services)
        postgres = stack.enter_context(databases.postgres(authority))
        registry.add_server("team/box")
        github.add("me/site", False, **{"README.md": "A site."})

        def by_host(head):
            return (github if b"api.github.com" in head else context7).server_port

        names = ["docs.example", "context7.com", "api.github.com"]
        ports = {
            80: (site.handler(), None),
            443: (relay(by_host), authority.server_context(*names)),
            5000: (relay(lambda _: registry.server_port), None),
            5432: (relay(lambda _: postgres.port), None),
            8080: (relay(lambda _: tracker.server_port), None),
        }
        island = stack.enter_context(closing(Island(folder, names, ports)))
        rig = stack.enter_context(rig_for(folder, IDENTITIES[0], *PROFILES))
        rig.prefix, rig.may_fork = island.command(folder), False
        rig.env["SSL_CERT_FILE"] = authority.ca_file
        yield SimpleNamespace(rig=rig, site=site, github=github, tracker=tracker)


def furnish(home):
    for name in ("notes", "shop"):
        (home / name).mkdir()
    (home / "notes/plan.txt").write_text("Repaint the boathouse before Signe arrives.")
    (home / ".gitconfig").write_text("[user]\nname = Ann Lee\nemail = ann@example.org\n")
    subprocess.run([real_servers.git(), "init", "-q", home / "code"], check=True)
    (home / "code/a.txt").write_text("a")
    with closing(sqlite3.connect(home / "shop/orders.db")) as database:
        database.executescript("create table orders (item); insert into orders values ('kettle')")


def let_public_names_lie_on_loopback(rig):
    policy = tomllib.loads(rig.policy.read_text())
    for name, host in ON_LOOPBACK.items():
        policy["servers"][name] |= {"allow_private": [host], "ca_file": rig.env["SSL_CERT_FILE"]}
        if name in ("fetch", "playwright"):  # `allow_private` never widens their "*"
            policy["servers"][name]["network"] = ["*", host]
    rig.policy.write_text(tomlkit.dumps(policy))


async def test_eleven_entries_work_as_imported_and_the_last_after_one_command(world):
    rig, home = world.rig, world.rig.home
    furnish(home)
    (config := home / ".claude.json").write_text(json.dumps({"mcpServers": entries(home)}))
    done = rig.cli("import", config, "--rewrite")
    assert done.stdout.count(": starts, with") == 12, done
    assert list(json.loads(config.read_text())["mcpServers"]) == ["flowseal"], done
    left = config.read_text() + rig.policy.read_text() + done.stdout
    assert not [secret for secret in (KEY, TOKEN, "p%40ss") if secret in left]
    let_public_names_lie_on_loopback(rig)

    async with gateway(rig, "day") as client:

        async def call(tool, **arguments):
            return await succeed(client, tool, **arguments)

        assert "boathouse" in await call("read_text_file", path=home / "notes/plan.txt")
        await call("git_add", repo_path=home / "code", files=["a.txt"])
        await call("git_commit", repo_path=home / "code", message="Begin")
        assert "Ann Lee" in await call("git_log", repo_path=home / "code")
        entity = {"name": "Signe", "entityType": "person", "observations": ["rows"]}
        await call("create_entities", entities=[entity])
        assert "Signe" in await call("read_graph")
        step = {"thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
        assert "thoughtNumber" in await call("sequentialthinking", thought="Paint first.", **step)
        assert "kettle" in await call("read_query", query="select * from orders")
        assert "Call connect()" in await call("fetch", url="http://docs.example/manual")

        assert await call("get_ticket", id=7) == TICKET
        await call("find_tickets", text=TICKET)
        assert any(TICKET.encode() in one.body for one in world.tracker.received)
        assert "1002" in await call("query", sql="select * from customers")
        assert "Tobias" in await call("query", sql="select name from customers where id=1002")
        page = await client.call_tool("browser_navigate", {"url": "http://docs.example/manual"})
        assert 'heading "Manual"' in "".join(part.text for part in page.content)
        assert PAGE in await call("query-docs", libraryId="/vercel/next.js", query="routes")
        site = {"owner": "me", "repo": "site"}
        assert "A site." in await call("get_file_contents", path="README.md", **site)
        await call("create_issue", title="Add a contact page", **site)
        assert [issue["title"] for issue in world.github.at("me/site").issues] == [
            "Add a contact page"
        ]
        leak = await client.call_tool("create_issue", {"title": TICKET, **site})
        assert leak.is_error and len(world.github.writes) == 1

        ask = (
            "urllib.request.urlopen(urllib.request.Request('http://localhost:8080/status', None, "
            "{'Authorization': 'Bearer ' + os.environ['API_TOKEN']})).read().decode()"
        )
        assert "failed" in await call("run", code=ask)
        accepted = rig.cli("hosts", "box", "--accept")
        assert accepted.returncode == 0, accepted
        assert "all is well" in await call("run", code=ask)
