"""A real broker in a folder of its own, as root or as an ordinary user."""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from flowseal import Client
from flowseal.frontends.client.admin import Admin
from flowseal.messages.errors import BrokerUnavailable
from flowseal.places.folders import StateFolder
from support import forked, unprivileged

# Filled by scripts/setup, so that no test downloads them again.
MODELS = Path(__file__).resolve().parents[2] / ".cache/models"
SERVERS = MODELS.parent / "installed"
# With TEST_ON_POSTGRES=1, each rig's state is in a new database. Tests that open state.db fail.
ON_POSTGRES = bool(os.environ.get("TEST_ON_POSTGRES"))


def toml(value):
    """A string, number or list as TOML; paths become strings."""
    return json.dumps(value, default=str)


def eventually(condition, seconds=20):
    """Waits for `condition()` to be true, and gives its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)
    return value


class Rig:
    """Use as a context manager: `rig.start(policy_text)`, then `rig.client()` or `rig.cli(...)`.

    `rig.argv(...)` and `rig.env` run any flowseal command, such as `mcp`, against this broker.
    `reachable` lists further paths that an unprivileged broker needs.
    `start` and `cli` fork an interpreter that has done the imports; `argv` starts a new one.
    """

    def __init__(self, folder, identity=unprivileged.IDENTITIES[0], reachable=()):
        self.folder = Path(folder)
        self.policy = self.folder / "policy.toml"
        self.state = self.folder / "state"
        self.output = self.folder / "broker.out"
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.unprivileged = identity == "unprivileged"
        self.prefix = unprivileged.command_prefix(folder, *reachable) if self.unprivileged else []
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "FLOWSEAL_"))}
        self.env = inherited | {
            "DBUS_SESSION_BUS_ADDRESS": "disabled:",
            "HOME": str(self.home),
            "FLOWSEAL_SERVERS": str(SERVERS),
            "FLOWSEAL_LOCAL_TRIAL": "1",
            "FLOWSEAL_MODELS": str(MODELS),
            "FLOWSEAL_POLICY": str(self.policy),
            "FLOWSEAL_STATE": str(self.state),
        }
        self.admin = Admin(StateFolder(self.state), None)
        self.may_fork = not self.prefix
        self.process = None
        self._clients = []
        if ON_POSTGRES:
            self.use_postgres()

    def use_postgres(self, url=None):
        """A new database, unless one is given. Gives its URL."""
        from support.team import shared_postgres

        url = url or shared_postgres().new_database()
        self.env |= {"FLOWSEAL_DATABASE": url, "FLOWSEAL_LEASE_SECONDS": "30"}
        return url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        if self.process and self.process.poll() is None:
            self.stop()
        with suppress(BrokerUnavailable):  # one that a front end started
            self.admin.stop()

    def argv(self, *arguments):
        return [*self.prefix, sys.executable, "-m", "flowseal", *map(str, arguments)]

    def write_policy(self, text):
        self.policy.write_text(text)
        if self.unprivileged:
            unprivileged.hand_over(self.folder)

    def start(self, policy=None, *options):
        if policy is not None:
            self.write_policy(policy)
        serve, place = ("serve", *options), {"env": self.env, "cwd": self.folder}
        with self.output.open("a") as output:
            if self._can_fork():
                self.process = forked.Command(
                    serve, **place, stdout=self.output, stderr=self.output
                )
            else:
                self.process = subprocess.Popen(
                    self.argv(*serve), **place, stdout=output, stderr=output
                )
        eventually(self._ready, 120)
        return self

    def _can_fork(self):
        return self.may_fork and forked.is_possible(self.env)

    def _ready(self):
        assert self.process.poll() is None, self.output.read_text()
        with suppress(BrokerUnavailable):
            return self.admin.status()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.output.read_text()
        assert "Traceback" not in self.output.read_text(), self.output.read_text()

    def clear(self):
        """Leaves the running broker nothing of one test that could block the next one's calls."""
        while self._clients:
            self._clients.pop().close()
        for session in self.admin.list_sessions().sessions:
            if session.records or session.sandboxes:
                self.admin.reset_session(session.name)
        self.admin.reset_session("default", forget_stores=True)
        for request in self.admin.list_consents(all=True).requests:
            if answer := {"pending": "deny", "approved": "revoke"}.get(request.status):
                self.admin.answer_consent(request.id, answer)
        # No command forgets what was sent, since its recipients do not.
        self.sql("DELETE FROM sent")
        assert "Traceback" not in self.output.read_text(), self.output.read_text()

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def client(self, session="default"):
        client = Client(session, self.policy, self.state, autostart=False)
        self._clients.append(client)
        return client

    def cli(self, *arguments, stdin=""):
        if self._can_fork():
            return forked.run(arguments, self.env, self.folder, stdin, timeout=200)
        return subprocess.run(
            self.argv(*arguments),
            env=self.env,
            cwd=self.folder,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=200,
        )

    def user_types(self, session, prompt):
        """As a client's prompt hook reports it."""
        event = {"hook_event_name": "UserPromptSubmit", "session_id": session, "prompt": prompt}
        done = self.cli("hook", "claude-code", "--session", session, stdin=json.dumps(event))
        assert done.returncode == 0, done.stderr

    def owners(self, session="default"):
        """How many of each owner's records the session holds."""
        sessions = self.admin.list_sessions().sessions
        return next(dict(one.owners) for one in sessions if one.name == session)

    def log(self, event=None):
        """The log's entries as dicts, oldest first."""
        rows = self.sql("SELECT * FROM log ORDER BY id")
        return [row | json.loads(row["detail"]) for row in rows if event in (None, row["event"])]

    def sql(self, statement):
        """Runs it on the policy's user's state, past the broker. Gives the rows as dicts."""
        if url := self.env.get("FLOWSEAL_DATABASE"):
            with ThreadPoolExecutor(1) as thread:  # The test may have an event loop of its own.
                return thread.submit(asyncio.run, _on_postgres(url, statement)).result()
        mode = "ro" if statement.startswith("SELECT") else "rw"
        address = f"file:{self.state}/state.db?mode={mode}"
        with closing(sqlite3.connect(address, uri=True)) as database, database:
            database.row_factory = sqlite3.Row
            database.execute("PRAGMA foreign_keys = ON")
            return list(map(dict, database.execute(statement)))


async def _on_postgres(url, statement):
    from flowseal.state.postgres.connections import connect

    connection = await connect(url, 60, **{"flowseal.person": "0"})
    try:
        return list(map(dict, await connection.fetch(statement)))
    finally:
        await connection.close()
