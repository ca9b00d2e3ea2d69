"""The report that ends `flowseal install` and `flowseal import`."""

import json
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.setup.install.lacks import lacks_in
from support.images import SERVER, ImageRegistry
from support.rig import Rig, toml

TOKEN = "a-token-that-is-wrong-51c7"
CONNECT = "import socket; socket.create_connection(('127.0.0.1', {port}), 5)"
FETCH = "import urllib.request as web; web.urlopen('http://127.0.0.1:{port}/v2/')"
STARTS = {
    "whole": "",
    "variable": "import os; os.environ['TRACKER_URL']",
    "module": "import left_pad",
    "program": "import subprocess; subprocess.run(['no-ffmpeg'])",
    "path": "open('{home}/diary')",
    "port": CONNECT,
    "name": "import socket, contextlib\nwith contextlib.suppress(OSError):\n"
    "    socket.getaddrinfo('api.weather.invalid', 443)",
    "refused": FETCH,
    "fills": "open('{home}/empty/new', 'w')",
    "changes": "open('{home}/full/old', 'w')",
    "unset": "",
    "talks": "import os, sys; sys.exit('Error: \\x1b[2J' + os.environ['KEY'])",
}
SETTINGS = {
    "refused": 'network = ["127.0.0.1:{port}"]',
    "fills": 'write = ["~/empty"]',
    "changes": 'write = ["~/full"]',
    "unset": 'secrets.KEY = {{ env = "NOT_SET_HERE", expose = true }}',
    "talks": 'secrets.KEY = {{ env = "WRONG", expose = true }}',
}
REMOTE = """
[servers."sign in"]
url = "http://127.0.0.1:{port}/mcp"
[servers.token]
url = "http://127.0.0.1:{port}/mcp"
headers.Authorization = "Bearer ${{KEY}}"
secrets.KEY.env = "WRONG"
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("trial")) as rig, ImageRegistry("basic") as service:
        rig.env["WRONG"] = TOKEN
        for name in ("empty", "full"):
            (rig.home / name).mkdir()
        for name in ("diary", "full/old"):
            (rig.home / name).write_text("mine")
        facts = {"home": rig.home, "port": service.server_port}
        policy = REMOTE.format(**facts)
        for name, start in STARTS.items():
            command = toml([sys.executable, "-S", "-c", start.format(**facts) + SERVER])
            policy += f"[servers.{name}]\ncommand = {command}\n"
            policy += SETTINGS.get(name, "").format(**facts) + "\n"
        rig.write_policy(policy)
        rig.facts, done = facts, rig.cli("install", "--json")
        assert done.returncode == 0, done.stderr
        rig.trials = {one["server"]: one for one in json.loads(done.stdout)["trials"]}
        yield rig


@pytest.mark.parametrize(
    ("name", "status", "kind", "what", "step"),
    [
        ("variable", "failed", "variable", "TRACKER_URL", "env.TRACKER_URL"),
        ("module", "failed", "module", "left_pad", "Install it"),
        ("program", "failed", "program", "no-ffmpeg", "Install it"),
        ("path", "failed", "path", "{home}/diary", "`read`"),
        ("port", "failed", "host", ":{port}", "`flowseal hosts port --accept`"),
        ("name", "started", "host", "api.weather.invalid", "`flowseal hosts name --accept`"),
        ("refused", "failed", "login", "401", "`secrets`"),
        ("unset", "started", "variable", "NOT_SET_HERE", "where the broker starts"),
        ("sign in", "failed", "login", "401", "`flowseal login 'sign in'`"),
        ("token", "failed", "login", "401", "the variable WRONG"),
    ],
)
def test_each_lack_is_named_with_its_next_step(rig, name, status, kind, what, step):
    trial = rig.trials[name]
    assert (trial["status"], [lack["kind"] for lack in trial["lacks"]]) == (status, [kind]), trial
    assert what.format(**rig.facts) in trial["lacks"][0]["what"] and step in trial["next_step"]


def test_a_server_that_lacks_nothing_has_no_next_step(rig):
    assert [rig.trials["whole"][key] for key in ("tools", "lacks", "next_step")] == [1, [], None]


def test_a_trial_changes_no_file(rig):
    assert [rig.trials[name]["status"] for name in ("fills", "changes")] == ["started", "unknown"]
    assert not list((rig.home / "empty").iterdir())
    assert (rig.home / "full/old").read_text() == "mine"


def test_the_text_shows_no_secret_and_no_escape(rig):
    text = rig.cli("install", "talks", "variable").stdout
    assert "talks: does not start." in text and "It lacks the variable TRACKER_URL." in text
    assert "[secret KEY]" in text and TOKEN not in text and "\x1b" not in text


PLAIN = SimpleNamespace(name="a", env={}, secrets=(), image=None, package=None, oauth=None)


@pytest.mark.parametrize(
    ("line", "lacks"),
    [
        ("Error: BRAVE_API_KEY environment variable is required", ["BRAVE_API_KEY"]),
        ("Please set BOT_TOKEN and TEAM_ID environment variables", ["BOT_TOKEN", "TEAM_ID"]),
        ("Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'zod' imported from /a.js", ["zod"]),
        ("Error: spawn ffmpeg ENOENT", ["ffmpeg"]),
        ("/app/run.sh: 3: jq: not found", ["jq"]),
        ("Error: ENOENT: no such file or directory, open '/srv/my notes'", ["/srv/my notes"]),
        ("    at Object.<anonymous> (/app/index.js:401:5)", []),
        ("Listening on stdio with LOG_LEVEL=info", []),
    ],
)
def test_the_usual_complaints_are_understood(line, lacks):
    assert [lack.what for lack in lacks_in(line, PLAIN)] == lacks


@given(st.lists(st.sampled_from(["missing", "A_B", "`", "$(x)", "'", "ENOENT", "/", " ", "\n"])))
def test_a_next_step_quotes_nothing_of_the_servers_but_a_plain_name(words):
    for lack in lacks_in("".join(words), PLAIN):
        assert "$(" not in lack.next_step
