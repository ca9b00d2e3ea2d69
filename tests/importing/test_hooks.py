"""`import --rewrite` installs each client's hooks, `--undo` removes them, and `doctor` looks."""

import json
import shlex
import subprocess
import tomllib

import pytest

from flowseal.setup.importing import jsonc
from flowseal.wire.hooks import EVENTS
from support.rig import Rig

REMOTE = {"url": "https://a.example/mcp"}
MINE = {"type": "command", "command": "~/bin/lint --name flowseal"}
PLACES = [
    ("claude-code", ".claude.json", ".claude/settings.json"),
    ("claude-code", ".claude/settings.json", ".claude/settings.json"),
    ("claude-code", "app/.mcp.json", "app/.claude/settings.local.json"),
    ("codex", ".codex/config.toml", ".codex/hooks.json"),
    ("cursor", ".cursor/mcp.json", ".cursor/hooks.json"),
    ("cursor", "app/.cursor/mcp.json", "app/.cursor/hooks.json"),
    ("gemini", ".gemini/settings.json", ".gemini/settings.json"),
    ("vscode", ".config/Code/User/mcp.json", ".copilot/hooks/flowseal.json"),
    ("vscode", "app/.vscode/mcp.json", "app/.github/hooks/flowseal.json"),
]


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path / "it's a $place") as rig:
        for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
            rig.env.pop(name, None)
        (rig.home / "app").mkdir()
        yield rig


def write(rig, name, content):
    path = rig.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def run(rig, name, how="--rewrite", code=0):
    done = rig.cli("import", rig.home / name, how)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def files(rig):
    return {path: path.read_bytes() for path in rig.home.rglob("*") if path.is_file()}


def hooks(rig, name):
    events = jsonc.loads((rig.home / name).read_text("utf-8-sig"))["hooks"]
    return {
        event: [hook for item in items for hook in item.get("hooks", [item])]
        for event, items in events.items()
    }


