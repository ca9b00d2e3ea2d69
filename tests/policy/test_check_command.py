import json
import subprocess
import sys


def check(home, text, *options):
    (home / "p.toml").write_text(text)
    places = ["--policy", str(home / "p.toml"), "--state", str(home / "unused")]
    command = [sys.executable, "-m", "flowseal", "policy", "check", *places, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


POLICY = """\
servers.files = { command = ["touch", "~/started"], write = ["~/notes"] }
servers.web = { command = ["absent\\u001b[2J"], network = ["api.example:443"] }
"""


def test_it_says_who_can_learn_what_and_starts_nothing(home):
    done = check(home, POLICY)
    files, web = done.stdout.split("\nweb\n")
    assert done.returncode == 0
    assert "Nobody else can learn" in files and "you alone" in files
    assert "can be learned by api.example:443" in web and "warning: " in web
    assert "\x1b" not in done.stdout
    assert not (home / "started").exists() and not (home / "unused").exists()


def test_json_gives_each_servers_audience(home, printed):
    (home / "p.toml").write_text(POLICY)
    report = json.loads(printed("check", "--json", policy=home / "p.toml", state=home / "unused"))
    assert [server["audience"] for server in report["servers"]] == [[], ["api.example:443"]]
    assert report["valid"] and len(report["warnings"]) == 1


def test_a_bad_policy_exits_2_and_lists_its_errors(home):
    done = check(home, "usr = []\nversion = 3", "--json")
    assert done.returncode == 2
    assert [error["line"] for error in json.loads(done.stdout)["errors"]] == [1, 2]
    assert done.stderr.startswith(f"{home}/p.toml:1: usr is not a known key. Did you mean `user`?")
