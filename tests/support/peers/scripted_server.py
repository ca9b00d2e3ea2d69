"""An MCP server with one thread, which answers from a JSON file. Usage: scripted_server.py FILE

The file maps a method, or a method and its name, URI or cursor, to a step. A step has `result` or
`error`, and may have `sleep`, `exit`, `notify`, `then` (further steps, from now on), and `line`,
in which MESSAGE stands for the reply. `heard` is a tool that tells what the server has been sent.
"""

import json
import sys
import time
from pathlib import Path

steps = json.loads(Path(sys.argv[1]).read_text())
heard = []
UNKNOWN = {"error": {"code": -32601, "message": "Method not found"}}


def send(message, line="MESSAGE\n"):
    sys.stdout.write(line.replace("MESSAGE", json.dumps({"jsonrpc": "2.0", **message})))
    sys.stdout.flush()


for request in map(json.loads, sys.stdin):
    heard.append(request)
    method, params = request.get("method"), request.get("params") or {}
    if "id" not in request or not method:
        continue
    named = params.get("name") or params.get("uri") or params.get("cursor")
    step = steps.get(f"{method} {named}") or steps.get(method, UNKNOWN)
    if named == "heard":
        step = {"result": {"content": [{"type": "text", "text": json.dumps(heard)}]}}
    if method == "initialize":
        step["result"]["protocolVersion"] = params["protocolVersion"]
    time.sleep(step.get("sleep", 0))
    if "exit" in step:
        sys.exit(step["exit"])
    steps |= step.get("then", {})
    for notification in step.get("notify", ()):
        if notification["method"] == "notifications/progress":
            notification["params"]["progressToken"] = params["_meta"]["progressToken"]
        send(notification, step.get("line", "MESSAGE\n"))
    if answer := {key: step[key] for key in ("result", "error") if key in step}:
        send({"id": request["id"], **answer}, step.get("line", "MESSAGE\n"))
