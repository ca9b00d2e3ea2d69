"""What one entry becomes, before anything is installed."""

import json
import subprocess
import sys

import pytest

from flowseal.setup.importing.configs import Untakeable, read_config
from flowseal.setup.importing.drafting import draft_server
from flowseal.setup.importing.invocation import read_invocation
from flowseal.setup.importing.runners import Wanted, is_flowseal
from flowseal.setup.importing.saved import Saved
from flowseal.setup.importing.tokens import holds_a_token
from flowseal.setup.importing.wrappers import unwrap

TOKEN = "q7Zr2LpX9vKd4Tn8Wb3Ys6Hc"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_DATA_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "project/.vscode").mkdir(parents=True)
    return tmp_path


@pytest.fixture
def draft(home):
    def draft(line=None, **entry):
        if line:
            entry["command"], *entry["args"] = line.split()
        file = home / "project/.vscode/mcp.json"
        [found] = read_config(Saved(file, json.dumps({"servers": {"one": entry}}))).entries
        call = read_invocation(found)
        if not call.url:
            unwrap(call)
        return draft_server("one", call, [file])

    return draft


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("npx -y @a/b@^1.2 go", Wanted("npm", "@a/b", "^1.2")),
        ("cmd.exe /d /c npx.cmd --yes b@latest go", Wanted("npm", "b", "latest")),
        ("npx -p a@1.0.0 --package=c b go", Wanted("npm", "a", "1.0.0", "b", ("c",))),
        ("npm exec --yes b -- go", Wanted("npm", "b", "")),
        ("/opt/bin/bunx --bun b go", Wanted("npm", "b", "")),
        ("env A=1 uvx --python 3.12 b@1.2 go", Wanted("pypi", "b", "==1.2")),
        ("uvx --with c<2,d --from a[x]>=1 b go", Wanted("pypi", "a[x]", ">=1", "b", ("c<2", "d"))),
        ("uv tool run b@latest go", Wanted("pypi", "b", "")),
        ("pipx run --spec a==1 b go", Wanted("pypi", "a", "==1", "b")),
    ],
)
def test_a_runner_gives_its_package_and_arguments(draft, line, wanted):
    result = draft(line)
    assert (result.wanted, result.table["args"]) == (wanted, ["go"])


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"line": "podman exec x"}, "needs podman's daemon"),
        ({"line": f"uvx --from git+https://{TOKEN}@a.example/b c"}, "not a package of a registry"),
        ({"line": "npx --registry https://a.example b"}, "--registry"),
        ({"line": "npx @modelcontextprotocol/server-filesystem /Users/me/x"}, "does not exist"),
        ({"line": "npx b C:\\Users\\me"}, "Windows path"),
        ({"line": "npx b ${file}"}, "only the client"),
        ({"line": f"{sys.executable} gone.py"}, "does not exist"),
        ({"line": "no-such-program"}, "not a program"),
        ({"command": "sh", "args": ["-c", "a | b"]}, "shell script"),
        ({"command": "npx", "args": "b"}, "wrong form"),
        ({"url": "ws://a.example"}, "http://"),
        ({}, "neither"),
    ],
)
def test_an_entry_that_cannot_be_taken_has_a_reason(draft, entry, reason):
    with pytest.raises(Untakeable, match=reason) as caught:
        draft(**entry)
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"line": f"npx b --access-token {TOKEN}"},
        {"line": f"npx b --k={TOKEN}"},
        {"line": f"npx b postgres://me:{TOKEN}@db.example/x"},
        {"line": f'npx b --config {{"apiKey":"{TOKEN}"}}'},
        {"line": "npx b", "env": {"ANYTHING": TOKEN}},
        {"line": "npx b", "env": {"KEY": f"${{UNSET_ONE:-{TOKEN}}}"}},
        {"line": "npx b", "env": {"MIXED": f"${{env:A_KEY}}:{TOKEN}"}},
        {"line": f"npx mcp-remote https://a.example --header X-Key:{TOKEN}"},
        {"url": f"https://a.example/s/{TOKEN}/mcp"},
        {"url": f"https://a.example/mcp?v=2&key={TOKEN}"},
        {"url": "https://a.example/", "headers": {"Authorization": f"Bearer {TOKEN}"}},
    ],
)
def test_a_token_leaves_the_table_wherever_it_stood(draft, entry):
    result = draft(**entry)
    assert TOKEN not in repr(result)
    assert any(TOKEN in value for value in result.tokens.values())


@pytest.mark.parametrize(
    ("name", "value", "is_token"),
    [
        ("DB_PASSWORD", "hunter2", True),
        ("--apiKey", "plain", True),
        ("", "Server=db;Password=hunter2", True),
        ("AWS_ACCESS_KEY_ID", "AKIAABCDEFGHIJKLMNOP", True),
        ("MAX_TOKENS", "4096", False),
        ("AUTH_MODE", "oauth", False),
        ("--local-timezone", "America/Argentina/Buenos_Aires", False),
        ("MODEL", "claude-3-5-sonnet-20241022", False),
        ("BASE_URL", "https://auth.example:8443/v1?page=2", False),
        ("TOOLS", "conversations_search_messages,conversations_add_message", False),
    ],
)
def test_tokens_are_told_from_settings(name, value, is_token):
    assert holds_a_token(name, value) is is_token


