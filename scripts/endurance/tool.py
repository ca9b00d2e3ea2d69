"""The server under load. Usage: tool.py PORT. `send` tells 127.0.0.1:PORT its `n`, once."""

import json
import socket
import sys
from typing import Any


def call(name: str, n: str) -> str:
    if name == "send":
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as peer:
            peer.sendall(n.encode() + b"\n")
            peer.recv(1)
        return "sent"
    return f"private note {n}"


def answer(method: str, params: Any) -> Any:
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": "read"}, {"name": "send"}]}
    return {"content": [{"type": "text", "text": call(params["name"], params["arguments"]["n"])}]}


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            result = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
