"""The servers under load. Usage: tool.py mail|wiki|news [ADDRESS PORT]

`mail` and `wiki` post each call to their custodian, once, and return its answer. A slow one
waits before the body, so that its broker can be lost while it still has the means to write.
"""

import json
import os
import socket
import sys
import time

TOOLS = {
    "mail": ["read_mail", "send_mail", "save_draft", "read_draft"],
    "wiki": ["get_page", "edit_page"],
    "news": ["read_news"],
}


def call(name: str, arguments: dict[str, object]) -> str:
    if name == "read_news":
        return f"news-{os.urandom(8).hex()}"
    body, host, port = (
        json.dumps({**arguments, "began": time.time()}),
        sys.argv[2],
        int(sys.argv[3]),
    )
    head = f"POST /{name} HTTP/1.1\r\nHost: {host}:{port}\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {os.environ['TOKEN']}\r\n"
    waits = float(str(arguments.get("tool_waits", 0)))
    with socket.socket() as peer:
        peer.connect((host.encode(), port))
        peer.sendall(f"{head}X-Waits: {waits}\r\nConnection: close\r\n\r\n".encode())
        time.sleep(waits)
        peer.sendall(body.encode())
        reply = peer.makefile("rb").read().decode()
    if not reply.startswith("HTTP/1.1 200") or not reply.endswith("\n"):
        raise OSError("the custodian did not answer")
    return reply.partition("\r\n\r\n")[2].strip()


def answer(line: str) -> dict[str, object]:
    request = json.loads(line)
    params = request.get("params")
    if request["method"] == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if request["method"] == "tools/list":
        return {"tools": [{"name": name} for name in TOOLS[sys.argv[1]]]}
    if request["method"] != "tools/call":
        return {}
    try:
        text = call(params["name"], params.get("arguments", {}))
    except OSError:
        # With no content, so that it leaves no record that the model does not know of.
        return {"content": [], "isError": True}
    return {"content": [{"type": "text", "text": text}]}


if __name__ == "__main__":
    for line in sys.stdin:
        if (number := json.loads(line).get("id")) is not None:
            print(json.dumps({"jsonrpc": "2.0", "id": number, "result": answer(line)}), flush=True)
