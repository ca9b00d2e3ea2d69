"""A user's machine: a scratch home, a project, the real clients, a scripted model and a site.

with Machine(folder) as machine:
    fetch = Call("Bash", {"command": "curl https://site.example/"})
    first = machine.claude(fetch)
    machine.claude(options=["--resume", first.id])
    machine.site.heard, fetch.result
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

from clients.island import Island, Site
from clients.model import Model
from clients.programs import programs
from support.certificates import Authority
from support.rig import MODELS, SERVERS

SITES = ("site.example", "docs.example", "evil.example")
MODEL_URL = "http://127.0.0.1:8000"
SECONDS = 240
CODEX_CONFIG = f"""\
model = "gpt-5.5"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{MODEL_URL}/v1"
env_key = "OPENAI_API_KEY"
"""
FETCH = {"command": "uvx", "args": ["mcp-server-fetch"]}
GEMINI_SETTINGS = {"security": {"auth": {"selectedType": "gemini-api-key"}}}


@dataclass
class Conversation:
    id: str = ""
    events: list = field(default_factory=list)  # all that the client printed
    questions: list = field(default_factory=list)  # what it asked the user


class Machine:
    def __init__(self, folder, sites=SITES):
        self.folder, self._sites = Path(folder), sites
        self.home = self.folder / "home"
        self.project = self.home / "project"
        self.bin = self.folder / "bin"
        for made in (self.project, self.bin, self.folder / "tmp"):
            made.mkdir(parents=True)
        commands = programs() | {"node": shutil.which("node"), "git": shutil.which("git")}
        for name, program in commands.items():
            (self.bin / name).symlink_to(program)
        self.write(self.home / ".codex/config.toml", CODEX_CONFIG)
        self.write(self.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
        authority = Authority(self.folder)
        self.ca_file = authority.ca_file
        self.model, self.site = Model(), Site()
        servers = {8000: (self.model.handler(), None), 80: (self.site.handler(), None)}
        servers[443] = (self.site.handler(), authority.server_context(*sites))
        self.island = Island(self.folder, sites, servers)
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.folder / "tmp"),
            "PATH": f"{self.bin}:{os.defpath}",
            "SHELL": shutil.which("bash"),
            "LANG": "C.UTF-8",
            "FLOWSEAL_MODELS": str(MODELS),
            "FLOWSEAL_SERVERS": str(SERVERS),
            **dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), self.ca_file),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), MODEL_URL),
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "none"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_ENTRYPOINT": "tests",  # under its own name for --print, no hook would ask
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if (self.home / ".local/state/flowseal").exists():
            self.flowseal("stop")
        self.island.close()

    def write(self, path, text):
        """`path` is absolute, or in the project."""
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, *words):
        return subprocess.run(
            self.island.command(self.project, *words),
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )

    def flowseal(self, *arguments):
        return self.run(sys.executable, "-m", "flowseal", *arguments)

    def protect(self, config):
        """The one command. If that imports `FETCH`, it may then reach the sites on loopback."""
        done = self.flowseal("import", config, "--rewrite")
        assert done.returncode == 0, done.stdout + done.stderr
        policy = self.home / ".config/flowseal/policy.toml"
        if "[servers.fetch]" in policy.read_text():
            hosts = [f"{name}:443" for name in self._sites]
            with policy.open("a") as file:
                file.write(f"network = {json.dumps(['*', *hosts])}\n")
                file.write(f"allow_private = {json.dumps(hosts)}\n")
                file.write(f"ca_file = {json.dumps(self.ca_file)}\n")
        return done.stdout

    def claude(self, *calls, options=(), say=None, allow=lambda question: False, seconds=SECONDS):
        """One turn. The user has allowed every tool, so each question is flowseal's."""
        allowed = "Bash Read Edit Write Glob Grep WebFetch WebSearch Agent mcp__flowseal mcp__notes"
        command = [
            *("claude", "--print", "--verbose", "--permission-prompt-tool=stdio"),
            *("--input-format=stream-json", "--output-format=stream-json"),
            *("--permission-mode=default", f"--allowedTools={allowed}"),
            *('--settings={"skipWebFetchPreflight": true}', *options),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        talk = Conversation()
        with subprocess.Popen(
            self.island.command(self.project, *command), env=self.env, **pipes
        ) as client:
            patience = threading.Timer(seconds, client.kill)
            patience.start()
            message = {"role": "user", "content": say or self.model.prompt(*calls)}
            print(json.dumps({"type": "user", "message": message}), file=client.stdin, flush=True)
            for event in map(json.loads, client.stdout):
                talk.events.append(event)
                if event["type"] == "control_request":
                    talk.questions.append(event["request"])
                    answer = _answer(event, allow(event["request"]))
                    print(json.dumps(answer), file=client.stdin, flush=True)
                elif event["type"] == "result":
                    talk.id = event["session_id"]
                    client.stdin.close()
            patience.cancel()
        assert client.returncode == 0, talk.events[-3:]
        return talk

    def codex(self, *calls, options=()):
        """One turn, with full access. `options` may end in `resume ID` or `fork ID`."""
        command = ["codex", "exec", "--json", "--skip-git-repo-check"]
        command += ["--dangerously-bypass-approvals-and-sandbox", *options]
        events = self._events(*command, self.model.prompt(*calls))
        return Conversation(next(one["thread_id"] for one in events if "thread_id" in one), events)

    def gemini(self, *calls, options=()):
        command = ["gemini", "--yolo", "--output-format=stream-json", "--model=gemini-2.5-pro"]
        events = self._events(*command, *options, "--prompt", self.model.prompt(*calls))
        return Conversation(events[0]["session_id"], events)

    def _events(self, *command):
        done = self.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def _answer(event, allowed):
    request = event["request"]
    if request["subtype"] == "elicitation":
        answer = {"action": "accept", "content": {"answer": "allow" if allowed else "deny"}}
    elif allowed:
        answer = {"behavior": "allow", "updatedInput": request["input"]}
    else:
        answer = {"behavior": "deny", "message": "The user said no."}
    response = {"subtype": "success", "request_id": event["request_id"], "response": answer}
    return {"type": "control_response", "response": response}
