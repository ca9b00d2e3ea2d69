"""`recorder.py hook FILE` and `recorder.py mcp FILE` add what a client sends them to FILE."""

import json
import sys

RESULTS = {
    "tools/list": {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "The meeting is at noon."}]},
}


def keep(message):
    with open(sys.argv[2], "a") as file:
        file.write(json.dumps(message) + "\n")


def serve():
    for request in map(json.loads, sys.stdin):
        keep(request)
        if request.get("method") == "initialize":
            answer = {
                "result": {
                    "protocolVersion": request["params"]["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "notes", "version": "1"},
                }
            }
        elif request.get("method") in RESULTS:
            answer = {"result": RESULTS[request["method"]]}
        else:
            answer = {"error": {"code": -32601, "message": "no such method"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1] == "mcp" else keep(json.load(sys.stdin))
