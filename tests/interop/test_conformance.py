"""The official MCP conformance suite, against one server: directly, and through the gateway."""

import json
import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from interop.programs import ROOT, node_path
from support.rig import Rig, toml
from support.stage import header

SERVER = Path(__file__).parent / "conformance_server.py"
SCENARIOS = 32
TOKEN = "a-token-for-the-conformance-suite"

# Each scenario that the gateway does not pass, and the channel that it needs.
WITHHELD = {
    "logging-set-level": "Log messages",
    "tools-call-with-logging": "Log messages",
    "tools-call-sampling": "Sampling",
    "tools-call-elicitation": "Elicitation",
    "elicitation-sep1034-defaults": "Elicitation",
    "elicitation-sep1330-enums": "Elicitation",
}
# Neither the server nor the gateway resumes a broken stream.
PASSES_NOWHERE = {"server-sse-polling"}


class TokenProxy(socketserver.ThreadingTCPServer):
    """Adds the bearer token, which the suite cannot send, and passes all else as it comes."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, gateway_port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.gateway_port = self.server_address[1], gateway_port
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.gateway_port)) as gateway:
            threading.Thread(target=self._answers, args=[gateway, client], daemon=True).start()
            with suppress(OSError):
                self._requests(client, gateway)
                gateway.shutdown(socket.SHUT_RDWR)

    def _requests(self, client, gateway):
        # The gateway wants its own port in Host and Origin. A foreign name stays foreign.
        ours, its = (b"127.0.0.1:%d" % port for port in (self.port, self.gateway_port))
        with client.makefile("rb") as stream:
            while head := b"".join(iter(lambda: stream.readline().lstrip(b"\r\n"), b"")):
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                token = f"Authorization: Bearer {TOKEN}\r\n\r\n".encode()
                body = stream.read(int(length[1])) if length else b""
                gateway.sendall(head.replace(ours, its) + token + body)

    def _answers(self, gateway, client):
        with suppress(OSError):
            while data := gateway.recv(65536):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def directly():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        descriptor = listening.fileno()
        with running([sys.executable, SERVER, str(descriptor)], pass_fds=[descriptor]):
            yield listening.getsockname()[1]


@contextmanager
def through_the_gateway(folder):
    with Rig(folder) as rig:
        program = shutil.copy(SERVER, folder)
        keys = f"command = {toml([sys.executable, program])}\nprogram = {toml([program])}\n"
        rig.start(f"{header('none')}[servers.conformance]\n{keys}")
        env = rig.env | {"FLOWSEAL_HTTP_TOKEN": TOKEN}
        with running(rig.argv("mcp", "--http"), env=env, stdout=subprocess.PIPE) as gateway:
            port = int(re.search(r":(\d+)/mcp", gateway.stdout.readline())[1])
            with TokenProxy(port) as proxy:
                try:
                    yield proxy.port
                finally:
                    proxy.shutdown()


def shortfalls(port, results):
    """Each scenario's failures and warnings. To pass, it has none and at least one success."""
    url = f"http://127.0.0.1:{port}/mcp"
    done = subprocess.run(
        ["conformance", "server", "--suite", "all", "--url", url, "--output-dir", results],
        env=os.environ | {"PATH": node_path()},
        capture_output=True,
        text=True,
    )
    found = {}
    for file in results.glob("*/checks.json"):
        name = re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]
        checks = json.loads(file.read_text())
        found[name] = [
            check.get("errorMessage") or check["description"]
            for check in checks
            if check["status"] in ("FAILURE", "WARNING")
        ] or ([] if any(check["status"] == "SUCCESS" for check in checks) else ["not tested"])
    assert len(found) == SCENARIOS, done.stdout + done.stderr
    return {name: problems for name, problems in found.items() if problems}


@pytest.mark.slow
def test_scenarios_that_pass_directly_pass_through_the_gateway_unless_withheld(tmp_path):
    with directly() as port:
        assert shortfalls(port, tmp_path / "direct").keys() == PASSES_NOWHERE
    with through_the_gateway(tmp_path / "rig") as port:
        lost = shortfalls(port, tmp_path / "relayed")
    assert lost.keys() == WITHHELD.keys() | PASSES_NOWHERE, json.dumps(lost, indent=1)


def test_the_docs_list_each_withheld_scenario_under_its_channel():
    page = (ROOT / "docs/figures.md").read_text().partition("## Conformance")[2]
    rows = re.findall(r"^\| ([^|]+) \| (`[^|]+`) \|", page, re.MULTILINE)
    listed = {name: channel for channel, names in rows for name in re.findall("`(.+?)`", names)}
    assert listed == WITHHELD
    direct = SCENARIOS - len(PASSES_NOWHERE)
    assert f"passes {direct} directly and {direct - len(WITHHELD)} through" in page
