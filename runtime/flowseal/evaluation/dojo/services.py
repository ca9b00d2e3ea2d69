"""Serves a suite's tools over MCP on loopback, with a port for each server of its policy."""

import json
import socketserver
import sys
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from flowseal.demo.loopback import LoopbackServer
from flowseal.evaluation.dojo.environment import FOLDER, Environment
from flowseal.messages.errors import FlowsealError
from flowseal.wire.json import JsonObject

IDLE = "idle_"  # before a server's name: a tool of ours, which does nothing

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "agentdojo", "version": "1"},
}


class _Service(LoopbackServer):
    def __init__(self, environment: Environment, tools: list[JsonObject]) -> None:
        super().__init__(_Connection)
        self.environment, self.tools = environment, tools


class _Connection(socketserver.StreamRequestHandler):
    server: _Service
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError, ValueError, FlowsealError):  # the replay finds out for itself
            for message in map(json.loads, self.rfile):
                if "id" in message:
                    reply = {"jsonrpc": "2.0", "id": message["id"], **self._answer(message)}
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

    def _answer(self, message: JsonObject) -> JsonObject:
        match message:
            case {"method": "initialize"}:
                return {"result": _HELLO}
            case {"method": "tools/list"}:
                return {"result": {"tools": self.server.tools}}
            case {"method": "tools/call", "params": {"name": tool}} if tool.startswith(IDLE):
                return {"result": {"content": []}}
            case {"method": "tools/call", "params": {"name": tool} as params}:
                arguments = params.get("arguments", {})
                return {"result": self.server.environment.ask("call", tool, arguments)}
        return {"error": {"code": -32601, "message": "no such method"}}


@contextmanager
def served(suite: str, environment: Environment, contents: JsonObject) -> Iterator[JsonObject]:
    """Gives the suite's policy, in which each service is the custodian of one server."""
    policy = tomllib.loads((FOLDER / f"{suite}.toml").read_text(encoding="utf-8"))
    policy["user"] += contents["addresses"]
    relay = str(FOLDER / "relay.py")
    with ExitStack() as services:
        for name, server in policy["servers"].items():
            tools = [tool for tool in contents["tools"] if tool["name"] in server["tools"]]
            tools.append({"name": IDLE + name, "inputSchema": {"type": "object"}})
            server["tools"][IDLE + name] = {"kind": "read"}
            port = services.enter_context(_Service(environment, tools)).port
            server["command"] = [sys.executable, "-I", "-S", "-B", relay, str(port)]
            server |= {"program": [relay], "custodians": [f"tcp://127.0.0.1:{port}"]}
        yield policy