def doctor(rig, client):
    done = rig.cli("doctor", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    found = next(one for one in json.loads(done.stdout)["clients"] if one["client"] == client)
    return found["hooks"], {gap["kind"]: gap for gap in found["uncovered"]}


@pytest.mark.parametrize(("client", "config", "settings"), PLACES)
def test_a_client_with_no_config_gets_each_hook_once_and_loses_them_again(
    rig, client, config, settings
):
    run(rig, config)
    installed, found = files(rig), hooks(rig, settings)
    assert {event: len(ours) for event, ours in found.items()} == dict.fromkeys(EVENTS[client], 1)
    places = ["--policy", str(rig.policy), "--state", str(rig.state)]
    assert all(shlex.join(["hook", client, *places]) in one["command"] for [one] in found.values())
    run(rig, config)
    assert files(rig) == installed
    run(rig, config, "--undo")
    assert files(rig) == {}
    run(rig, config, "--undo", code=2)


def test_the_installed_command_starts_a_broker_and_guards_a_fetch_with_no_variables(rig):
    rig.write_policy('[declassifier]\nbackend = "none"\n')
    run(rig, ".claude.json")
    found = hooks(rig, ".claude/settings.json")

    def send(event, **fields):
        fields |= {"hook_event_name": event, "session_id": "one", "cwd": str(rig.home)}
        line = {"args": found[event][0]["command"], "shell": True, "env": {"HOME": str(rig.home)}}
        return subprocess.check_output(**line, input=json.dumps(fields), text=True)

    fetch = {"tool_name": "WebFetch", "tool_input": {"url": "https://a.example/?k=swordfish"}}
    send("SessionStart", source="startup")
    assert "permissionDecision" not in send("PreToolUse", **fetch)
    read = {"file_path": str(write(rig, ".env", "KEY=swordfish"))}
    send("PostToolUse", tool_name="Read", tool_input=read, tool_response="KEY=swordfish")
    assert "permissionDecision" in send("PreToolUse", **fetch)
    assert found["PreToolUse"][0]["onFailure"] == "block"


SETTINGS = """\ufeff{
\t// mine
\t"hooks": {
\t\t"PreToolUse": [
\t\t\t{"matcher": "Bash", "hooks": [MINE]} // lints
\t\t],
\t\t"PostToolUse": [],
\t},
}""".replace("MINE", json.dumps(MINE)).replace("\n", "\r\n")


def test_the_users_hooks_and_form_stay_and_an_undo_keeps_later_edits(rig):
    path = write(rig, ".claude/settings.json", SETTINGS)
    path.chmod(0o640)
    write(rig, ".claude.json", {"mcpServers": {"a": REMOTE}})
    original = files(rig)
    run(rig, ".claude.json")
    text = path.read_bytes().decode()
    assert text.startswith("\ufeff") and "\n" not in text.replace("\r\n", "")
    assert "]}, // lints" in text and path.stat().st_mode & 0o777 == 0o640
    assert hooks(rig, path)["PreToolUse"][0] == MINE
    run(rig, ".claude.json", "--undo")
    assert files(rig) == original

    run(rig, ".claude.json")
    edited = jsonc.loads(path.read_text("utf-8-sig")) | {"model": "later"}
    edited["hooks"]["SessionStart"][0]["hooks"].append(MINE)
    write(rig, path, edited)
    run(rig, ".claude.json", "--undo")
    assert hooks(rig, path) == {"PreToolUse": [MINE], "SessionStart": [MINE]}
    assert "later" in path.read_text()


def test_hooks_written_by_hand_are_brought_up_to_date_and_keep_their_session(rig):
    old = {"type": "command", "command": "/gone/flowseal hook claude-code --session=work"}
    groups = [{"matcher": "Bash", "hooks": [MINE, old]}, {"hooks": [old]}]
    path = write(rig, ".claude/settings.json", {"hooks": {"PreToolUse": groups}})
    state, gaps = doctor(rig, "claude-code")
    assert state == "stale" and str(path) in shlex.split(gaps["hooks"]["fix"])
    run(rig, path)
    mine, ours = hooks(rig, path)["PreToolUse"]
    assert mine == MINE and ours["command"].endswith("--session work")
    assert doctor(rig, "claude-code")[0] == "installed"


def test_a_project_gets_no_second_set_of_hooks(rig):
    run(rig, ".cursor/mcp.json")
    write(rig, "app/.cursor/mcp.json", {"mcpServers": {"a": REMOTE}})
    run(rig, "app/.cursor/mcp.json")
    assert not (rig.home / "app/.cursor/hooks.json").exists()
    run(rig, "app/.cursor/mcp.json", "--undo")
    assert hooks(rig, ".cursor/hooks.json")["preToolUse"][0]["failClosed"] is True


def test_vs_code_is_left_with_one_set_if_it_runs_claude_codes_hooks(rig):
    settings = write(rig, ".config/Code/User/settings.json", {"chat.useClaudeHooks": True})
    run(rig, settings)
    run(rig, ".claude.json")
    fix = doctor(rig, "vscode")[1]["doubled"]["fix"]
    assert rig.cli(*shlex.split(fix)[1:]).returncode == 0
    run(rig, settings)
    assert not (rig.home / ".copilot/hooks/flowseal.json").exists()
    state, gaps = doctor(rig, "vscode")
    assert (state, set(gaps)) == ("installed", {"fail_closed", "shell"})


def test_geminis_servers_and_hooks_share_a_file(rig):
    server = {"httpUrl": "https://a.example/mcp", "headers": {"Authorization": "Bearer $API_KEY"}}
    servers = {"mcpServers": {"a": server, "off": REMOTE}, "mcp": {"allowed": ["a"]}}
    path = write(rig, ".gemini/settings.json", servers)
    original = files(rig)
    run(rig, path)
    now = json.loads(path.read_text())
    assert now["mcpServers"]["flowseal"]["env"]["API_KEY"] == "${API_KEY}"
    assert list(now["mcpServers"]) == ["flowseal", "off"] and "flowseal" in now["mcp"]["allowed"]
    [before] = hooks(rig, path)["BeforeTool"]
    gone = before["command"].replace("bin/flowseal", "gone")
    assert subprocess.run(gone, shell=True, capture_output=True).returncode == 2
    run(rig, path, "--undo")
    assert files(rig) == original
    run(rig, path)
    write(rig, path, now | {"theme": "dark"})
    run(rig, path, "--undo")
    assert json.loads(path.read_text()) == servers | {"theme": "dark"}


def test_codex_keeps_its_trust_in_a_hook_that_the_user_added_after_ours(rig):
    config = write(rig, ".codex/config.toml", 'model = "o9"  # mine\n')
    run(rig, config)
    path = rig.home / ".codex/hooks.json"
    edited = json.loads(path.read_text())
    edited["hooks"]["PreToolUse"].append({"hooks": [MINE]})
    write(rig, path, edited)
    with config.open("a") as file:
        file.write(f'[hooks.state."{path}:pre_tool_use:1:0"]\ntrusted_hash = "theirs"\n')
    run(rig, config, "--undo")
    state = tomllib.loads(config.read_text())["hooks"]["state"]
    assert state == {f"{path}:pre_tool_use:0:0": {"trusted_hash": "theirs"}}
    assert "# mine" in config.read_text()


@pytest.mark.parametrize("text", ['{"hooks": {', "[]", '{"hooks": {"PreToolUse": {}}}'])
def test_broken_settings_are_named_and_nothing_is_changed(rig, text):
    path = write(rig, ".claude/settings.json", text)
    write(rig, ".claude.json", {"mcpServers": {"a": REMOTE}})
    original = files(rig)
    assert run(rig, ".claude.json", code=2).startswith(str(path))
    assert files(rig) == original and not rig.policy.exists()
    assert doctor(rig, "claude-code")[0] == "missing"


def test_a_misspelt_project_is_not_made(rig):
    run(rig, "ap/.cursor/mcp.json", code=2)
    assert not (rig.home / "ap").exists()


@pytest.mark.parametrize(
    ("config", "text"),
    [
        (".claude/settings.json", '{"disableAllHooks": true}'),
        (".codex/config.toml", "[features]\nhooks = false\n"),
        (".gemini/settings.json", '{"hooksConfig": {"disabled": ["flowseal"]}}'),
        (".config/Code/User/settings.json", '{"chat.useHooks": false}'),
        ("app/.codex/config.toml", ""),
    ],
)
def test_an_import_fails_if_the_client_would_not_run_the_hooks(rig, config, text):
    assert "Its own tools are not covered" in run(rig, write(rig, config, text), code=1)


def test_doctor_names_each_gap_and_its_fix_closes_it(rig):
    config = write(rig, ".codex/config.toml", '[mcp_servers.a]\nurl = "https://a.example/"\n')
    state, gaps = doctor(rig, "codex")
    assert (state, set(gaps)) == ("missing", {"hooks", "servers", "web_search", "shell"})
    assert rig.cli(*shlex.split(gaps["hooks"]["fix"])[1:]).returncode == 0
    write(rig, config, f'web_search = "disabled"\n{config.read_text()}')
    state, gaps = doctor(rig, "codex")
    assert (state, set(gaps)) == ("installed", {"shell"})
    write(rig, config, config.read_text().replace("sha256:", "sha256:0"))
    assert "Codex does not trust the hooks" in rig.cli("doctor").stdout
