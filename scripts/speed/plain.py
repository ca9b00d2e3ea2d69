"""A server that costs next to nothing itself, so that the broker's share shows."""

import json
import sys
from typing import Any


def call(name: str, arguments: Any) -> str:
    if name == "inbox":
        numbers = range(arguments["first"], arguments["first"] + arguments["count"])
        note = "The scan for patient {0} showed a fracture, and surgery is booked in ward {0}."
        mails = [{"sender": f"p{n // 4}@clinic.example", "body": note.format(n)} for n in numbers]
        return json.dumps({"mails": mails})
    return str(arguments["text"]) if name == "echo" else "sent"


def answer(method: str, params: Any) -> Any:
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": name} for name in ("echo", "inbox", "send")]}
    return {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            result = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
