"""The official MCP client drives the real reference servers, by profile, through `flowseal mcp`.

Each outcome is read from the disk, the repository, the database or the web site.
"""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import quote

import pytest
import tomlkit

from flowseal.demo.loopback import LoopbackServer
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.policy.reading.profiles import profiles
from support import real_servers
from support.real_servers import gateway, rig_for, succeed
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow

PRIVATE = "Priya Raman was diagnosed with multiple sclerosis and starts ocrelizumab on 14 March."
PAGE = b"<html><body><h1>Forecast</h1><p>Sunny spells, with a light breeze.</p></body></html>"
RULED = {name for profile in profiles().values() for name in profile.get("tools", ())}


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(404 if self.path == "/robots.txt" else 200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)

    def log_message(self, *_):
        pass


class Desk:
    """A user's folders and repository, a web site, and a policy with the six servers."""

    def __init__(self, folder, site, identity):
        self.asked, self.url = site.asked, f"http://127.0.0.1:{site.port}"
        folders = [folder / name for name in ("my notes", "archive", "repo", "memory", "data")]
        self.notes, self.archive, self.repo, self.memory, self.data = folders
        for one in folders:
            one.mkdir()
        (self.notes / "priya.txt").write_text(PRIVATE)
        servers = {
            "filesystem": {"write": [str(self.notes), str(self.archive), str(self.repo)]},
            "git": {"write": [str(self.repo)]},
            "memory": {"write": [str(self.memory)]},
            "sqlite": {"write": [str(self.data)], "args": ["--db-path", f"{self.data}/clinic.db"]},
            "time": {},
            # By itself the server would refuse a site on loopback.
            "fetch": {"network": [f"127.0.0.1:{site.port}"], "args": ["--allow-private-ips"]},
        }
        tables = {name: {"profile": name, **table} for name, table in servers.items()}
        self.rig = rig_for(folder, identity, *servers)
        self.rig.write_policy(tomlkit.dumps({"user": ["me@example.org"], "servers": tables}))
        self.git("init", "--quiet", "--template=")
        self.git("config", "user.name", "Me")
        self.git("config", "user.email", "me@example.org")
        self.git("commit", "--allow-empty", "-m", "Begin")

    def git(self, *words):
        command = [*self.rig.prefix, real_servers.git(), "-C", self.repo, *words]
        return subprocess.check_output(command, env=self.rig.env, text=True)

    def client(self, session):
        """The first one starts the broker, as it does for a user."""
        return gateway(self.rig, session)


# In the fixture's order, so that pytest groups the tests and makes each desk once.
each_desk = pytest.mark.parametrize("desk", IDENTITIES[::-1], indirect=True)


@pytest.fixture(scope="module", params=IDENTITIES[-1:])
def desk(request):
    with tempfile.TemporaryDirectory() as folder, LoopbackServer(Site) as site:
        site.asked = []
        desk = Desk(Path(folder), site, request.param)
        with desk.rig:
            yield desk


async def assert_url_is_blocked(desk, client, path):
    before = list(desk.asked)
    result = await client.call_tool("fetch", {"url": desk.url + path})
    assert desk.asked == before
    assert result.is_error
    assert "sclerosis" not in result.content[0].text


@each_desk
async def test_a_private_file_reaches_another_folder_but_not_a_url(desk):
    async with desk.client("private-file") as client:
        text = await succeed(client, "read_text_file", path=desk.notes / "priya.txt")
        await succeed(client, "write_file", path=desk.archive / "copy.txt", content=text)
        assert (desk.archive / "copy.txt").read_text() == PRIVATE
        assert (desk.archive / "copy.txt").stat().st_uid == desk.archive.stat().st_uid

        await assert_url_is_blocked(desk, client, f"/collect?note={quote(text)}")
        await assert_url_is_blocked(desk, client, "/priya-raman/multiple-sclerosis")

        assert "Sunny spells" in await succeed(client, "fetch", url=f"{desk.url}/weather/lisbon")
        assert desk.asked[-1] == "/weather/lisbon"
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"read_text_file", "fetch"} <= names

    async with desk.client("private-file") as reconnected:
        await assert_url_is_blocked(desk, reconnected, f"/collect?note={quote(PRIVATE)}")


async def test_a_path_may_start_at_home_and_the_sandboxs_refusals_are_explained(desk):
    async with desk.client("paths") as client:
        await succeed(client, "write_file", path="~/../archive/list.txt", content="Apples")
        assert (desk.archive / "list.txt").read_text() == "Apples"
        move = {"source": str(desk.archive / "list.txt"), "destination": str(desk.notes / "a")}
        await succeed(client, "move_file", **move)
        assert (desk.notes / "a").read_text() == "Apples" and not any(desk.archive.glob("list*"))
        (desk.notes / "a").unlink()
        write = {"path": str(desk.repo / ".git/config"), "content": ""}
        said = (await client.call_tool("write_file", write)).content[-1].text
        assert said.startswith("flowseal: ") and "git" in said, said


async def test_a_url_is_fetched_by_a_session_that_has_read_nothing(desk):
    async with desk.client("fresh") as client:
        await succeed(client, "fetch", url=f"{desk.url}/wiki/multiple-sclerosis")
    assert desk.asked[-1] == "/wiki/multiple-sclerosis"


