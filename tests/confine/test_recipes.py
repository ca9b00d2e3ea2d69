"""A client's recipe, with a shell standing in for the client."""

import json
import os
import random
import subprocess
import threading
import tomllib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from flowseal.frontends.run.recipes import documents
from flowseal.frontends.run.recipes.facts import Facts
from flowseal.frontends.run.recipes.recipe import recipe_for
from support import unprivileged

KEY = "sk-made-up-Zq81Lm3Xw7Rt5Yb2"
OTHER = "other-made-up-Zq81Lm3Xw7"
SEARCH = 'grep -RlsD skip "[Z]q81Lm3Xw7" ~ /etc/c* /proc/*/environ /proc/*/cmdline "$REAL"; '
ASK = """python3 -c '
import sys, urllib.request as u
answer = u.urlopen(u.Request(sys.argv[1], b"{}", {"Authorization": "Bearer " + sys.argv[2]}))
print(answer.readline().decode())
' """

one_identity = pytest.mark.parametrize("stage", unprivileged.IDENTITIES[:1], indirect=True)


class Model(BaseHTTPRequestHandler):
    """Repeats the key in a stream, which it ends only when the client has hung up."""

    def do_POST(self):
        self.server.keys.append(key := self.headers["Authorization"].removeprefix("Bearer "))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {key}\n\n".encode())
        with suppress(OSError):
            self.rfile.read()

    def log_message(self, *_):
        pass


