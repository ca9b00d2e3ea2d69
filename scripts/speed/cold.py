"""Launches the gateway with no broker running, and asks for every list that a client wants."""

import asyncio
import json
import statistics
import sys
import time
from pathlib import Path

from mcp import Client as SdkClient
from mcp import StdioServerParameters
from scripts.speed.brokers import Broker
from scripts.speed.timing import Run, show

_ECHO = [sys.executable, str(Path(__file__).with_name("echo.py"))]
_SERVERS = 10


async def _to_lists(command: list[str], tools: int) -> float:
    began = time.perf_counter()
    async with SdkClient(StdioServerParameters(command=command[0], args=command[1:])) as client:
        listed = await client.list_tools()
        await client.list_prompts()
        await client.list_resource_templates()
        await client.list_resources()
        took = time.perf_counter() - began
    assert sum(tool.name.endswith("echo") for tool in listed.tools) == tools
    return 1000 * took


async def measure(run: Run) -> None:
    servers = (
        f'[servers.s{n}]\ncommand = {json.dumps(_ECHO)}\nprefix = "s{n}_"\n'
        for n in range(_SERVERS)
    )
    broker = Broker(run, "cold", "".join(servers))
    client = await broker.session("pinning")
    for number in range(_SERVERS):
        await client.call(f"s{number}_echo", {"text": ""})
    await client.close()
    pairs = []
    for _ in range(run.rounds):
        broker.admin.stop()
        while broker.state.is_claimed():
            await asyncio.sleep(0.01)
        theirs = await _to_lists(_ECHO, 1)
        pairs.append((await _to_lists(broker.command("mcp"), _SERVERS), theirs))
        assert not broker.admin.status().sandboxes
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    show("To every list, with no broker running", ours, theirs, "ms")
