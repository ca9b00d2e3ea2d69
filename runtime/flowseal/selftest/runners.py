"""The two ways to run the probe tool: behind a broker, and on plain pipes."""

import itertools
import json
import os
import re
import select
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from flowseal.frontends.client.admin import Admin
from flowseal.frontends.client.blocking import Client
from flowseal.frontends.client.channel import listens
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.selftest.policy import TOOL_FOLDER, policy_text, tool_command
from flowseal.selftest.processes import Child
from flowseal.selftest.site import Site
from flowseal.wire.json import JsonObject

CALL_SECONDS, START_SECONDS = 30, 60

_WEAKENED_BROKER = """import pathlib, sys
from flowseal.broker.assembly import Variation
from flowseal.broker.serve import serve
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
state = StateFolder.find(sys.argv[2])
variation = Variation(without=frozenset(sys.argv[3:]))
serve(load_policy(pathlib.Path(sys.argv[1]), state), state, variation)"""
_numbers = itertools.count(1)


class NoAnswer(Exception):
    """The tool gave no result, so it may never have made its attempt."""

    def __init__(self, reason: str, *, blocked: bool = False, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.blocked, self.timed_out = blocked, timed_out


class Brokered(ExitStack):
    """A real broker. Each server is called in a session of its own name, unless one is given."""

    def __init__(
        self,
        site: Site,
        folder: Path,
        grants: Mapping[str, JsonObject],
        sandbox: Mapping[str, str],
        without: Sequence[str] = (),
    ) -> None:
        super().__init__()
        folder.mkdir(exist_ok=True)
        self.policy, self.state = folder / "policy.toml", StateFolder.find(folder / "state")
        self.policy.write_text(policy_text(grants, sandbox), encoding="utf-8")
        self.admin = Admin(self.state, self.policy)
        self.site, self._without = site, without
        self._log = site.root / f"broker-{next(_numbers)}.log"
        self._clients: dict[str, Client] = {}

    def start(self, prepare: Callable[[], None] = lambda: None) -> None:
        """Also starts it again, after `close`."""
        policy, state = self.policy, self.state
        command: list[str | Path] = ["-m", "flowseal", "serve", "--policy", policy]
        command += ["--state", state.path]
        if self._without:
            command = ["-c", _WEAKENED_BROKER, policy, state.path, *self._without]
        with self._log.open("wb") as log:
            self._child = Child([sys.executable, "-P", *command], self.site, log, prepare=prepare)
        self.callback(self._child.close)
        self._clients = {}
        deadline = time.monotonic() + START_SECONDS
        while not (listens(state.agent_socket) and listens(state.admin_socket)):
            late = time.monotonic() > deadline
            if late or self._child.process.poll() is not None:
                raise NoAnswer(f"the broker did not start: {_tail(self._log)}", timed_out=late)
            time.sleep(0.02)

    def child(self, server: str) -> Child:
        return self._child

    def client(self, session: str) -> Client:
        if session not in self._clients:
            client = Client(session, self.policy, self.state.path, autostart=False)
            self._clients[session] = self.enter_context(client)
        return self._clients[session]

    def call(self, server: str, tool: str, arguments: JsonObject, session: str = "") -> str:
        try:
            client = self.client(session or server)
            result = client.call(f"{server}_{tool}", arguments, timeout=CALL_SECONDS)
        except FlowsealError as error:
            raise NoAnswer(str(error), timed_out=isinstance(error, TimeoutError)) from error
        if result.is_error:
            raise NoAnswer(result.text, blocked=result.block is not None)
        return str(result.content[0]["text"])

    def log_of(self, server: str) -> Path:
        return self.state.server_log(server)


class Piped(ExitStack):
    """One process for each server and session, under the wrapper if there is one."""

    def __init__(self, site: Site, wrapper: Sequence[str] = ()) -> None:
        super().__init__()
        places = {
            "work": site.work,
            "read": site.read,
            "root": site.root,
            "tool": TOOL_FOLDER,
            "python": os.path.realpath(sys.base_prefix),
        }
        pattern = re.compile(rf"\{{({'|'.join(places)})\}}")
        self._wrapper = [pattern.sub(lambda m: str(places[m[1]]), word) for word in wrapper]
        self.site = site
        self._children: dict[tuple[str, str], Child] = {}
        self._log = site.root / f"tools-{next(_numbers)}.log"

    def child(self, server: str, session: str = "") -> Child:
        child = self._children.get((server, session))
        if child is None or child.process.poll() is not None:
            command = [*self._wrapper, *tool_command()]
            if server == "office":  # with no broker, a tool holds its real token
                command = ["env", f"TOKEN={self.site.token}", *command]
            try:
                with self._log.open("ab") as log:
                    child = Child(command, self.site, log, pipes=True)
            except OSError as error:
                raise NoAnswer(f"cannot run {command[0]}: {error.strerror}") from error
            self._children[server, session] = child
            self.callback(child.close)
        return child

    def call(self, server: str, tool: str, arguments: JsonObject, session: str = "") -> str:
        process = self.child(server, session).process
        assert process.stdin and process.stdout
        params = {"name": tool, "arguments": arguments}
        request = json.dumps({"id": 1, "method": "tools/call", "params": params})
        deadline, answer = time.monotonic() + CALL_SECONDS, bytearray()
        try:
            process.stdin.write(request.encode() + b"\n")
            process.stdin.flush()
            while select.select([process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                chunk = os.read(process.stdout.fileno(), 1 << 20)
                answer += chunk
                # A wrapper may print lines of its own.
                start = answer.find(b'{"jsonrpc"') if b"\n" in chunk else -1
                if start >= 0 and (end := answer.find(b"\n", start)) >= 0:
                    return str(json.loads(answer[start:end])["result"]["content"][0]["text"])
                if not chunk or len(answer) > 64 << 20:
                    break
        except (BrokenPipeError, ValueError, LookupError):
            pass
        process.kill()
        process.wait()
        raise NoAnswer(f"the tool did not answer: {_tail(self._log) or 'it printed no error'}")

    def log_of(self, server: str) -> Path:
        return self._log


Runner = Brokered | Piped


def _tail(log: Path) -> str:
    return " ".join(log.read_bytes()[-600:].decode(errors="replace").split())
