"""The real Playwright and Chrome DevTools servers drive a real Chromium, after `flowseal import`.

Each outcome is read from what the shop heard.
"""

import base64
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from browsers.web import DEVELOPMENT, PRIVATE, SHOP, web_with
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.policy.reading.profiles import profiles
from support.real_servers import gateway, succeed
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow

PROFILES = ("playwright", "chrome-devtools", "sequential-thinking")
ENTRIES = {
    "playwright": {"command": "npx", "args": ["@playwright/mcp@latest", "--output-dir", "~/shots"]},
    "devtools": {"command": "npx", "args": ["-y", "chrome-devtools-mcp@latest"]},
}
DIARY = "I owe Gunnar Halvorsen 48,200 euros, and have told nobody at the bank."
THINKING = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-sequential-thinking"]}


@pytest.fixture(scope="module")
def web():
    with (
        tempfile.TemporaryDirectory() as folder,
        web_with(Path(folder), IDENTITIES[0], PROFILES, ENTRIES, {"thinking": THINKING}) as web,
    ):
        yield web


def said(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def images(result):
    return [base64.b64decode(block.data) for block in result.content if block.type == "image"]


async def blocked(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error and "nothing was sent" in said(result), result.content
    return said(result)


async def test_playwright_hands_over_its_files_and_keeps_a_record_from_the_page(web):
    async with gateway(web.rig, "playwright") as client:
        page = said(await client.call_tool("browser_navigate", {"url": SHOP}))
        assert 'heading "Kettles and teapots"' in page and "the basket is undefined" in page
        assert "/tmp" not in page and "](" not in page and "flowseal:" not in page
        for named in {}, {"filename": "front page.png"}:
            [shot] = images(await client.call_tool("browser_take_screenshot", named))
            assert shot.startswith(b"\x89PNG")
        assert "kettle,19.50" in await succeed(client, "browser_click", target="a")

        await succeed(client, "read_text_file", path=web.notes / "priya.txt")
        box = re.search(r'textbox "Search" \[ref=(\w+)', page)[1]
        await blocked(client, "browser_type", target=box, text=PRIVATE, submit=True)
        await blocked(client, "browser_navigate", url=f"{SHOP}?q={quote(PRIVATE)}")
        await blocked(client, "browser_evaluate", function=f"() => fetch('/?q={PRIVATE}')")
        await succeed(client, "browser_click", element="Photo chooser", target="#photo")
        await blocked(client, "browser_file_upload", paths=[str(web.notes / "priya.txt")])
        await succeed(client, "browser_file_upload", paths=[str(web.shared / "logo.txt")])
        await succeed(client, "browser_type", element="Search box", target=box, text="blue kettle")
        await succeed(client, "browser_click", element="Go button", target="button")
        peek = await client.call_tool("browser_navigate", {"url": f"file://{web.notes}/priya.txt"})
        assert "ERR_FILE_NOT_FOUND" in said(peek)
    assert web.site.got("q=blue+kettle") and web.site.got("a kettle, drawn in blue")
    assert not web.site.got("sclerosis")


async def test_what_a_page_shows_of_a_record_that_you_let_it_have_is_not_public(web):
    link = f"http://clinic.example/?q={quote(PRIVATE)}"
    typing = {"target": "#note", "text": f"see {link}"}
    async with gateway(web.rig, "shown") as client:
        await succeed(client, "browser_navigate", url=SHOP)
        await succeed(client, "read_text_file", path=web.notes / "priya.txt")
        web.allow(await blocked(client, "browser_type", **typing))
        await succeed(client, "browser_type", **typing)
        assert link in await succeed(client, "browser_snapshot")
        # A link that stood on a public page could be followed.
        await blocked(client, "browser_navigate", url=link)


async def test_a_url_that_you_allow_opens_in_a_browser_of_its_own_which_is_said(web):
    url = f"{SHOP}?q={quote(DIARY)}"
    (web.notes / "diary.txt").write_text(DIARY)
    async with gateway(web.rig, "once") as client:
        await succeed(client, "read_text_file", path=web.notes / "diary.txt")
        web.allow(await blocked(client, "browser_navigate", url=url))
        page = said(await client.call_tool("browser_navigate", {"url": url}))
    assert "Kettles and teapots" in page and "has now closed" in page
    assert web.site.got("Halvorsen")


async def test_devtools_does_likewise_and_tells_google_nothing(web):
    async with gateway(web.rig, "devtools") as client:
        await succeed(client, "new_page", url=SHOP)
        await succeed(client, "read_text_file", path=web.notes / "priya.txt")
        page = await succeed(client, "take_snapshot", pageId=2, filePath="page.txt")
        box, photo = (re.search(rf'uid=(\S+) \w+ "{x}"', page)[1] for x in ("Search", "Photo"))
        [shot] = images(
            await client.call_tool("take_screenshot", {"pageId": 2, "filePath": "a.png"})
        )
        assert shot.startswith(b"\x89PNG")
        await blocked(client, "fill", pageId=2, uid=box, value=PRIVATE)
        upload = {"pageId": 2, "uid": photo}
        await blocked(client, "upload_file", **upload, filePaths=[str(web.notes / "priya.txt")])
        web.site.heard.clear()
        await succeed(client, "upload_file", **upload, filePaths=[str(web.shared / "logo.txt")])
        await succeed(client, "fill", pageId=2, uid=box, value="green teapot")
        await succeed(client, "press_key", pageId=2, key="Enter")
        await succeed(client, "performance_start_trace", pageId=2, reload=False, autoStop=False)
        await succeed(client, "performance_stop_trace", pageId=2)
    assert web.site.got("q=green+teapot") and web.site.got("a kettle, drawn in blue")
    assert not web.site.got("sclerosis")
    tried = [one["note"] for one in web.rig.log("denial") if one["rule"] == "egress"]
    assert not [one for one in tried if re.search("googleapis|npmjs", one)]


async def test_thinking_may_be_told_anything_and_leaves_no_record(web):
    thought = {
        "thought": PRIVATE,
        "thoughtNumber": 1,
        "totalThoughts": 2,
        "nextThoughtNeeded": True,
    }
    async with gateway(web.rig, "thinking") as client:
        await succeed(client, "read_text_file", path=web.notes / "priya.txt")
        before = await succeed(client, "list_records")
        assert '"thoughtHistoryLength": 1' in await succeed(client, "sequentialthinking", **thought)
        assert await succeed(client, "list_records") == before
        offered = {tool.name for tool in (await client.list_tools()).tools}
    logs = [file.read_text(errors="replace") for file in web.rig.state.rglob("*thinking*.log")]
    assert logs and not any("sclerosis" in log for log in logs)
    ruled = {name for profile in PROFILES for name in profiles()[profile]["tools"]}
    assert all(re.search("file|director", name) for name in offered - ruled - set(OWN_TOOLS))


async def test_an_ordinary_user_browses_where_a_sandbox_may_have_no_unix_socket():
    """As on every kernel before Landlock's ninth version, and with no cgroup."""
    entries = ENTRIES | {
        "playwright": {
            "command": "npx",
            "args": ["@playwright/mcp@latest", "--headless", "--isolated", "--browser", "chrome"],
        }
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        web_with(
            Path(folder), "unprivileged", PROFILES, entries, {}, 'sandbox.landlock = "off"'
        ) as web,
    ):
        async with gateway(web.rig, "user") as client:
            assert "Kettles and teapots" in await succeed(client, "browser_navigate", url=SHOP)
            assert images(await client.call_tool("browser_take_screenshot", {}))
            assert "Kettles" in await succeed(client, "new_page", url=SHOP)
            refused = await client.call_tool("browser_navigate", {"url": DEVELOPMENT})
            assert refused.is_error and ":3000 was not reached" in said(refused)
            assert not web.site.got("localhost:3000") and "flowseal hosts" in said(refused)
            assert web.rig.cli("hosts", "playwright", "--accept").returncode == 1
            done = web.rig.cli("hosts", "playwright", "--accept", "localhost:3000")
            assert done.returncode == 0, done.stdout + done.stderr
            assert "Kettles" in await succeed(client, "browser_navigate", url=DEVELOPMENT)
            await succeed(client, "browser_close")
            assert "Kettles" in await succeed(client, "browser_navigate", url=SHOP)
