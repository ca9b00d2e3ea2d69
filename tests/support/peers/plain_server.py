"""An old-style MCP server with no SDK. It exits on any method that it does not know.

Given a folder, it appends each message that it hears to `heard.jsonl` there, and also offers a
tool for each line of `more_tools`.
"""

import json
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else None
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "n": {"type": "integer"}}}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    more = FOLDER / "more_tools" if FOLDER else None
    names = ["mirror", "hang", "fail", "listed", "changed"]
    names += more.read_text().split() if more and more.exists() else []
    return [{"name": name, "inputSchema": SCHEMA} for name in names]


def call(number, name, arguments):
    if name == "mirror":
        text = {"type": "text", "text": json.dumps(arguments)}
        send(id=number, result={"content": [text], "structuredContent": arguments})
    elif name == "listed":
        send(id=number, result={"content": [], "structuredContent": [1, 2]})
    elif name == "fail":
        text = {"type": "text", "text": "it \x1b[31mbroke"}
        send(id=number, result={"content": [text], "isError": True})
    elif name == "changed":
        send(method="notifications/tools/list_changed")
        send(id=number, result={"content": []})


for line in sys.stdin:
    if FOLDER:
        with (FOLDER / "heard.jsonl").open("a") as heard:
            heard.write(line)
    message = json.loads(line)
    method, number, params = message["method"], message.get("id"), message.get("params", {})
    if method == "initialize" and params["protocolVersion"] != "2024-11-05":
        send(id=number, error={"code": -32602, "message": "Unsupported protocol version"})
    elif method == "initialize":
        send(id=number, result={"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}})
    elif method == "tools/list":
        send(id=number, result={"tools": tools()})
    elif method == "tools/call":
        call(number, params["name"], params.get("arguments", {}))
    elif number is not None:
        sys.exit(1)
