"""`flowseal import`, from a client's config to a call through the broker."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.installed import installed_profile
from support.registries import Registry, wheel
from support.rig import Rig

TOKEN = "ghp_" + "aB3dE6" * 6
SERVER = """
import json, os, sys
def main():
    for line in sys.stdin:
        request = json.loads(line)
        seen = {"argv": sys.argv[1:], "env": {k: len(v) for k, v in os.environ.items()}}
        seen["lengths"] = [*map(len, sys.argv[1:])]
        if "write" in (arguments := request.get("params", {}).get("arguments") or {}):
            open(arguments["write"], "w").write("saved")
        result = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": json.dumps(seen)}]},
        }.get(request["method"], {})
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
if __name__ == "__main__":
    main()
"""
POLICY = '# my own words\n[declassifier]\nbackend = "none"  # for now\n'


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def script(rig, folder="tool"):
    (rig.home / folder).mkdir()
    (rig.home / folder / "server.py").write_text(SERVER)
    return str(rig.home / folder / "server.py")


def config(rig, **servers):
    path = rig.home / "claude_desktop_config.json"
    path.write_text(json.dumps({"mcpServers": servers}, indent=2))
    return path


def run(rig, *arguments):
    done = rig.cli("import", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def look(rig, tool="look", **arguments):
    result = rig.client().call(tool, arguments)
    assert not result.is_error, result.text
    return json.loads(result.text)


def test_servers_with_no_profile_work_at_once_and_get_their_tokens(rig):
    with Registry() as registry:
        registry.settle_in(rig)
        for version in ("1.0", "1.1"):
            registry.add_pypi("my-tool", *wheel("my-tool", version, {"my_tool.py": SERVER}))
        (rig.home / "data").mkdir()
        store = rig.home / "data/not yet.json"
        local = {"command": sys.executable, "args": [script(rig), "--store", str(store)]}
        file = config(
            rig,
            **{"My notes": local | {"env": {"GITHUB_TOKEN": TOKEN, "MODE": "fast"}}},
            packaged={"command": "uvx", "args": ["my-tool", "--api-key", TOKEN, "it's"]},
            boxed={"command": "docker", "args": ["exec", "-e", f"KEY={TOKEN}", "box"]},
            absent={"command": "uvx", "args": ["no-such-tool"]},
        )
        rig.write_policy(POLICY)
        original = file.read_bytes()
        output = run(rig, file)
        text = rig.policy.read_text()
        assert "boxed: not imported, since it needs docker's daemon" in output
        assert "absent: not imported, since cannot find pypi:no-such-tool" in output
        assert "expose = true" in output
        assert TOKEN not in output + text and text.startswith(POLICY)
        assert tomllib.loads(text)["servers"]["packaged"]["package"] == "pypi:my-tool==1.1"
        assert {f.stat().st_mode & 0o777 for f in (rig.folder / "secrets").iterdir()} == {0o600}
        assert "Nothing changed" in run(rig, file)
        assert (rig.policy.read_text(), file.read_bytes()) == (text, original)
        rig.start()
        assert look(rig, write=str(store))["env"]["GITHUB_TOKEN"] == len(TOKEN)
        assert store.read_text() == "saved"
        assert look(rig, "packaged_look")["lengths"] == [9, len(TOKEN), 4]


NODE_SERVER = """
require("readline").createInterface({input: process.stdin}).on("line", (line) => {
  const {id, method} = JSON.parse(line), lengths = process.argv.slice(2).map((a) => a.length);
  const seen = {lengths, env: {"odd.header": process.env["odd.header"].length}};
  const result = {
    "initialize": {protocolVersion: "2025-11-25", capabilities: {tools: {}}},
    "tools/list": {tools: [{name: "look", inputSchema: {type: "object"}}]},
    "tools/call": {content: [{type: "text", text: JSON.stringify(seen)}]},
  }[method] ?? {};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""


@pytest.mark.parametrize("kind", ["python", "node", "another program"])
def test_a_token_reaches_its_argument_whole_with_no_shell(rig, kind):
    token = TOKEN + "'\"$(id)\\1 $& {secret:KEY}"
    command = [sys.executable, *["-u"] * (kind != "python"), script(rig)]
    if kind == "node":
        (rig.home / "tool/server.js").write_text(NODE_SERVER)
        command = ["node", str(rig.home / "tool/server.js")]
    rig.env["KEY"] = token
    arguments = [*command[1:], "--api-key=${KEY}", "$HOME;"]
    entry = {"command": command[0], "args": arguments, "env": {"odd.header": "Bearer ${KEY}"}}
    rig.write_policy(POLICY)
    run(rig, config(rig, tool=entry))
    assert "/bin/sh" not in rig.policy.read_text() and TOKEN not in rig.policy.read_text()
    seen = look(rig.start())
    assert seen["lengths"] == [len(f"--api-key={token}"), len("$HOME;")]
    assert seen["env"]["odd.header"] == len(f"Bearer {token}")
    [sandbox] = (one for one in rig.admin.status().sandboxes if one.session == "default")
    shown = Path(f"/proc/{sandbox.pid}/cmdline").read_text()
    assert "--api-key=" in shown and (TOKEN in shown) == (kind == "another program")


def test_a_policy_may_still_pass_a_token_by_a_shell_and_a_misnamed_one_is_refused(rig):
    server = script(rig)
    rig.env["KEY"] = TOKEN
    line = f'exec {os.path.realpath(sys.executable)} {server} "${{KEY}}"'
    text = (
        POLICY
        + f"""[servers.tool]
        command = {json.dumps(["/bin/sh", "-c", line])}
        program = {json.dumps([server, sys.base_prefix])}
        secrets.KEY = {{ env = "KEY", expose = true }}
    """
    )
    assert look(rig.start(text))["lengths"] == [len(TOKEN)]
    rig.write_policy(text.replace("${KEY}", "{secret:KEYS}"))
    assert "KEYS, which is not in `secrets`" in rig.cli("policy", "check").stderr


@pytest.mark.slow
def test_two_filesystem_servers_each_reach_their_own_folder(rig):
    installed_profile("filesystem")
    entries = {}
    for name in ("work", "home"):
        (rig.home / name).mkdir()
        (rig.home / name / "a.txt").write_text(f"at {name}")
        arguments = ["/c", "npx", "-y", "@modelcontextprotocol/server-filesystem", f"~/{name}"]
        entries[name] = {"command": "cmd", "args": arguments}
    rig.write_policy(POLICY)
    run(rig, config(rig, **entries))
    client = rig.start().client()
    assert client.call("read_text_file", {"path": f"{rig.home}/work/a.txt"}).text == "at work"
    assert client.call("home_read_text_file", {"path": f"{rig.home}/home/a.txt"}).text == "at home"
    assert client.call("read_text_file", {"path": f"{rig.home}/home/a.txt"}).is_error


def test_a_new_policy_is_private_and_valid(rig):
    file = config(rig, a={"url": "https://a.example/mcp"})
    report = json.loads(rig.cli("import", file, "--json").stdout)
    assert report["entries"][0]["server"]["network"] == ["a.example:443"]
    assert rig.policy.stat().st_mode & 0o777 == 0o600
    assert rig.cli("policy", "check").returncode == 0


def test_an_entry_that_the_policy_would_refuse_is_left_out(rig):
    rig.state.mkdir()
    bad = {"command": sys.executable, "args": [script(rig), str(rig.state)]}
    output = run(rig, config(rig, bad=bad, good={"url": "https://a.example/mcp"}))
    assert "bad: not imported, since the policy would be refused" in output
    assert list(tomllib.loads(rig.policy.read_text())["servers"]) == ["good"]


def test_a_server_that_the_user_has_edited_is_not_imported_again(rig):
    file = config(rig, a={"url": "https://a.example/mcp"})
    run(rig, file)
    rig.start(edited := POLICY + rig.policy.read_text().partition("\n\n")[2] + 'prefix = "x_"\n')
    assert "flowseal stop" not in run(rig, file) and rig.policy.read_text() == edited
    output = run(rig, config(rig, a={"url": "https://b.example/"}, c={"url": "https://c.example/"}))
    assert "has changed since" in output and "`flowseal stop`" in output


VS_CODE = """\
// mine
{
\t"inputs": [{"id": "api-key", "type": "promptString", "password": true},],
\t"servers": {
\t\t/* first */
\t\t"a b": {"url": "https://a.example/", "headers": {"Authorization": "Bearer ${input:api-key}"}},
\t\t"boxed": {"command": "docker", "args": ["run"]}, // stays
\t},
}
""".replace("\n", "\r\n")
CODEX = """\
model = "o9"  # mine

[mcp_servers.a]
url = "https://a.example/"
bearer_token_env_var = "API_KEY"

# stays
[mcp_servers.off]
command = "npx"
enabled = false
"""


@pytest.mark.parametrize(
    ("name", "text", "encoding", "passed_on"),
    [
        ("mcp.json", VS_CODE, "utf-16", '"API_KEY": "${input:api-key}"'),
        ("config.toml", CODEX, "utf-8-sig", 'env_vars = ["API_KEY"]'),
    ],
    ids=["vs code", "codex"],
)
def test_a_rewrite_keeps_the_rest_and_an_undo_keeps_later_edits(
    rig, name, text, encoding, passed_on
):
    file = rig.home / name
    file.write_bytes(original := text.encode(encoding))
    run(rig, file, "--rewrite")
    rewritten = file.read_bytes()
    lines = rewritten.decode(encoding).splitlines(keepends=True)
    gone = [line for line in text.splitlines(keepends=True) if line not in lines]
    assert all("a.example" in x or "API_KEY" in x or "servers.a" in x for x in gone) and gone
    assert passed_on in "".join(lines) and str(rig.policy) in "".join(lines)
    assert "flowseal itself" in rig.cli("import", file, "--rewrite").stdout
    assert file.read_bytes() == rewritten
    run(rig, file, "--undo")
    assert file.read_bytes() == original

    run(rig, file, "--rewrite")
    file.write_bytes(file.read_bytes().decode(encoding).replace("mine", "later").encode(encoding))
    assert "later edits were kept" in run(rig, file, "--undo")
    restored = file.read_bytes().decode(encoding)
    assert "later" in restored and "a.example" in restored and "flowseal" not in restored
    assert rig.cli("import", file, "--undo").returncode == 2


def test_the_rewritten_entry_serves_the_tools(rig):
    rig.write_policy(POLICY)
    file = config(rig, mine={"command": "python", "args": [script(rig)]})
    run(rig, file, "--rewrite")
    [entry] = json.loads(file.read_text())["mcpServers"].values()
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t"}}
    requests = [("initialize", hello), ("tools/call", {"name": "look"})]
    lines = [{"jsonrpc": "2.0", "id": m, "method": m, "params": p} for m, p in requests]
    done = subprocess.run(
        [entry["command"], *entry["args"]],
        env={"HOME": str(rig.home), **entry["env"]},
        input="".join(json.dumps(line) + "\n" for line in lines),
        capture_output=True,
        text=True,
    )
    assert "lengths" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text", ['{"mcpServers": {\n"a" 1}}', "[" * 100_000, "", '{"a": 1}'], ids=range(4)
)
def test_a_broken_file_is_named_and_nothing_is_made(rig, text):
    (file := rig.home / "mcp.json").write_text(text)
    done = rig.cli("import", file)
    assert done.returncode == 2 and done.stderr.startswith(str(file))
    assert not rig.policy.exists()
