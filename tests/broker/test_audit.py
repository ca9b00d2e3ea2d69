"""The log as an operator reads it, and the service's unit."""

import hashlib
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.browser import browser_page
from support.stage import EMILY, MARK, SECRET, Stage, header

HOSTILE = "</text></svg><img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("audit")) as stage:
        mail = stage.decoy()
        client = stage.start(header("none") + stage.custodian("mail", mail)).client(HOSTILE)
        copied = {"sender": MARK, "cc": "ann@example.org", "body": SECRET}
        client.call("mail_read_mail", stage.inbox(copied))
        client.call("mail_send_mail", {"to": "ann@example.org", "body": SECRET})
        stage.block = client.call("mail_send_mail", {"to": EMILY, "body": SECRET}).block
        client.call("mail_unruled")
        stage.client().list_tools()
        yield stage


def test_the_log_filters_exports_and_follows_with_no_record_text(used):
    lines = used.cli("audit", "--jsonl", "--party", MARK.upper(), "--since", "1h").stdout
    entries = [json.loads(line) for line in lines.splitlines()]
    assert [entry["event"] for entry in entries] == ["read", "allow", "block", "block"]
    assert "bipolar" not in used.cli("audit").stdout + used.cli("audit", "--json").stdout
    assert used.cli("audit", "--event", "blocks").returncode == 2

    following = used.argv("audit", "--follow", "--event", "reset")
    with subprocess.Popen(following, env=used.env, stdout=subprocess.PIPE, text=True) as follower:
        used.admin.reset_session("default")
        line = follower.stdout.readline()
        follower.kill()
    assert "reset; session default" in line


def test_the_chain_can_be_checked_from_the_export_alone(used):
    link = bytes(32)
    for entry in map(json.loads, used.cli("audit", "--jsonl").stdout.splitlines()):
        named = ("rule", "audience", "records", "note", "owners")
        detail = json.dumps({name: entry[name] for name in named if entry[name]})
        columns = [entry[name] for name in ("at", "event", "session", "server", "call")]
        row = json.dumps([int(entry["id"][1:]), *columns, detail])
        link = hashlib.sha256(link + row.encode()).digest()
        assert link.hex() == entry["hash"]
    assert json.loads(used.cli("audit", "--json", "verify").stdout)["head"].endswith(link.hex())


def test_options_are_applied_or_refused_and_never_ignored(used):
    report = used.folder / "filtered.html"
    assert used.cli("audit", "--session", "nobody", "report", report).returncode == 0
    assert MARK not in report.read_text()
    for options in (["--session", "a", "verify"], ["verify", "--head", ""], ["-f", "report"]):
        assert used.cli("audit", *options).returncode == 2


def test_why_explains_a_block_and_how_to_allow_it(used):
    said = used.cli("why", used.block.decision_id).stdout
    for fact in (EMILY, MARK, 'backend = "none"', "flowseal consent approve"):
        assert fact in said
    assert used.cli("why", "d99999").returncode == 2


def test_verify_finds_a_changed_entry(used, tmp_path):
    assert used.cli("audit", "verify").returncode == 0
    used.cli("state", "backup", tmp_path / "state.db")
    with closing(sqlite3.connect(tmp_path / "state.db")) as database, database:
        database.execute("UPDATE log SET event = 'allow' WHERE event = 'block'")
    changed = used.cli("audit", "verify", "--state", tmp_path)
    assert changed.returncode == 1
    assert f"{used.block.decision_id} was altered" in changed.stdout


@pytest.mark.slow
def test_the_report_shows_flows_and_hostile_names_as_text(used):
    report = used.folder / "report.html"
    assert used.cli("audit", "report", report).returncode == 0
    with browser_page(used.folder) as page:
        page.goto(report.as_uri())
        page.screenshot(path=used.folder / "report.png", full_page=True)
        assert (page.title(), page.locator("img").count()) == ("flowseal audit", 0)
        assert f"session {HOSTILE}" in page.inner_text("body")
        drawn = [page.locator(f"path.{kind}").count() for kind in ("read", "allow", "block")]
    assert drawn == [1, 1, 2]


@pytest.mark.parametrize("scope", ["--system", "--user"])
def test_systemd_accepts_the_unit(tmp_path, scope):
    with Stage(tmp_path / 'odd %n $HOME "name') as stage:
        secret = {"secrets.TOKEN.credential": "mail-token"}
        stage.write_policy(header() + stage.networked("a", stage.decoy(), **secret))
        written = stage.cli("service", "install", scope, "--into", tmp_path / "units", "--json")
    paths = json.loads(written.stdout)
    text = (tmp_path / "units/flowseal.service").read_text()
    for line in ("Type=notify", "Delegate=yes", "LoadCredential=mail-token:", "%%n $$HOME \\"):
        assert line in text
    assert ("enable-linger" in "".join(paths["next"])) == (scope == "--user")
    assert "userns," in (tmp_path / "units/flowseal.apparmor").read_text()
    checked = subprocess.run(["systemd-analyze", "verify", paths["unit"]], capture_output=True)
    assert (checked.returncode, b"flowseal" in checked.stderr) == (0, False), checked.stderr
