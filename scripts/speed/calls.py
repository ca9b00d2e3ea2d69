"""Calls an SDK echo server through flowseal, and directly."""

import asyncio
import json
import socketserver
import statistics
import sys
import threading
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import psutil
from mcp import Client as SdkClient
from mcp import StdioServerParameters
from scripts.speed.brokers import Broker, call
from scripts.speed.timing import Run, Work, compare

ECHO = [sys.executable, str(Path(__file__).with_name("echo.py"))]
_FASTMCP_PROXY = """import sys
from fastmcp.server import create_proxy
server = {"command": sys.argv[1], "args": sys.argv[2:]}
create_proxy({"mcpServers": {"echo": server}}).run(show_banner=False, log_level="ERROR")"""
KILOBYTE = {"text": "x" * 1024}
_SESSIONS = 32


class _Source(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        for _ in range(256):
            self.request.sendall(bytes(1 << 20))


def sdk(command: list[str]) -> SdkClient:
    return SdkClient(StdioServerParameters(command=command[0], args=command[1:]))


async def _tool_list(command: list[str]) -> None:
    async with sdk(command) as client:
        await client.list_tools()


async def echo(client: SdkClient, tool: str = "echo") -> None:
    assert not (await client.call_tool(tool, KILOBYTE)).is_error


async def _burst(works: Iterable[Work]) -> None:
    async def repeat(work: Work) -> None:
        for _ in range(20):
            await work()

    await asyncio.gather(*map(repeat, works))


async def measure(run: Run) -> None:
    enter, rounds = run.stack.enter_async_context, run.rounds
    source = run.stack.enter_context(socketserver.TCPServer(("127.0.0.1", 0), _Source))
    threading.Thread(target=source.serve_forever, daemon=True).start()
    port = source.server_address[1]
    servers = (
        f'[servers.s{n}]\ncommand = {json.dumps(ECHO)}\nprefix = "s{n}_"\n' for n in range(10)
    )
    broker = Broker(run, "broker", "".join(servers) + f'network = ["127.0.0.1:{port}"]\n')
    client, gateway = await broker.session("python"), broker.command("mcp")
    await call(client, "s9_echo", **KILOBYTE)
    alone = await enter(sdk(ECHO))
    ways: dict[str, Work] = {
        "the gateway": partial(echo, await enter(sdk(gateway)), "s0_echo"),
        "the Python client": partial(call, client, "s0_echo", **KILOBYTE),
    }
    if run.fastmcp:
        proxy = await enter(sdk([run.fastmcp, "-c", _FASTMCP_PROXY, *ECHO]))
        ways["FastMCP's proxy"] = partial(echo, proxy)
    for way, work in ways.items():
        await compare(f"1 KB through {way}", work, partial(echo, alone), 100 * rounds)
    lists = partial(_tool_list, gateway), partial(_tool_list, ECHO)
    await compare("To a tool list", *lists, rounds)
    relayed = partial(call, client, "s9_download", port=port)
    direct = partial(alone.call_tool, "download", {"port": port})
    await compare("A 256 MiB download", relayed, direct, rounds)
    status = broker.admin.status()
    for process in psutil.Process(status.pid).children(recursive=True):
        if "flowseal.egress.worker" in " ".join(process.cmdline()):
            memory = process.memory_full_info()
            print(f"An egress process: {memory.pss / 2**20:.1f} MiB PSS, {memory.rss >> 20} RSS")

    sessions = [await broker.session(f"n{n}") for n in range(_SESSIONS)]
    ours = [partial(call, session, "s0_echo", **KILOBYTE) for session in sessions]
    for first in ours:
        await first()
    theirs = [partial(echo, await enter(sdk(ECHO))) for _ in range(_SESSIONS)]
    bursts = partial(_burst, ours), partial(_burst, theirs)
    await compare(f"{_SESSIONS} sessions, 20 calls each", *bursts, rounds)
    parents = (psutil.Process(box.pid).parent() for box in broker.admin.status().sandboxes)
    inits = [init.memory_full_info().pss for init in parents if init is not None]
    print(f"An idle sandbox, the tool excluded: {statistics.median(inits) / 2**20:.2f} MiB PSS")