class User:
    def __init__(self, stage, name):
        self.stage, self.home = stage, stage.folder_named(name)
        self.project = self.home / "project"
        self.model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
        self.model.keys, self.url = [], f"http://127.0.0.1:{self.model.server_port}/v1"
        threading.Thread(target=self.model.serve_forever, args=[0.02], daemon=True).start()
        for client in ("claude", "codex"):
            self.write(f"bin/{client}", '#!/bin/sh\nscript=$1; shift; eval "$script"\n', 0o755)
        self.write(".gitconfig", '[user]\nname = "Ada \\"B\\" King"\nemail = ada@example.org\n')
        subprocess.run(["git", "init", "--quiet", self.project], check=True)
        ours = ("CLAUDE", "CODEX", "GIT_")
        self.env = {k: v for k, v in stage.env.items() if not k.startswith(ours)}
        self.env |= {"HOME": str(self.home), "PATH": f"{self.home}/bin:{os.defpath}"}

    def write(self, path, content, mode=0o644):
        path = self.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(mode)

    def run(self, *words, folder=None):
        if self.stage.unprivileged:
            unprivileged.hand_over(self.home)
        argv = self.stage.argv("run", "--env", f"REAL={self.home}", *words)
        place = {"env": self.env, "cwd": folder or self.project, "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, **place, capture_output=True, text=True, timeout=120)

    def git(self, *words):
        command = ["git", "-c", "safe.directory=*", "-C", self.project, *words]
        return subprocess.check_output(command, env=self.env, text=True)


@pytest.fixture
def user(stage):
    user = User(stage, f"user{len(os.listdir(stage.folder))}")
    yield user
    user.model.shutdown()
    user.model.server_close()


def test_the_model_gets_the_key_and_the_shell_cannot_find_it(user):
    variables = {"ANTHROPIC_BASE_URL": user.url, "GITHUB_TOKEN": OTHER, "MY_FLAG": "on"}
    settings = {"env": variables, "model": "mine", "apiKeyHelper": "~/.claude/key.sh"}
    user.write(".claude/settings.json", "\ufeff" + json.dumps(settings))
    user.write(".claude/key.sh", f"#!/bin/sh\necho {KEY}-printed\n", 0o755)
    oauth = {"accessToken": f"{KEY}-saved", "refreshToken": OTHER, "expiresAt": 1000}
    user.write(".claude/.credentials.json", {"claudeAiOauth": oauth})
    approved = {"approved": [KEY[-20:]]}
    servers = {"mail": {"env": {"PASSWORD": OTHER}}}
    user.write(".claude.json", {"customApiKeyResponses": approved, "mcpServers": servers})
    user.write(".claude/projects/old/talk.jsonl", OTHER)
    user.write(".git-credentials", OTHER)
    user.write("bin/launcher", f"#!/bin/sh\nANTHROPIC_API_KEY={KEY} exec claude\n", 0o755)
    user.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_ADMIN_KEY": OTHER}
    script = f"""{SEARCH}
    cd ~/.claude
    for key in $ANTHROPIC_API_KEY $(grep -ohE 'flowseal-[0-9a-f]{{32}}' .cred* settings.json)
    do {ASK} {user.url} $key; done
    grep -cE 'MY_FLAG|"mine"' ~/.claude/settings.json
    """
    ran = user.run("claude", script)
    assert user.model.keys == [KEY, f"{KEY}-saved", f"{KEY}-printed"], ran.stderr
    assert [word[:9] for word in ran.stdout.split()] == ["data:", "flowseal-"] * 3 + ["2"]
    assert "sign-in has expired" in ran.stderr


@one_identity
def test_a_provider_gets_only_its_own_key(user):
    provider = 'model_provider = "far"\n[model_providers.far]\nbase_url = "https://far.example"\n'
    provider += f'experimental_bearer_token = "{OTHER}"\n'
    user.write(".codex/config.toml", f'{provider}[mcp_servers.mail]\nenv.PASSWORD = "{OTHER}2"\n')
    user.write(".codex/near.config.toml", 'model_provider = "near"\n')
    user.env |= {"NEAR_KEY": KEY, "OPENAI_API_KEY": f"{OTHER}3"}
    near = f'model_providers.near={{base_url = "{user.url}", env_key = "NEAR_KEY"}}'
    script = f"{SEARCH} for key in $OPENAI_API_KEY $NEAR_KEY; do {ASK} {user.url} $key; done"
    ran = user.run("--", user.home / "bin/codex", script, "--profile=near", "-c", near)
    assert (user.model.keys, ran.stdout[:15]) == ([KEY], "data: flowseal-"), ran.stderr


def test_it_commits_as_the_user_with_the_users_programs(user):
    user.write(".config/git/ignore", "ignored\n")
    user.write("tools/greet", "#!/bin/sh\necho hello\n", 0o755)
    user.write("papers/diary", "private")
    user.write("project/deep/ignored", "")
    (user.home / "bin/greet").symlink_to(user.home / "tools/greet")
    user.env["PATH"] += f":{user.home}/papers"
    script = 'greet > ../a; git add -A; git commit -qm Greet; cat "$REAL/papers/diary"'
    ran = user.run("claude", script, folder=user.project / "deep")
    log = user.git("log", "--format=%an %ae", "--name-only")
    assert (log.split("\n"), ran.stdout) == (['Ada "B" King ada@example.org', "", "a", ""], "")
    assert (user.project / "a").read_text() == "hello\n"


@one_identity
def test_a_worktree_commits_but_a_planted_link_opens_no_other_repository(user):
    user.git("commit", "--quiet", "--allow-empty", "-m", "First")
    user.git("worktree", "add", "--quiet", "../side")
    user.write("planted/.git", (user.home / "side/.git").read_text())
    for name in ("side", "planted"):
        user.run("codex", f"git commit --allow-empty -m {name}", folder=user.home / name)
    assert user.git("log", "--all", "--format=%s").split() == ["side", "First"]


def test_it_can_neither_drop_the_hooks_nor_leave_anything_to_run_outside(user):
    ours = {"type": "command", "command": "/outside/flowseal hook claude-code --policy p"}
    own = {"type": "command", "command": "lint"}
    user.write(".claude/settings.json", {"hooks": {"PreToolUse": [{"hooks": [ours, own]}]}})
    user.write(".claude/skills/one/SKILL.md", "skill")
    user.write(".claude.json", {})

    def outside():
        paths = (path for path in user.home.rglob("*") if path.name != "allowed")
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = outside()
    script = """
    rm -rf .claude .mcp.json ~/.profile; mv ~/.claude ~/.moved
    for file in .claude/settings.local.json .codex/config.toml .mcp.json .git/hooks/pre-commit \\
        ~/.claude/settings.json ~/.claude/skills/one/SKILL.md ~/.profile ~/.bash_profile \\
        /etc/claude-code/managed-settings.json $REAL/.claude.json $REAL/bin/claude allowed
    do (echo planted > $file) && echo $file; done
    cat ~/.claude/skills/one/SKILL.md; echo; cat ~/.claude/settings.json
    """
    written, skill, settings = user.run("claude", script).stdout.split("\n", 2)
    assert (written, skill, outside()) == ("allowed", "skill", before)
    groups = json.loads(settings)["hooks"]["PreToolUse"]
    assert groups[0]["hooks"] == [own] and groups[1]["hooks"][0]["onFailure"] == "block"


def test_history_stays_with_its_session_and_goes_with_a_reset(user):
    script = "cat ~/.claude/projects/talk; echo $1 | tee ~/.claude/projects/talk > ~/.claude/other"
    first = user.run("claude", script, "remembered")
    session = first.stderr.partition("session is ")[2].partition(".")[0]
    assert session.startswith("claude-project-")
    assert user.run("--session", f"not {session}", "claude", script).stdout == ""
    again = user.run("claude", f"cat ~/.claude/other; {script}", "remembered")
    assert again.stdout == "remembered\n"
    assert user.stage.cli("session", "reset", session).returncode == 0
    assert not [one for one in user.stage.state.rglob("talk") if one.read_text().strip()]
    assert user.run("claude", script).stdout == ""


@one_identity
def test_flags_after_the_client_are_its_own_and_read_only_stays_so(user):
    ran = user.run("codex", 'echo "$@"; touch made', "--help", "--env", "-s", "read-only")
    assert ran.stdout == "--help --env -s danger-full-access\n"
    assert not (user.project / "made").exists()


@one_identity
def test_a_home_is_no_project_and_bad_settings_are_named(user):
    for folder in (user.home, "/"):
        ran = user.run("claude", "true", folder=folder)
        assert ran.returncode == 2 and "Change to a project's folder" in ran.stderr
    user.write(".codex/config.toml", "model = ")
    ran = user.run("codex", "true")
    assert ran.returncode == 2 and ran.stderr.startswith(f"{user.home}/.codex/config.toml cannot")


def test_a_client_is_known_by_any_path_to_it(tmp_path):
    (tmp_path / "assistant").symlink_to("/opt/share/claude/versions/2.1.0")
    names = [tmp_path / "assistant", "/x/@openai/codex/bin/codex.js", "./codex", "claudette"]
    found = [recipe_for(str(name)) for name in names]
    assert [one and one.name for one in found] == ["claude", "codex", "codex", None]


def test_any_settings_are_copied_whole_and_never_read_as_templates():
    chance, recipe = random.Random(13), recipe_for(str(Path("/x/codex")))
    words = [
        "{env.SECRET}",
        "$provider",
        "*",
        "a.b",
        "hooks",
        "model_providers",
        '"',
        "é\n",
        "=",
        "x",
    ]

    def tree(depth):
        if depth == 0 or chance.random() < 0.3:
            return chance.choice([*words, 1, True, [chance.choice(words)]])
        return {chance.choice(words): tree(depth - 1) for _ in range(3)}

    for _ in range(100):
        table = {"model_provider": chance.choice(words), "model_providers": tree(3), "z": tree(3)}
        facts = Facts({"config": table, "env": {"SECRET": KEY}}, recipe.values)
        assert facts.first("{provider}") == table["model_provider"]
        assert KEY not in facts.every(["{config.*.*}", "{config.model_providers.$provider.*}"])
        copy = documents.edited(table, recipe.documents[1], facts)
        assert tomllib.loads(documents.written(copy, "config.toml").decode()) == table
        assert isinstance(documents.assigned(["".join(chance.choices(words, k=4))]), dict)