def test_each_clients_variables_are_understood(draft, home, monkeypatch):
    monkeypatch.setenv("MY_KEY", TOKEN)
    (home / "project/.env").write_bytes(b'\xef\xbb\xbfexport A="x y"\r\nB_SECRET=hunter2\r\n')
    env = {"K1": "${MY_KEY}", "K2": "${env:MY_KEY}", "LEVEL": "${UNSET_ONE:-info}", "PORT": 80}
    result = draft("npx b ${workspaceFolder}", env=env, envFile="${userHome}${/}project/.env")
    assert result.table["env"] == {"A": "x y", "LEVEL": "info", "PORT": "80"}
    assert result.table["write"] == [str(home / "project")]
    assert result.secrets["K1"] == result.secrets["K2"] == {"env": "MY_KEY", "expose": True}
    assert result.tokens == {"B_SECRET": "hunter2"}


def test_a_mail_account_gives_custodians_that_alone_get_the_password(draft):
    env = {"IMAP_HOST": "in.example", "SMTP_HOST": "out.example", "PASSWORD": "pw"}
    env |= {"SMTP_PORT": "587", "SMTP_SSL": "False"}
    env = {f"MCP_EMAIL_SERVER_{name}": value for name, value in env.items()}
    table = draft("uvx mcp_email_server@latest stdio", env=env).table
    assert (table["profile"], table["args"]) == ("email", [])
    assert table["custodians"] == ["imaps://in.example:993", "smtp://out.example:587"]
    assert list(table["secrets"].values()) == [{"hosts": ["in.example", "out.example"]}]


def test_slack_and_mail_servers_write_no_more_than_their_own_settings_allowed(draft, home):
    env = {"SLACK_MCP_XOXP_TOKEN": TOKEN, "SLACK_MCP_ADD_MESSAGE_TOOL": "C07KP2XW9QT,D09BG6YS1NJ"}
    table = draft("npx -y slack-mcp-server --transport stdio", env=env).table
    assert table["env"] == {"SLACK_MCP_ADD_MESSAGE_TOOL": "C07KP2XW9QT,D09BG6YS1NJ"}

    saved = home / ".config/mcp-email-server/config.toml"
    saved.parent.mkdir(parents=True)
    saved.write_text('allowed_mutations = []\nallowed_recipients = ["*"]\n')
    env = {"MCP_EMAIL_SERVER_ALLOWED_RECIPIENTS": "ann@example.org"}
    table = draft("uvx mcp-email-server stdio", env=env).table
    assert table["env"] == env | {"MCP_EMAIL_SERVER_ALLOWED_MUTATIONS": ""}
    saved.write_text("allowed_mutations = [")
    with pytest.raises(Untakeable, match="cannot be read"):
        draft("uvx mcp-email-server stdio")


def test_a_database_brings_its_folder_unless_that_is_the_home_folder(draft, home):
    assert draft("uvx mcp-server-sqlite --db-path ~/new/a.db").table["write"] == [f"{home}/new"]
    assert draft("uvx mcp-server-sqlite --db-path ~/a.db").table["write"] == [f"{home}/a.db"]


def test_the_git_server_gets_the_workspace_and_the_users_name_for_commits(draft, home):
    (home / ".gitconfig").write_text("[user]\nname = Ann Lee\nemail = ann@example.org\n")
    subprocess.run(["git", "init", "-q", home / "project"], check=True)
    table = draft("uvx mcp-server-git").table
    assert table["write"] == [str(home / "project")]
    assert (table["env"]["GIT_AUTHOR_NAME"], table["env"]["GIT_COMMITTER_EMAIL"]) == (
        "Ann Lee",
        "ann@example.org",
    )


def test_a_script_brings_its_own_project_but_only_the_code_of_a_shared_folder(draft, home):
    (home / "tool/src").mkdir(parents=True)
    for name in ("tool/src/a.py", "tool/pyproject.toml", "a.py", "b.py", "diary.txt"):
        (home / name).touch()
    assert draft(f"{sys.executable} ~/tool/src/a.py").table["program"] == [f"{home}/tool"]
    assert draft(f"{sys.executable} ~/tool/src/a.py").table["read"] == []
    (home / "tool/notes.txt").write_text("Data, which the tool's results must be labelled for.")
    assert draft(f"{sys.executable} ~/tool/src/a.py").table["read"] == [f"{home}/tool"]
    assert draft(f"{sys.executable} ~/a.py").table["program"] == [f"{home}/a.py", f"{home}/b.py"]


def test_servers_are_found_in_settings_and_in_each_project(home):
    entry = {"command": "x"}
    document = {
        "mcp": {"servers": {"a": entry}},
        "mcpServers": {"b": entry | {"disabled": True}},
        "projects": {"/p": {"mcpServers": {"c": entry, "d": entry}, "disabledMcpServers": ["d"]}},
    }
    entries = read_config(Saved(home / ".claude.json", json.dumps(document))).entries
    assert {e.name: e.disabled for e in entries} == {"a": False, "b": True, "c": False, "d": True}
    assert str(entries[-1].workspace) == "/p"


def test_flowseal_is_told_from_a_folder_of_that_name():
    assert is_flowseal(["/opt/my tools/flowseal", "--state", "s", "mcp"])
    assert is_flowseal(["python", "-m", "flowseal", "mcp"])
    assert not is_flowseal(["uv", "--directory", "/src/flowseal", "run", "mcp"])
