"""An imported server behaves as it did, or the report says what changed."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest

from importing.projects import JAVASCRIPT, PYTHON, lay_out, runners
from support.registries import Registry, wheel
from support.rig import Rig

POLICY = '[declassifier]\nbackend = "none"\n'
SERVER = f'NAME = "plain"{PYTHON}'


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        rig.write_policy(POLICY)
        yield rig


def imported(rig, file, servers, *options):
    """The notes on each entry."""
    if servers is not None:
        lay_out(file.parent, {file.name: json.dumps({"mcpServers": servers})})
    done = rig.cli("import", file, "--json", *options)
    entries = json.loads(done.stdout)["entries"]
    assert {one["status"] for one in entries} <= {"imported", "disabled", "gateway"}, [
        one["reason"] for one in entries
    ]
    return {one["name"]: " ".join(one["to_decide"]) for one in entries}


def tables(rig):
    return tomllib.loads(rig.policy.read_text())["servers"]


def look(rig, server, **arguments):
    result = rig.client().call(tables(rig)[server].get("prefix", "") + "look", arguments)
    assert not result.is_error, (server, result.text)
    return json.loads(result.text)


def entry(line, **keys):
    command, *args = line.split()
    return {"command": command, "args": args, **keys}


def test_its_home_variables_folder_and_tools_are_kept_or_named(rig):
    denials = {
        "permissions": {"deny": ["mcp__stated__delete_all"]},
        "disabledMcpjsonServers": ["x"],
    }
    denials["env"] = {"MCP_TOOL_TIMEOUT": "300000"}
    files = {"server.py": SERVER, "notes.txt": "Mine", ".claude/settings.json": json.dumps(denials)}
    project = lay_out(rig.home / "project", files)
    (rig.home / ".todo").write_text("From before")
    rig.env |= {"PROJECT": "website", "THING": "sunshine42"}
    env = {"TRACKER": "${PROJECT}", "OTHER": "${THING}", "LATER": "${MY_TEAM}", "HTTPS_PROXY": "x"}
    servers = {
        "todo": entry("python3 server.py", env=env, disabledTools=["delete*"], alwaysAllow=["a"]),
        "stated": entry("python3 server.py", cwd="."),
        "x": entry("python3 server.py"),
    }
    notes = imported(rig, project / ".mcp.json", servers)
    for told in (
        f"not see its project {project}",
        f"{rig.home}/.todo",
        "alwaysAllow",
        "HTTPS_PROXY",
    ):
        assert told in notes["todo"]
    assert "sunshine42" not in rig.policy.read_text() and "x" not in tables(rig)
    assert tables(rig)["todo"]["limits"] == {"call_seconds": 300}
    rig.env["MY_TEAM"] = "design"
    seen = look(rig.start(), "todo", save="Fix the website")
    assert (seen["env"]["TRACKER"], seen["env"]["LATER"]) == ("website", "design")
    assert "sunshine42" not in seen["env"]["OTHER"]
    assert not [tool for tool in rig.client().list_tools() if "delete" in tool.name]
    assert look(rig, "stated")["cwd"] == str(project) == tables(rig)["stated"]["write"][0]
    rig.stop()
    assert look(rig.start(), "todo")["todo"] == "Fix the website"
    assert (rig.home / ".todo").read_text() == "From before"


def test_time_outs_reach_the_policy_and_the_gateways_entry(rig):
    file = lay_out(rig.home, {".codex/config.toml": ""}) / ".codex/config.toml"
    file.write_text(
        '[mcp_servers.a]\nurl = "https://a.example/"\ntool_timeout_sec = 900\n'
        'startup_timeout_ms = 90000\nenabled_tools = ["b", "c"]\ndisabled_tools = ["c"]\n'
    )
    imported(rig, file, None, "--rewrite")
    a = tables(rig)["a"]
    assert a["limits"] == {"call_seconds": 900, "start_seconds": 90}
    assert (a["only"], a["hide"]) == (["b", "c"], ["c"])
    file.write_text(
        f'{file.read_text()}\n[mcp_servers.b]\nurl = "https://b.example/"\ntool_timeout_sec = 5\n'
    )
    imported(rig, file, None, "--rewrite")
    [gateway] = tomllib.loads(file.read_text())["mcp_servers"].values()
    assert (gateway["tool_timeout_sec"], gateway["startup_timeout_sec"]) == (900, 90)

    remote = entry(
        "npx mcp-remote https://c.example/ --ignore-tool delete* --ignore-tool=x[1] --debug"
    )
    for name, timeout in ((".gemini/settings.json", 1_200_000), ("cline.json", 1800)):
        server = name.strip(".")[:5]
        notes = imported(rig, rig.home / name, {server: remote | {"timeout": timeout}}, "--rewrite")
        assert "not carried over: --debug." in notes[server]
        assert (
            json.loads((rig.home / name).read_text())["mcpServers"]["flowseal"]["timeout"]
            == timeout
        )
        assert tables(rig)[server]["hide"] == ["delete*", "x[[]1]"]
    assert [tables(rig)[one]["limits"]["call_seconds"] for one in ("gemin", "cline")] == [
        1200,
        1800,
    ]


def test_the_usual_ways_to_start_a_python_project(rig):
    uses = f"from dep import NAME{PYTHON}"
    manifest = '[project]\nname = "p"\ndependencies = ["dep", "gone; os_name == \'nt\'"]\n'
    manifest += 'scripts.serve = "pkg.cli:main"\n'
    lock = '[[package]]\nname = "dep"\nversion = "1.0"\n'
    wrapper = (
        '#!/bin/bash\nset -euo pipefail\nHERE="$(cd "$(dirname "$0")" && pwd)"\n'
        'cd "$HERE/../synced" || exit 1\nsource .venv/bin/activate\nset -a; . ../bin/.env; set +a\n'
        'exec python -m app.main "$@" --mode="${MODE:-fast}" 2>>/tmp/log  # go\n'
    )
    files = {
        "inline/a.py": f'# /// script\n# dependencies = [\n#   "dep==1.0",\n# ]\n# ///\n{uses}',
        "fresh/pyproject.toml": manifest,
        "fresh/uv.lock": lock,
        "fresh/src/pkg/__init__.py": "",
        "fresh/src/pkg/cli.py": uses,
        "synced/pyproject.toml": '[tool.poetry]\nname = "s"\n',
        "synced/app/main.py": f"from app.name import NAME{PYTHON}",
        "synced/app/name.py": 'NAME = "synced"',
        ".conda/environments.txt": f"{rig.home}/synced/.venv\n",
        "bare/a.py": SERVER,
        "bin/run.sh": wrapper,
        "bin/.env": 'GREETING="a b"\r\n',
    }
    lay_out(rig.home, files)
    venv = [sys.executable, "-m", "venv", "--without-pip", rig.home / "synced/.venv"]
    subprocess.run(venv, check=True)
    loader = "import runpy, sys\ndef main(): runpy.run_path(sys.argv[2][:-4], None, '__main__')"
    servers = {
        "inline": (entry("uv run ~/inline/a.py"), "locked"),
        "fresh": (entry("uv --directory ~/fresh run serve"), "locked"),
        "loaded": (entry("uv run --with loader loader run ~/bare/a.py:mcp"), "plain"),
        "bare": (entry("uv run --directory ~/bare a.py"), "plain"),
        "poetry": (entry("poetry -C ~/synced run python -u -m app.main"), "synced"),
        "conda": (entry("conda run -n .venv --cwd ~/synced python -m app.main"), "synced"),
        "wrapped": (entry("~/bin/run.sh go"), "synced"),
    }
    with Registry() as registry:
        registry.settle_in(rig)
        for version, name in (("1.0", "locked"), ("1.1", "latest")):
            registry.add_pypi("dep", *wheel("dep", version, {"dep.py": f'NAME = "{name}"'}))
        registry.add_pypi("loader", *wheel("loader", "1.0", {"loader.py": loader}))
        imported(rig, rig.home / ".claude.json", {k: v for k, (v, _) in servers.items()})
    rig.start()
    seen = {name: look(rig, name) for name in servers}
    assert {k: one["name"] for k, one in seen.items()} == {k: v for k, (_, v) in servers.items()}
    assert seen["wrapped"]["argv"] == ["go", "--mode=fast"]
    assert seen["wrapped"]["env"]["GREETING"] == "a b" and "HERE" not in seen["wrapped"]["env"]
    assert not [name for name, table in tables(rig).items() if "write" in table]


@pytest.mark.slow
def test_the_usual_ways_to_start_a_node_project(rig):
    imports = (
        'import {createInterface} from "node:readline"; import hoisted from "hoisted";'
        'import linked from "@my/linked"; import {own} from "@lib/own";'
        "const NAME: string = [hoisted, linked, own].join();"
    )
    scripts = {"start": "tsc && MODE=fast tsx src/server.ts", "prestart": "exit 1"}
    files = {
        "repo/tsconfig.base.json": '{"compilerOptions": {"paths": {"@lib/*": ["./app/lib/*"]}}}',
        "repo/node_modules/hoisted/index.js": 'module.exports = "hoisted"',
        "repo/app/package.json": json.dumps({"name": "app", "scripts": scripts}),
        "repo/app/tsconfig.json": '{"extends": "../tsconfig.base.json"}',
        "repo/app/src/server.ts": imports + JAVASCRIPT,
        "repo/app/lib/own.ts": 'export const own = "own"',
        "elsewhere/package.json": "{}",
        "elsewhere/index.js": 'module.exports = require("its-own")',
        "elsewhere/node_modules/its-own/index.js": 'module.exports = "linked"',
    }
    app = lay_out(rig.home, files) / "repo/app"
    shutil.copytree(runners(), rig.home / "repo/node_modules", symlinks=True, dirs_exist_ok=True)
    (app / "node_modules/@my").mkdir(parents=True)
    (app / "node_modules/@my/linked").symlink_to(rig.home / "elsewhere")
    servers = {
        "npx": entry("npx tsx src/server.ts go"),
        "loader": entry("node --import tsx src/server.ts go"),
        "npm": entry(f"npm --silent --prefix {app} start -- go"),
        "pnpm": entry("pnpm -C .. --filter app start go"),
    }
    notes = imported(rig, app / ".mcp.json", servers)
    assert "`prestart` is not run" in notes["npm"] and "`tsc` is not run" in notes["npm"]
    rig.start()
    for name in servers:
        seen = look(rig, name)
        assert (seen["name"], seen["argv"], seen["cwd"]) == ("hoisted,linked,own", ["go"], str(app))
        assert tables(rig)[name]["read"] == [str(app)]  # it holds more than code
    assert seen["env"]["MODE"] == "fast"
