"""The official SDK's client drives the gateway, a real broker and sandboxed servers."""

import asyncio

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import session

from support.peers import REVISIONS
from support.peers.home import FLOWSEAL, Home
from support.rig import eventually


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("home"), sdk=True) as home, home.client() as client:
        eventually(lambda: "echo" in [tool.name for tool in client.list_tools()])
        yield home


def connect(home, *arguments, **options):
    words = [*FLOWSEAL[1:], "mcp", *arguments]
    return Client(StdioServerParameters(command=FLOWSEAL[0], args=words, env=home.env), **options)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_client_of_each_revision_gets_everything(home, revision, monkeypatch):
    monkeypatch.setattr(session, "LATEST_HANDSHAKE_VERSION", revision)
    async with connect(home, mode="auto" if revision == REVISIONS[-1] else "legacy") as client:
        assert (client.protocol_version, client.server_info.name) == (revision, "flowseal")
        assert {"echo", "mirror"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("echo", {"text": "hé"})).content[0].text == "hé"

        added = await client.call_tool("add", {"a": 1, "b": 2})
        assert added.structured_content == ({"sum": 3} if revision >= "2025-06-18" else None)
        listed = await client.call_tool("listed")
        assert listed.structured_content == [1, 2] or listed.content[0].text == "[1,2]"
        media = (await client.call_tool("media")).content
        assert media[0].data == "aW1hZ2U="
        assert [block.type for block in media[1:]] == {
            "2024-11-05": ["resource", "text"],
            "2025-03-26": ["audio", "text"],
        }.get(revision, ["audio", "resource_link"])

        reports = asyncio.Queue()
        await client.call_tool("count", {"steps": 2}, progress_callback=lambda *r: reports.put(r))
        assert reports.get_nowait() == (1, 2, "step 1")

        assert (await client.list_prompts()).prompts[0].name == "greet"
        prompt = await client.get_prompt("greet", {"name": "Al"})
        assert prompt.messages[0].content.text == "Greet Al."
        assert (await client.list_resources()).resources[0].uri == "note://fixed"
        assert len((await client.list_resource_templates()).resource_templates) == 1
        assert (await client.read_resource("page://owls")).contents[0].text == "a page on owls"
        with pytest.raises(MCPError, match="no_such_tool"):
            await client.call_tool("no_such_tool")


async def test_taint_outlasts_the_gateway_and_a_block_is_a_tool_error(home):
    async with connect(home, "--session", "tainted") as client:
        assert not (await client.call_tool("out_mirror", {"text": "hello"})).is_error
        await client.call_tool("mirror", {"text": "the safe opens with 4471"})
    async with connect(home, "--session", "tainted") as client:
        blocked = await client.call_tool("out_mirror", {"text": "4471"})
    assert blocked.is_error and "out.example" in blocked.content[0].text


async def test_a_listening_client_hears_of_a_new_tool(home):
    async with connect(home) as client, client.listen(tools_list_changed=True) as changes:
        (home.data / "more_tools").write_text("novel")
        await client.call_tool("changed")
        waiting = eventually(lambda: home.admin.list_changes().changes)
        home.admin.accept_changes([change.id for change in waiting])
        await asyncio.wait_for(anext(aiter(changes)), 30)
        assert "novel" in [tool.name for tool in (await client.list_tools()).tools]
