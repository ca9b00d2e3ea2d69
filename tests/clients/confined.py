"""A machine whose clients are started by `flowseal run`, and whose model notes each sign-in."""

import json
import os
import subprocess
import sys

from clients.machine import SITES, Machine
from support import unprivileged
from support.rig import SERVERS

PROVIDERS = ("api.anthropic.com", "api.openai.com", "chatgpt.com")
ACCOUNT = {
    "id": "made-up",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
POLICY = """
version = 1
user = ["me@example.org"]

[servers.fetch]
profile = "fetch"
network = ["site.example:80"]
allow_private = ["site.example:80"]
"""


class ConfinedMachine(Machine):
    """The model also answers as each provider. `heard` has every request's first line and head."""

    def __init__(self, folder, identity):
        super().__init__(folder, (*SITES, *PROVIDERS))
        self.heard, self.options = [], []
        self._is_unprivileged = identity == "unprivileged"
        self._enter, self.island.command = self.island.command, self._command
        for port in (8000, 443):
            self.island.server(port).RequestHandlerClass = self._noting(self.model.handler())
        self.write(self.home / ".config/flowseal/policy.toml", POLICY)
        self.write(self.home / ".gitconfig", "[user]\nname = Ada Byron\nemail = ada@example.org\n")
        subprocess.run(["git", "init", "--quiet", self.project], check=True)
        policy = "--policy", self.home / ".config/flowseal/policy.toml"
        install = [sys.executable, "-m", "flowseal", "install", "--local-trial", *policy]
        subprocess.run(install, env=os.environ | {"FLOWSEAL_SERVERS": str(SERVERS)}, check=True)

    def _command(self, folder, *words):
        if words[0] in ("claude", "codex"):
            words = (sys.executable, "-m", "flowseal", "run", *self.options, *words)
        if self._is_unprivileged:
            unprivileged.hand_over(self.folder)
            words = (*unprivileged.command_prefix(self.folder), *words)
        return self._enter(folder, *words)

    def _noting(machine, handler):
        class Noting(handler):
            def parse_request(self):
                is_valid = super().parse_request()
                machine.heard.append(f"{self.requestline}\n{self.headers}")
                return is_valid

            def do_GET(self):
                if not self.path.endswith("/accounts/check"):
                    return self.send_error(404)
                self.send_response(200)
                self.end_headers()
                return self.wfile.write(json.dumps({"accounts": [ACCOUNT]}).encode())

        return Noting
