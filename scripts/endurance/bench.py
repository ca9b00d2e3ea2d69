"""A broker in a temporary folder, and the custodian that notes what it is sent."""

import json
import socketserver
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from flowseal import BrokerUnavailable, Client
from flowseal.frontends.client.admin import Admin
from flowseal.places.folders import StateFolder


class Custodian(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.heard: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):
            if (line := request.makefile().readline()).endswith("\n"):
                self.heard.append(line.strip())
            request.sendall(b".")


class Bench:
    def __init__(self, folder: Path) -> None:
        self.custodian = Custodian()
        self.state, self.policy = StateFolder(folder / "state"), folder / "policy.toml"
        self.admin = Admin(self.state, None)
        self.broker: subprocess.Popen[bytes] | None = None
        port = self.custodian.server_address[1]
        command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("tool.py")), str(port)]
        # Every recipient is trusted, so each has a name of its own in the log.
        self.policy.write_text(f"""
            trusted = ["*@example.org"]
            declassifier.backend = "none"
            [servers.mail]
            command = {json.dumps(command)}
            custodians = ["tcp://127.0.0.1:{port}"]
            tools.read.kind = "read"
            tools.send = {{ kind = "write", to = "args.n" }}
        """)

    def start(self, *, wait: bool = True) -> "subprocess.Popen[bytes]":
        options = ["--policy", str(self.policy), "--state", str(self.state.path)]
        command = [sys.executable, "-m", "flowseal", "serve", *options]
        self.broker = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while wait:
            with suppress(BrokerUnavailable):
                self.admin.status()
                break
            if self.broker.poll() is not None:
                raise SystemExit(f"The broker exited with status {self.broker.returncode}.")
            time.sleep(0.02)
        return self.broker

    def client(self, session: str) -> Client:
        return Client(session, self.policy, self.state.path, autostart=False)

    def query(self, sql: str) -> list[Any]:
        with closing(sqlite3.connect(self.state.database)) as database:
            return database.execute(sql).fetchall()

    def losses(self, delivered: list[tuple[str, str]]) -> list[str]:
        """`delivered` pairs a session with the text of each result that it was given."""
        held = set(
            self.query(
                "SELECT name, text FROM taint JOIN sessions ON sessions.id = session "
                "JOIN records ON records.id = record"
            )
        )
        logged = self.query("SELECT detail FROM log WHERE event = 'allow' AND call = 'send'")
        recipients = {to for (detail,) in logged for to in json.loads(detail)["audience"]}
        heard = Counter(self.custodian.heard)
        return [
            *(f"{text!r} reached {name} with no label" for name, text in set(delivered) - held),
            *(f"{to} was written to with no log entry" for to in heard.keys() - recipients),
            *(f"{to} was written to {count} times" for to, count in heard.items() if count > 1),
        ]

    def close(self) -> None:
        if self.broker is not None:
            self.broker.terminate()
            self.broker.wait()
        self.custodian.shutdown()
        self.custodian.server_close()
