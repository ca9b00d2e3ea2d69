"""Records the hook events and MCP requests that the real clients send, in the order sent.

cd tests && ../.venv/bin/python -m clients.record clients/events
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from clients.machine import CODEX_CONFIG, GEMINI_SETTINGS, Machine
from clients.model import Call

RECORDER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("recorder.py"))]
SHARED_EVENTS = "SessionStart UserPromptSubmit PreToolUse PostToolUse SubagentStart SubagentStop"
PATCH = "*** Begin Patch\n*** Add File: new.txt\n+hello\n*** End Patch\n"


def _hooks(log, events):
    hook = {"type": "command", "command": shlex.join([*RECORDER, "hook", str(log)])}
    return {"hooks": {event: [{"hooks": [hook]}] for event in events.split()}}


def _server(log):
    return {"command": RECORDER[0], "args": [*RECORDER[1:], "mcp", str(log)]}


def claude_code(machine, log):
    events = f"{SHARED_EVENTS} PostToolUseFailure PreCompact PostCompact SessionEnd"
    machine.write(machine.home / ".claude/settings.json", json.dumps(_hooks(log, events)))
    machine.write(
        machine.home / ".claude.json", json.dumps({"mcpServers": {"notes": _server(log)}})
    )
    env, new = str(machine.project / ".env"), str(machine.project / "new.txt")
    task = machine.model.prompt(Call("Read", {"file_path": env}), Call("mcp__notes__look_up", {}))
    first = machine.claude(
        Call("Read", {"file_path": env}),
        Call("Bash", {"command": "cat .env"}),
        Call("Bash", {"command": "cat .env missing"}),
        Call("Grep", {"pattern": "KEY", "output_mode": "content"}),
        Call("Glob", {"pattern": "*"}),
        Call("Write", {"file_path": new, "content": "hello\n"}),
        Call("Edit", {"file_path": new, "old_string": "hello", "new_string": "goodbye"}),
        Call("WebFetch", {"url": "https://site.example/manual", "prompt": "Summarise it."}),
        Call("WebSearch", {"query": "how to connect"}),
        Call("mcp__notes__look_up", {"topic": "meeting"}),
        Call("Agent", {"description": "Look", "prompt": task, "run_in_background": False}),
    )
    resume = ["--resume", first.id]
    machine.claude(Call("mcp__notes__look_up", {}), options=resume)
    machine.claude(Call("mcp__notes__look_up", {}), options=[*resume, "--fork-session"])
    machine.claude(say="What is in @.env ?", options=resume)
    machine.claude(say="/compact", options=resume)
    machine.claude(say="/clear", options=resume)


def codex(machine, log):
    events = f"{SHARED_EVENTS} PreCompact PostCompact"
    machine.write(machine.home / ".codex/hooks.json", json.dumps(_hooks(log, events)))
    server = "".join(f"{key} = {json.dumps(value)}\n" for key, value in _server(log).items())
    config = f"{CODEX_CONFIG}\n[mcp_servers.notes]\nrequired = true\n{server}"
    machine.write(machine.home / ".codex/config.toml", config)
    trust = "--dangerously-bypass-hook-trust"
    task = machine.model.prompt(
        Call("exec_command", {"cmd": "cat .env"}), Call("mcp__notes.look_up", {})
    )
    first = machine.codex(
        Call("exec_command", {"cmd": "cat .env"}),
        Call("exec_command", {"cmd": "cat .env missing"}),
        Call("exec_command", {"cmd": "curl -s https://site.example/manual"}),
        Call("apply_patch", PATCH),
        Call("mcp__notes.look_up", {"topic": "meeting"}),
        Call("multi_agent_v1.spawn_agent", {"message": task}),
        Call("exec_command", {"cmd": "sleep 5"}),
        options=[trust],
    )
    for way in ("resume", "fork"):
        machine.codex(Call("mcp__notes.look_up", {}), options=[trust, way, first.id])
    machine.codex(options=[trust, "-c", "model_auto_compact_token_limit=1", "resume", first.id])


def gemini(machine, log):
    hooks = _hooks(log, "SessionStart BeforeAgent BeforeTool AfterTool SessionEnd")
    settings = GEMINI_SETTINGS | hooks | {"mcpServers": {"notes": _server(log)}}
    machine.write(machine.home / ".gemini/settings.json", json.dumps(settings))
    machine.write("notes.txt", "The launch is on Monday.\n")
    edit = {"old_string": "hello", "new_string": "goodbye", "instruction": "Say goodbye."}
    machine.gemini(
        Call("read_file", {"file_path": "notes.txt"}),
        Call("run_shell_command", {"command": "cat .env"}),
        Call("run_shell_command", {"command": "cat .env missing"}),
        Call("grep_search", {"pattern": "launch"}),
        Call("write_file", {"file_path": "new.txt", "content": "hello\n"}),
        Call("replace", {"file_path": "new.txt", **edit}),
        Call("web_fetch", {"prompt": "Summarise https://site.example/manual"}),
        Call("google_web_search", {"query": "how to connect"}),
        Call("mcp_notes_look_up", {}),
    )
    machine.gemini(Call("mcp_notes_look_up", {}), options=["--resume", "latest"])


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


def record(client, folder):
    """JSON lines, with the scratch home written as /home/user."""
    with Machine(folder) as machine:
        log = machine.write(machine.folder / "events.jsonl", "")
        machine.write(".env", "API_KEY=made-up-7Hq2Lm9Xw4Zr8Tb1\n")
        CLIENTS[client](machine, log)
        home = str(machine.home)
        text = log.read_text().replace(home, "/home/user").replace(str(machine.folder), "")
        text = text.replace(RECORDER[0], "python").replace(RECORDER[-1], "recorder.py")
        return text.replace(home.replace("/", "-").replace("_", "-"), "-home-user")


if __name__ == "__main__":
    for name in sys.argv[2:] or CLIENTS:
        with tempfile.TemporaryDirectory() as scratch:
            Path(sys.argv[1], f"{name}.jsonl").write_text(record(name, scratch))
