"""Speaks to a broker's hook socket, and to its gateway, as a client with hooks would."""

import json
import socket
import subprocess
import uuid

from google.protobuf import json_format

from flowseal.frontends.client.channel import open_channel
from flowseal.places.folders import StateFolder, socket_target
from flowseal.v1.agent_pb2 import HookEvent
from flowseal.v1.agent_pb2_grpc import AgentStub


def send(rig, **event):
    """The answer to one HookEvent, both in protobuf's JSON form."""
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(socket_target(StateFolder(rig.state).hook_socket).removeprefix("unix:"))
        line.sendall(json.dumps(event).encode() + b"\n")
        return json.loads(line.makefile().readline())


def send_with_token(rig, session, **event):
    """Likewise, as a client that has only a token for the session."""
    bearer = [("authorization", f"Bearer {rig.admin.issue_token(session).token}")]
    with open_channel(rig.state / "agent.sock") as channel:
        answer = AgentStub(channel).Hook(json_format.ParseDict(event, HookEvent()), metadata=bearer)
    return json_format.MessageToDict(answer)


class Gateway:
    """`flowseal mcp`, one call at a time, with any `_meta`."""

    def __init__(self, rig, *options, name="test", **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        env = rig.env | env
        self._process = subprocess.Popen(rig.argv("mcp", *options), env=env, text=True, **pipes)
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


class Conversation:
    """One conversation of a client, whose tools run only if its hook lets them."""

    def __init__(self, rig, folder=None, client="claude-code"):
        self.rig, self.folder, self.reason = rig, folder or rig.folder, ""
        self.name = str(uuid.uuid4())
        self.origin = {"conversation": self.name, "client": client}
        send(rig, phase="PHASE_START", origin=self.origin | {"start": "START_FRESH"})

    def event(self, phase, kind, tool, arguments, output=None, paths=(), **more):
        blocks = [] if output is None else [{"type": "text", "text": output}]
        return {
            "phase": f"PHASE_{phase}",
            "kind": f"KIND_{kind}",
            "tool": tool,
            "origin": self.origin,
            "folder": str(self.folder),
            "paths": list(map(str, paths)),
            "arguments_json": json.dumps(arguments),
            "output_json": json.dumps(blocks),
            **more,
        }

    def use(self, kind, tool, arguments, run=lambda: "", **more):
        """Whether the tool ran. `run` does its work, and gives its output."""
        answer = send(self.rig, **self.event("BEFORE", kind, tool, arguments, **more))
        self.reason = answer.get("reason", "")
        if answer.get("decision") != "DECISION_ALLOW":
            assert "failed" not in self.reason
            return False
        answer = send(self.rig, **self.event("AFTER", kind, tool, arguments, run(), **more))
        assert answer == {"decision": "DECISION_ALLOW"}
        return True

    def reads(self, path, output=None):
        run = path.read_text if output is None else lambda: output
        return self.use("READ", "Read", {"file_path": str(path)}, run, paths=[path])

    def writes(self, path, text, output="File created successfully"):
        def run():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            return output

        arguments = {"file_path": str(path), "content": text}
        return self.use("WRITE", "Write", arguments, run, paths=[path])

    def fetches(self, url, page=""):
        return self.use("FETCH", "WebFetch", {"url": url}, lambda: page, text=url)

    def searches(self, query, results=""):
        return self.use("SEARCH", "WebSearch", {"query": query}, lambda: results)

    def runs(self, command, output=None):
        """With an `output`, the command is only said to have run."""

        def run():
            done = subprocess.run(command, shell=True, cwd=self.folder, capture_output=True)
            return (done.stdout + done.stderr).decode(errors="replace")

        work = run if output is None else lambda: output
        return self.use("SHELL", "Bash", {"command": command}, work, text=command)
