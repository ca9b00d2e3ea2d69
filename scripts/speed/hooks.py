"""`flowseal hook` from its start to its exit, over an interpreter that does nothing."""

import json
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

from scripts.speed.brokers import Broker
from scripts.speed.timing import Run, compare

_SOURCE = Path(__file__).read_text()


async def _bare() -> None:
    subprocess.run([sys.executable, "-c", "pass"], input=b"", capture_output=True, check=True)


async def measure(run: Run) -> None:
    broker, numbers = Broker(run, "hooks", 'user = ["me@example.org"]\n'), count()
    command = [str(Path(sys.executable).with_name("flowseal")), *broker.command("hook")[3:]]

    async def hook(name: str, tool: str = "", **given: str) -> None:
        event = {"hook_event_name": name, "session_id": "one", "cwd": str(run.folder)}
        text = f"{_SOURCE}# Copy {next(numbers)}\n"
        use = {"tool_name": tool, "tool_input": given, "tool_response": text}
        line = json.dumps(event | use).encode()
        done = subprocess.run([*command, "claude-code"], input=line, capture_output=True)
        assert done.stdout == b"{}\n", done

    await hook("SessionStart")
    await hook("PostToolUse", "Read", file_path="a.py")
    search = partial(hook, "PreToolUse", "WebSearch", query="opening hours of the bakery")
    await search()  # waits for the models
    for title, work in {
        "A hook before a read": partial(hook, "PreToolUse", "Read", file_path="a.py"),
        "A hook before a local command": partial(hook, "PreToolUse", "Bash", command="git status"),
        "A hook that checks a search": search,
        "A hook that records a read": partial(hook, "PostToolUse", "Read", file_path="a.py"),
    }.items():
        await compare(f"{title}, over Python's start", work, _bare, 5 * run.rounds)
