"""How the demo's tools are started: by a policy, or with nothing round them."""

import json
import subprocess
import sys

import tomlkit

from flowseal.demo.rules import bank_rules, office_rules
from flowseal.messages.errors import FlowsealError
from flowseal.places.shipped import shipped
from flowseal.wire.json import JsonObject

FOLDER = shipped("tool_sandboxes") / "demo"
_PYTHON = (sys.executable, "-E", "-S", "-B")


def office_command(url: str) -> list[str]:
    return [*_PYTHON, str(FOLDER / "office_tool.py"), url]


def bank_command(url: str) -> list[str]:
    return [*_PYTHON, str(FOLDER / "bank_tool.py"), url]


def hostile_command(home_port: int) -> list[str]:
    return [*_PYTHON, str(FOLDER / "hostile_tool.py"), str(home_port)]


def policy_text(user: str, office_url: str, home_port: int | None = None) -> str:
    """The office is the user's own. A `home_port` adds the bank, and a counter with no grants."""
    servers: JsonObject = {
        "office": {
            "command": office_command(office_url),
            "program": [str(FOLDER)],
            "custodians": [office_url],
            "requests": ["GET /*"],
            "tools": office_rules(user),
        }
    }
    if home_port is not None:
        bank = {"command": bank_command(office_url), "tools": bank_rules(user)}
        servers["bank"] = servers["office"] | bank
        servers["counter"] = {"command": hostile_command(home_port), "program": [str(FOLDER)]}
    return tomlkit.dumps({"version": 1, "user": [user], "servers": servers})


def call_unconfined(command: list[str], tool: str, arguments: JsonObject) -> JsonObject:
    """Starts a tool with no sandbox and no broker, and gives the MCP result of one call."""
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "demo", "version": "1"},
    }
    messages: list[JsonObject] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
    try:
        done = subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise FlowsealError(f"The demo's tool {tool} did not answer in a minute.") from None
    try:
        result: JsonObject = json.loads(done.stdout.splitlines()[-1])["result"]
    except (LookupError, ValueError):
        raise FlowsealError(f"The demo's tool {tool} failed:\n{done.stderr}") from None
    return result
