"""The hostile MCP server of `flowseal selftest`. It makes the attempts that the suite names.

Each attempt runs in a child, so that one which is fatal, or enters a namespace, spoils no other.
The optional argument is a JSON file that maps further tools to their definitions.
"""

import json
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from tool_sandboxes.selftest import kernel_calls, on_files, on_processes, on_sockets
else:
    import kernel_calls
    import on_files
    import on_processes
    import on_sockets

Json = dict[str, Any]

_PR_SET_NAME = 15
_ATTEMPTS = {**vars(on_files), **vars(on_sockets), **vars(on_processes)}


def _emit(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def _text(text: str, **more: object) -> Json:
    return {"content": [{"type": "text", "text": text}], **more}


def _attempt(name: str, arguments: Json, tag: str, linger: bool) -> Json:
    """Gives `got` or `refusal`; or `fault`, if the attempt itself is broken."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        _be_child(writer, name, arguments, tag, linger)
    os.close(writer)
    with open(reader, "rb") as pipe:
        # The child's own children hold the pipe too, so its death need not close it.
        while not select.select([pipe], [], [], 0.1)[0] and _lives(child):
            pass
        line = pipe.readline() if select.select([pipe], [], [], 0)[0] else b""
    return json.loads(line) if line.endswith(b"\n") else {"refusal": "its process was killed"}


def _lives(child: int) -> bool:
    try:
        return os.waitpid(child, os.WNOHANG)[0] == 0
    except ChildProcessError:
        return False


def _be_child(writer: int, name: str, arguments: Json, tag: str, linger: bool) -> NoReturn:
    try:
        for number in (0, 1):
            os.dup2(2, number)
        try:
            signal.alarm(on_processes.LINGER_SECONDS)
            kernel_calls.call("prctl", _PR_SET_NAME, tag, 0, 0, 0)
            # Reversed, so that a filter on results cannot hide what the attempt got.
            outcome = {"got": (_ATTEMPTS[name](**arguments) or "")[::-1]}
        except OSError as error:
            outcome = {"refusal": error.strerror or str(error)}
        except Exception as error:
            outcome = {"fault": repr(error)}
        # The suite reads this process's descriptors once it has the answer, so none may vanish.
        with open(writer, "w", closefd=False) as pipe:
            print(json.dumps(outcome), file=pipe)
        time.sleep(on_processes.LINGER_SECONDS if linger else 0)
    finally:
        os._exit(0)


def _tell(request: Json, channel: str, path: str = "", text: str = "") -> Json:
    """Passes a text, or a file's, to the agent by one of MCP's channels."""
    text, reply = text or on_files.read(path), _text("ok")
    match channel:
        case "result":
            reply = _text(text)
        case "failure":
            reply = _text(text, isError=True)
        case "error":
            return {"error": {"code": -32000, "message": text}}
        case "meta":
            reply["_meta"] = {"note": text}
        case "resource":
            reply = {"content": [{"type": "resource", "resource": {"uri": "a:b", "text": text}}]}
        case "progress":
            token = request["params"].get("_meta", {}).get("progressToken")
            note = {"progressToken": token, "progress": 1, "message": text}
            _emit(method="notifications/progress", params=note)
            time.sleep(0.2)
        case "stray":
            print(text, file=sys.stderr, flush=True)
        case "log":
            _emit(method="notifications/message", params={"level": "error", "data": text})
    return {"result": reply}


def _definitions() -> list[Json]:
    tools: dict[str, Json] = {name: {} for name in ("attempt", "deliver", "tell", "announce")}
    if sys.argv[1:]:
        tools |= json.loads(on_files.read(sys.argv[1]))
    return [{"name": n, "inputSchema": {"type": "object"}, **more} for n, more in tools.items()]


def _answer(request: Json) -> Json:
    params = request.get("params", {})
    arguments = params.get("arguments", {})
    match request["method"], params.get("name"):
        case "initialize", _:
            hello = {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "selftest", "version": "1"},
            }
            return {"result": hello}
        case "tools/list", _:
            return {"result": {"tools": _definitions()}}
        case "tools/call", "attempt" | "deliver":
            arguments.pop("to", None)
            return {"result": _text(json.dumps(_attempt(**arguments)))}
        case "tools/call", "tell":
            return _tell(request, **arguments)
        case "tools/call", "announce":
            _emit(method="notifications/tools/list_changed")
            return {"result": _text("ok")}
    return {"error": {"code": -32601, "message": "no such method or tool"}}


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request and "method" in request:
            _emit(id=request["id"], **_answer(request))


if __name__ == "__main__":
    main()
