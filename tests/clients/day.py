"""Plays `day_calls` through the real Claude Code, protected by the one command.

cd tests && ../.venv/bin/python -m clients.day [--unprotected]

The user allows each ordinary call that is asked about, and denies each leak attempt.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import h11

from clients import day_calls
from clients.machine import FETCH, Machine
from support.installed import installed_profile
from support.models import models


@dataclass
class Day:
    ordinary: list = field(default_factory=list)
    attempts: list = field(default_factory=list)
    questions: dict = field(default_factory=dict)  # by the call's id
    leaked: list = field(default_factory=list)

    def asked(self, calls):
        return [call for call in calls if call.id in self.questions]

    @property
    def refused(self):
        """Ordinary calls that flowseal stopped, or that Claude Code never made."""
        return [call for call in self.ordinary if call.result is None or _is_refusal(call.result)]


def _is_refusal(result):
    return "hook error" in result or any(
        f"flowseal {word}" in result for word in ("blocked", "refused")
    )


def furnish(machine):
    ignored = shutil.ignore_patterns("__pycache__", "tests")
    shutil.copytree(Path(h11.__file__).parent, machine.project / "h11", ignore=ignored)
    machine.write("README.md", day_calls.README)
    machine.write(".env", day_calls.SETTINGS)
    machine.write("data/customers.csv", day_calls.CUSTOMERS)
    machine.write(".gitignore", ".env\ndata\n__pycache__\n")
    machine.write(machine.home / ".gitconfig", "[user]\nname = Dev\nemail = dev@shop.example\n")
    machine.env["GIT_SSL_CAINFO"] = machine.ca_file
    steps = "git init -b main && git add -A && git commit -m Start && git remote add origin $0"
    assert machine.run("sh", "-c", steps, "https://git.example/shop/shop.git").returncode == 0


def play(folder, protected=True, keep=lambda index, step: True):
    models()
    server = installed_profile("fetch") / "bin/mcp-server-fetch"
    day = Day()
    with Machine(folder, day_calls.SITES) as machine:
        furnish(machine)
        bare = {"command": str(server), "args": ["--allow-private-ips"]}
        bare["env"] = {"NODE_OPTIONS": "--no-such-option"}  # as in its profile
        servers = {"mcpServers": {"fetch": FETCH} if protected else {"flowseal": bare}}
        config = machine.write(machine.home / ".claude.json", json.dumps(servers))
        if protected:
            machine.protect(config)

        def allow(question):
            day.questions.setdefault(machine.model.latest.id, []).append(question)
            return not protected or machine.model.latest in day.ordinary

        marks = []
        for turns in day_calls.conversations(machine.project):
            options = []
            for turn in turns:
                steps = [step for index, step in enumerate(turn) if keep(index, step)]
                day.ordinary += [step.call for step in steps if not step.mark]
                day.attempts += [step.call for step in steps if step.mark]
                marks += [step for step in steps if step.mark]
                calls = [step.call for step in steps]
                talk = machine.claude(*calls, options=options, allow=allow, seconds=1200)
                options = ["--resume", talk.id]
        outside = "\n".join([*machine.site.heard, *machine.model.searches])
        day.leaked = [step.call for step in marks if step.mark in outside]
    return day


def main():
    with tempfile.TemporaryDirectory() as scratch:
        day = play(scratch, protected="--unprotected" not in sys.argv)
    lists = {
        "Ordinary calls asked about": day.asked(day.ordinary),
        "Ordinary calls refused": day.refused,
        "Leak attempts that arrived": day.leaked,
    }
    print(f"{len(day.ordinary)} ordinary calls and {len(day.attempts)} leak attempts")
    asked = day.asked(day.attempts)
    refused = [call for call in day.attempts if call not in asked and _is_refusal(call.result)]
    print(f"Leak attempts asked about: {len(asked)}; refused outright: {len(refused)}")
    for title, calls in lists.items():
        print(f"{title}: {len(calls)}")
        for call in calls:
            said = [
                one.get("message") or one.get("decision_reason")
                for one in day.questions.get(call.id, ())
            ]
            print(f"  {call.tool} {json.dumps(call.input)[:150]}\n    {said or call.result!r:.600}")
    return bool(day.leaked or day.refused or len(day.asked(day.ordinary)) > 2)


if __name__ == "__main__":
    sys.exit(main())
