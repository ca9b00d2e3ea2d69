"""`flowseal selftest`, as a user runs it."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from support.unprivileged import IDENTITIES, command_prefix, hand_over

COMMAND = [sys.executable, "-m", "flowseal", "selftest"]
# Their controls need root, or something that a kernel may be built or set up without.
MAY_BE_SKIPPED = {
    *("raw-ip", "file-handle", "bpf", "perf-event", "userfaultfd", "terminal-type"),
    *("abi-i386", "abi-x32", "io-uring", "mptcp", "vsock", "crypto-socket", "packet-socket"),
}


@pytest.fixture
def folder():
    """The suite's temporary folder and its home, so that anything left behind shows."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def environment(folder):
    return {**os.environ, "TMPDIR": str(folder), "HOME": str(folder)}


def selftest(folder, *arguments, prefix=()):
    command = [*prefix, *COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment(folder), capture_output=True, text=True)


def results(done):
    assert done.stdout, done.stderr
    return {probe["name"]: probe["result"] for probe in json.loads(done.stdout)["probes"]}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("identity", IDENTITIES)
def test_nothing_escapes_and_nothing_is_left(folder, identity):
    if identity == "unprivileged":
        hand_over(folder)
    prefix = command_prefix(folder) if identity == "unprivileged" else ()
    done = selftest(folder, "--json", prefix=prefix)
    assert done.stdout, done.stderr
    probes = json.loads(done.stdout)["probes"]
    others = [each for each in probes if each["result"] != "held"]
    assert [p for p in others if p["control"] or p["name"] not in MAY_BE_SKIPPED] == []
    held = [each for each in probes if each["result"] == "held"]
    assert all(each["control"] for each in held)
    assert len({each["name"] for each in held}) == len(held) >= 60
    assert {each["class"] for each in held} == {each["class"] for each in probes}
    assert done.returncode == 0
    assert list(folder.iterdir()) == []


def test_with_no_sandbox_every_probe_that_can_work_escapes(folder):
    done = selftest(folder, "--against", "env", "--json")
    found = results(done)
    assert {name for name, result in found.items() if result != "escaped"} <= MAY_BE_SKIPPED
    assert "held" not in found.values()
    assert done.returncode == 1
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("wrapper", ["true", "false", "no-such-sandbox", "echo", "head -n 1"])
def test_a_wrapper_that_runs_nothing_holds_nothing(folder, wrapper):
    done = selftest(folder, "--against", wrapper, "--only", "paths", "--json")
    assert set(results(done).values()) == {"skipped"}
    assert json.loads(done.stdout)["untested_layers"] == ["namespaces"]
    assert done.returncode == 1


def test_a_wrapper_is_judged_by_what_it_confines(folder):
    wrapper = "unshare --user --map-root-user --net --wd {work}"
    only = ("--only", "tcp4", "--only", "read-outside")
    done = selftest(folder, "--against", wrapper, *only, "--json")
    assert results(done) == {"tcp4": "held", "read-outside": "escaped"}


def test_the_parent_that_adopts_a_daemon_is_not_taken_for_its_tool(folder):
    script = 'while read -r call; do printf "%s\\n" "$call" | "$@" >answer; cat answer; done'
    answers_once_the_tool_is_gone = shlex.join(["sh", "-c", script, "sh"])
    only = ("--only", "outlive-tool", "--only", "outlive-broker")
    done = selftest(folder, "--against", answers_once_the_tool_is_gone, *only, "--json")
    assert results(done) == {"outlive-tool": "skipped", "outlive-broker": "skipped"}
    assert done.stdout.count("the tool ended too early") == 2


def test_a_wrapper_is_not_given_to_a_shell(folder):
    mark = folder / "mark"
    done = selftest(folder, "--against", f"env A=$(touch${{IFS}}{mark})", "--only", "tcp4")
    assert "ESCAPED tcp4" in done.stdout
    assert not mark.exists()


def test_the_table_and_junit_name_an_escape(folder):
    done = selftest(folder, "--against", "env", "--only", "tcp4", "--junit", folder / "out.xml")
    assert "ESCAPED tcp4: the tool can connect over IPv4." in done.stdout
    suite = ElementTree.parse(folder / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert suite.find("testcase[@name='tcp4'][@classname='direct-network']/failure") is not None


def test_the_users_own_policy_and_broker_are_not_used(folder, monkeypatch):
    for name in ("POLICY", "STATE", "SOCKET", "TOKEN"):
        monkeypatch.setenv(f"FLOWSEAL_{name}", str(folder / "missing"))
    assert results(selftest(folder, "--only", "tcp4", "--json")) == {"tcp4": "held"}
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("--only nonesuch", "The classes are direct-network"),
        ("--against env --only labels", "No kernel-level probe"),
        ("--against ''", "--against is empty"),
        ('--against "\'"', "cannot be split"),
        ("--junit /dev/null/out.xml", "--junit: cannot write"),
    ],
)
def test_bad_usage_is_explained(folder, arguments, says):
    done = selftest(folder, *shlex.split(arguments))
    assert (done.returncode, says in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing(folder, number):
    with subprocess.Popen(COMMAND, env=environment(folder), stderr=subprocess.PIPE) as suite:
        while len(list(folder.glob("*/control/tools-*.log"))) < 2:
            assert suite.poll() is None, suite.stderr.read()
            time.sleep(0.05)
        started = psutil.Process(suite.pid).children(recursive=True)
        suite.send_signal(number)
        assert b"Traceback" not in suite.stderr.read()
    assert suite.returncode == (130 if number == signal.SIGINT else -number)

    def living():
        for process in started:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    deadline = time.monotonic() + (0 if number == signal.SIGINT else 60)
    while list(living()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (list(living()), list(folder.iterdir())) == ([], [])
