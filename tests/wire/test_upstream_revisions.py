import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from flowseal.wire.upstream import RemoteError, Upstream
from support.peers import PLAIN_SERVER, REVISIONS, SDK_SERVER


@asynccontextmanager
async def running(*arguments, on_list_changed=lambda: None):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, *arguments], stdin=pipe, stdout=pipe) as process:
        descriptors = os.dup(process.stdin.fileno()), os.dup(process.stdout.fileno())
        upstream = Upstream(*descriptors, print, on_list_changed)
        try:
            await upstream.handshake()
            yield upstream
        finally:
            upstream.close()
            process.kill()


async def call(upstream, name, on_progress=None, **arguments):
    return await upstream.request("tools/call", {"name": name, "arguments": arguments}, on_progress)


@pytest.mark.parametrize("revision", REVISIONS)
async def test_an_sdk_server_of_each_revision_is_fully_usable(revision):
    async with running(SDK_SERVER, revision) as upstream:
        assert (await call(upstream, "revision"))["content"][0]["text"] == revision
        assert "tools" in upstream.capabilities
        assert "echo" in [tool["name"] for tool in await upstream.list_all("tools/list", "tools")]
        assert len(await upstream.list_all("resources/templates/list", "resourceTemplates")) == 1

        read = await upstream.request("resources/read", {"uri": "note://fixed"})
        assert read.keys() - {"_meta"} == {"contents"}

        heard = []
        await call(upstream, "count", lambda *report: heard.append(report), steps=2)
        assert heard == [(1, 2, "step 1"), (2, 2, "step 2")]

        sums = await asyncio.gather(*(call(upstream, "add", a=n, b=10**30) for n in range(20)))
        assert [each["structuredContent"]["sum"] - 10**30 for each in sums] == list(range(20))

        with pytest.raises(RemoteError):
            await upstream.request("resources/read", {"uri": "no://such"})


async def test_a_server_with_no_handshake_is_asked_to_report_changes():
    changed = asyncio.Event()
    async with running(SDK_SERVER, "2026-07-28", on_list_changed=changed.set) as upstream:
        await call(upstream, "echo", text="after the subscription")
        await call(upstream, "announce")
        assert await asyncio.wait_for(changed.wait(), 20)


async def test_a_server_that_knows_one_revision_and_dies_of_the_unknown_works():
    async with running(PLAIN_SERVER) as upstream:
        assert await upstream.list_all("prompts/list", "prompts") == []
        assert (await call(upstream, "mirror", n=1))["structuredContent"] == {"n": 1}
