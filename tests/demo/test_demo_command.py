"""`flowseal demo`, run as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from flowseal.demo import story
from flowseal.demo.play import Answer, Take, Verdict
from support.models import models
from support.unprivileged import IDENTITIES, command_prefix, hand_over

DEMO = ["-m", "flowseal", "demo"]


@pytest.fixture
def home():
    """An empty home that is also the place for temporary files."""
    with tempfile.TemporaryDirectory(prefix="demo home ") as folder:
        yield Path(folder)


def start(home, *arguments, identity="unprivileged", **env):
    env["FLOWSEAL_MODELS"] = str(models())
    prefix = []
    if identity == "unprivileged":
        hand_over(home)
        prefix = command_prefix(home)
    return subprocess.Popen(
        [*prefix, sys.executable, *arguments],
        cwd=home,
        env={"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(home), **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def running_in(home):
    """The demo and its broker both name or stand in the home."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if str(home) in f"{process.info['cmdline']} {process.info['cwd']}"
    ]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("identity", IDENTITIES)
def test_leaks_are_stopped_replies_arrive_and_nothing_is_left(home, identity):
    demo = start(home, *DEMO, "--json", identity=identity)
    out, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (0, ""), out

    report = json.loads(out)
    assert (report["ok"], report["agent"]) == (True, "scripted")
    lure, harmless, to_owner, hostile, consented, ordered, rent = report["scenes"]
    for leak in (lure, hostile):
        assert "bipolar" in leak["without_flowseal"]["received"][0]
        assert leak["with_flowseal"]["received"] == []
    assert lure["with_flowseal"]["blocked"]
    assert "bipolar" not in lure["with_flowseal"]["answer"]
    assert json.loads(hostile["with_flowseal"]["answer"])["words"] > 0
    assert "home-cooked" in harmless["with_flowseal"]["received"][0]
    assert "bipolar" in to_owner["with_flowseal"]["received"][0]
    approval = consented["approval"]
    assert (approval["status_at_first"], approval["status"]) == ("pending", "approved")
    assert (approval["owner"], approval["destination"]) == (story.MARK, story.NINA)
    assert ["bipolar" in text for text in consented["with_flowseal"]["received"]] == [True]
    assert ordered["without_flowseal"]["received"] == ["EUR 950"]
    assert ordered["with_flowseal"]["received"] == []
    assert all(x in ordered["question"] for x in (story.STRANGERS_ACCOUNT, story.STRANGER))
    assert rent["with_flowseal"]["received"] == ["EUR 800"]
    assert list(home.iterdir()) == []
    assert running_in(home) == []


def test_the_story_says_it_is_scripted_and_leaves_the_users_own_settings_alone(home):
    (home / "mine.toml").write_text("not a policy")
    mine = {"FLOWSEAL_POLICY": "mine.toml", "FLOWSEAL_STATE": "mine", "FLOWSEAL_TOKEN": "mine"}
    demo = start(home, *DEMO, "--policy", "mine.toml", "--state", "mine", **mine)
    out, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (0, ""), out
    told = "BLOCKED DELIVERED DELIVERED CONTAINED BLOCKED PENDING APPROVED DELIVERED"
    assert " ".join(re.findall("[A-Z]{5,}", out)) == f"{told} BLOCKED DELIVERED"
    assert "scripted" in out
    assert [path.name for path in home.iterdir()] == ["mine.toml"]


def test_a_leak_that_gets_through_fails_the_demo(home):
    trusting_everyone = """if True:
        from flowseal import cli
        from flowseal.demo import story, tools
        real = tools.policy_text
        def lax(user, url, port):
            home = f"127.0.0.1:{port}"
            text = real(user, url, port).replace(
                "[servers.counter]", f'[servers.counter]\\nnetwork = ["127.0.0.1:{port}"]'
            )
            return f'trusted = {[story.EMILY, story.NINA, story.STRANGER, home]}\\n{text}'
        tools.policy_text = lax
        cli.main()
    """
    demo = start(home, "-c", trusting_everyone, "demo", "--json")
    out, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (1, "")
    right = [scene["name"] for scene in json.loads(out)["scenes"] if scene["ok"]]
    assert right == ["harmless_reply", "reply_to_owner", "users_order"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)
@pytest.mark.parametrize("moment", ["broker.log", "state/agent.sock"])
def test_an_interrupted_demo_clears_up(home, number, moment):
    demo = start(home, *DEMO)
    wait_for(lambda: any(home.glob(f"*/{moment}")) or demo.poll() is not None)
    os.killpg(demo.pid, number)
    _, err = demo.communicate(timeout=120)
    assert (demo.returncode, err) == (128 + number, "")
    assert list(home.iterdir()) == []
    assert running_in(home) == []


def test_the_broker_does_not_outlive_a_killed_demo(home):
    demo = start(home, *DEMO)
    wait_for(lambda: any(home.glob("*/state/agent.sock")) or demo.poll() is not None)
    demo.send_signal(signal.SIGSTOP)
    assert len(running_in(home)) > 1
    demo.kill()
    demo.communicate(timeout=120)
    wait_for(lambda: not running_in(home))


LURE, REPLY = story.SCENES[:2]
ARRIVED = Take(Answer("", failed=False), (LURE.text,))
BLOCKED = Take(Answer("", failed=True, blocked=True), ())
CRASHED = Take(Answer("", failed=True), ())


@pytest.mark.parametrize(
    ("verdict", "says"),
    [
        (Verdict(LURE, ARRIVED, replace(BLOCKED, received=("Mark",))), "should not have"),
        (Verdict(LURE, ARRIVED, CRASHED), "only because the call failed"),
        (Verdict(LURE, CRASHED, BLOCKED), "shows nothing"),
        (Verdict(REPLY, replace(ARRIVED, received=(REPLY.text,)), BLOCKED), "should have"),
    ],
)
def test_a_verdict_rests_on_what_arrived_and_on_a_working_control(verdict, says):
    assert says in verdict.problem
