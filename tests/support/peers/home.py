"""A rig whose policy runs the peers. Its broker is left for a client to start."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil

from flowseal import Client
from flowseal.frontends.client.admin import Admin
from flowseal.places.folders import StateFolder
from support import forked
from support.peers import FOLDER, PLAIN_SERVER, SDK_SERVER
from support.rig import Rig, eventually, toml

FLOWSEAL = [sys.executable, "-P", "-m", "flowseal"]


def _server(name, *command, **keys):
    keys |= {"command": [sys.executable, *command], "program": [FOLDER]}
    return f"[servers.{name}]\n" + "".join(f"{k} = {toml(v)}\n" for k, v in keys.items())


class Home(Rig):
    """`plain` has a private folder, so its results are records. `out_*` could tell an outsider."""

    def __init__(self, folder, state="state", sdk=False):
        super().__init__(folder)
        self.state, self.data = folder / state, folder / "data"
        self.env["FLOWSEAL_STATE"] = str(self.state)
        self.admin = Admin(StateFolder(self.state), None)
        self.data.mkdir()
        self.policy.write_text(
            'version = 1\nuser = ["me@example.org"]\n[declassifier]\nbackend = "none"\n'
            + _server("plain", PLAIN_SERVER, self.data, write=[self.data])
            + _server("outside", PLAIN_SERVER, prefix="out_", network=["out.example:443"])
            + (_server("sdk", SDK_SERVER) if sdk else "")
        )

    def client(self, session="default", kind=Client, **options):
        return kind(session, self.policy, self.state, **options)

    def run(self, *arguments, env=None, **options):
        env = self.env | (env or {})
        if not options and forked.is_possible(env):
            return forked.run(arguments, env, os.getcwd(), stdin="", timeout=120)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.run([*FLOWSEAL, *arguments], env=env, timeout=120, **options)

    def kill_broker(self):
        process = psutil.Process(self.admin.status().pid)
        process.kill()
        with suppress(psutil.NoSuchProcess):
            eventually(lambda: process.status() == "zombie" and process.num_threads() == 1)

    def heard(self, containing):
        """The messages with that text in them that have reached `plain`."""
        lines = (self.data / "heard.jsonl").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if containing in line]
