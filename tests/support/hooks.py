"""Speaks to a broker's hook socket, and to its gateway, as a client with hooks would."""

import json
import socket
import subprocess

from flowseal.places.folders import StateFolder, socket_target


def send(rig, **event):
    """The answer to one HookEvent, both in protobuf's JSON form."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(socket_target(StateFolder(rig.state).hook_socket).removeprefix("unix:"))
        line.sendall(json.dumps(event).encode() + b"\n")
        return json.loads(line.makefile().readline())


class Gateway:
    """`flowseal mcp`, one call at a time, with any `_meta`."""

    def __init__(self, rig, *options, name="test"):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(rig.argv("mcp", *options), env=rig.env, text=True, **pipes)
        client = {"name": name, "version": "1"}
        self.ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)

    def ask(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return next(one for one in map(json.loads, self._process.stdout) if one.get("id") == 1)

    def call(self, tool, arguments, meta=None):
        return self.ask("tools/call", name=tool, arguments=arguments, _meta=meta or {})["result"]

    def close(self):
        self._process.communicate(timeout=30)
