"""A broker on SQLite, with no issuer, serves its own user over HTTPS."""

import asyncio
import ssl

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.afar import Afar
from support.peers.scripts import Troupe, listing, script, tools
from support.rig import Rig
from support.stage import ME

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")

URI = "note://1"


async def test_clients_of_both_eras_follow_a_resource(tmp_path):
    updated = {"method": "notifications/resources/updated", "params": {"uri": URI}}
    steps = {
        "tools/list": tools("touch"),
        "resources/list": listing("resources", {"uri": URI, "name": "note"}),
        "tools/call touch": {"result": {}, "notify": [updated]},
    }
    with Troupe(tmp_path) as troupe, Afar(tmp_path) as afar:
        troupe.add("notes", script("notes", steps))
        Rig.start(troupe, troupe.text, "--mcp", *afar.options[1:])
        url, heard = f"https://127.0.0.1:{afar.port}/mcp", asyncio.Queue()
        trust = ssl.create_default_context(cafile=afar.authority.ca_file)
        async with httpx2.AsyncClient(verify=trust, trust_env=False, timeout=60) as http:
            assert (await http.post(url)).headers["www-authenticate"] == 'Bearer realm="flowseal"'
            token = troupe.admin.issue_person_token(ME, seconds=600).token
            http.headers["authorization"] = f"Bearer {token}"
            older, newer = (streamable_http_client(url, http_client=http) for _ in range(2))
            async with (
                Client(older, mode="legacy", message_handler=heard.put) as first,
                Client(newer) as second,
            ):
                await first.list_resources()
                await first.subscribe_resource(URI)
                async with second.listen(resource_subscriptions=[URI]) as updates:
                    await second.call_tool("touch")
                    assert (await asyncio.wait_for(anext(aiter(updates)), 30)).uri == URI
                assert (await asyncio.wait_for(heard.get(), 30)).params.uri == URI