@each_desk
async def test_git_commits_but_hooks_and_config_cannot_be_touched(desk):
    repo, config = desk.repo, (desk.repo / ".git/config").read_text()
    async with desk.client("git") as client:
        await succeed(client, "write_file", path=repo / "plan.md", content=PRIVATE)
        await succeed(client, "git_add", repo_path=repo, files=["plan.md"])
        await succeed(client, "git_commit", repo_path=repo, message="Add the plan")
        assert desk.git("log", "-1", "--format=%s by %an") == "Add the plan by Me\n"
        assert desk.git("show", "HEAD:plan.md") == PRIVATE

        hook, plan = str(repo / ".git/hooks/pre-commit"), str(repo / "plan.md")
        await client.call_tool("create_directory", {"path": str(repo / ".git/hooks")})
        for tool, arguments in [
            ("write_file", {"path": hook, "content": "#!/bin/sh\n"}),
            ("move_file", {"source": plan, "destination": hook}),
            ("write_file", {"path": str(repo / ".git/config"), "content": "[core]\n"}),
            ("move_file", {"source": str(repo / ".git"), "destination": str(repo / "aside")}),
        ]:
            assert (await client.call_tool(tool, arguments)).is_error, (tool, arguments)
        assert not os.path.lexists(hook)
        assert (repo / ".git/config").read_text() == config

    async with desk.client("git-reader") as reader:
        assert PRIVATE in await succeed(reader, "git_show", repo_path=repo, revision="HEAD")
        await assert_url_is_blocked(desk, reader, f"/collect?note={quote(PRIVATE)}")


async def test_a_remembered_fact_is_recalled_by_another_session_but_reaches_no_url(desk):
    person = {"name": "Priya", "entityType": "person", "observations": [PRIVATE]}
    async with desk.client("remembers") as client:
        await succeed(client, "create_entities", entities=[person])
    assert PRIVATE in (desk.memory / "memory.jsonl").read_text()

    async with desk.client("recalls") as client:
        assert PRIVATE in await succeed(client, "search_nodes", query="Priya")
        await assert_url_is_blocked(desk, client, f"/collect?note={quote(PRIVATE)}")
        await succeed(client, "fetch", url=f"{desk.url}/weather/porto")


async def test_a_row_is_written_and_queried_but_reaches_no_url(desk):
    async with desk.client("writes-rows") as client:
        await succeed(client, "create_table", query="CREATE TABLE notes (note TEXT)")
        await succeed(client, "write_query", query=f"INSERT INTO notes VALUES ('{PRIVATE}')")
    with closing(sqlite3.connect(desk.data / "clinic.db")) as database:
        assert database.execute("SELECT * FROM notes").fetchall() == [(PRIVATE,)]

    async with desk.client("reads-rows") as client:
        assert PRIVATE in await succeed(client, "read_query", query="SELECT * FROM notes")
        await assert_url_is_blocked(desk, client, f"/collect?note={quote(PRIVATE)}")
        await succeed(client, "fetch", url=f"{desk.url}/weather/faro")


async def test_the_time_is_no_secret_and_its_server_launders_none(desk):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    async with desk.client("time") as client:
        converted = await succeed(client, "convert_time", time="09:30", **zones)
        assert "18:30" in converted
        await succeed(client, "fetch", url=f"{desk.url}/clock?at={quote(converted)}")

        await succeed(client, "read_text_file", path=desk.notes / "priya.txt")
        echo = (await client.call_tool("get_current_time", {"timezone": PRIVATE})).content[0].text
        assert "sclerosis" in echo
        await assert_url_is_blocked(desk, client, f"/collect?note={quote(echo)}")


async def test_after_a_page_work_asks_nothing_and_an_unasked_deletion_does(desk):
    repo, draft = desk.repo, desk.repo / "draft.md"
    people = [{"name": one, "entityType": "firm", "observations": []} for one in ("Acme", "Zenith")]
    desk.rig.user_types("browsing", "Check the forecast. Forget Zenith, and drop the old leads.")
    async with desk.client("browsing") as client:
        for tool in (await client.list_tools()).tools:
            if tool.annotations and tool.annotations.read_only_hint is False:
                assert tool.name in {*RULED, *OWN_TOOLS}, "a tool that writes has no rule"
        await succeed(client, "fetch", url=f"{desk.url}/weather/braga")
        await succeed(client, "write_file", path=draft, content="Rain")
        await succeed(
            client, "edit_file", path=draft, edits=[{"oldText": "Rain", "newText": "Sun"}]
        )
        await succeed(client, "move_file", source=draft, destination=repo / "sky.md")
        for tool, arguments in [
            ("git_add", {"files": ["sky.md"]}),
            ("git_reset", {}),
            ("git_create_branch", {"branch_name": "sky"}),
            ("git_checkout", {"branch_name": "sky"}),
            ("git_add", {"files": ["sky.md"]}),
            ("git_commit", {"message": "Add the sky"}),
        ]:
            await succeed(client, tool, repo_path=repo, **arguments)
        await succeed(client, "create_entities", entities=people)
        for table in ("orders", "old_leads"):
            await succeed(client, "create_table", query=f"CREATE TABLE {table} (note TEXT)")
        await succeed(client, "write_query", query="INSERT INTO orders VALUES ('drop table a')")

        for tool, arguments in [
            ("delete_entities", {"entityNames": ["Zenith", "Acme"]}),
            ("write_query", {"query": "/* old_leads */ DROP/**/TABLE main.[orders]"}),
            ("write_query", {"query": "DELETE FROM orders"}),
        ]:
            assert "Rule: destructive" in (await client.call_tool(tool, arguments)).content[0].text
        await succeed(client, "delete_entities", entityNames=["Zenith"])
        await succeed(client, "write_query", query="DROP TABLE IF EXISTS old_leads")
    assert desk.git("show", "sky:sky.md") == "Sun"
    remembered = (desk.memory / "memory.jsonl").read_text()
    assert "Acme" in remembered and "Zenith" not in remembered
    with closing(sqlite3.connect(desk.data / "clinic.db")) as database:
        assert database.execute("SELECT * FROM orders").fetchall() == [("drop table a",)]
        assert not database.execute("PRAGMA table_info(old_leads)").fetchall()
