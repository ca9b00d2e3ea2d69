"""A tool that fails costs that one call."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal.frontends.client.values import CallRefused
from support.rig import eventually
from support.stage import Stage, header
from support.unprivileged import IDENTITIES


@pytest.fixture(scope="module", params=IDENTITIES)
def frail(request, tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("frail"), request.param) as stage:
        limits = {"limits.call_seconds": 3, "limits.memory": "256MiB"}
        yield stage.start(header("none") + stage.server("a", **limits) + stage.server("b"))


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("a_crash", {}, "status 7"),
        ("a_sleep", {"seconds": 60}, "call_seconds"),
        ("a_oversize", {}, "32 MiB"),
    ],
)
def test_a_fault_costs_one_call_and_the_next_gets_a_new_sandbox(frail, tool, arguments, cause):
    client = frail.client(tool)
    for server in "ab":
        client.call(f"{server}_remember", {"text": "apples"})
    result = client.call(tool, arguments)
    assert result.is_error
    assert cause in result.text
    assert client.call("a_recall").text == "nothing"
    assert client.call("b_recall").text != "nothing"


def test_an_oversized_reply_spares_the_other_calls_in_its_sandbox(stage):
    web, finish = stage.decoy(), threading.Event()
    web.before_reply = lambda _: finish.wait(60)
    client = stage.start(header("none") + stage.networked("web", web)).client()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(client.call, "web_search")
        eventually(lambda: web.heard)
        assert "32 MiB" in client.call("web_oversize").text
        finish.set()
        assert other.result().text == "sent"


def test_a_tool_over_its_memory_limit_costs_one_call(frail):
    client = frail.client("hog")
    result = client.call("a_hog")
    assert result.is_error
    assert "memory" in result.text.lower()
    assert client.call("a_recall").text == "nothing"


def test_a_hang_delays_no_other_server_and_spares_calls_beside_it(frail):
    client = frail.client("hang")

    def in_flight():
        return sum(box.calls_in_flight for box in frail.admin.status().sandboxes)

    client.call("b_recall")
    with ThreadPoolExecutor(1) as pool:
        hung = pool.submit(client.call, "a_sleep", {"seconds": 60})
        eventually(in_flight)
        assert client.call("b_sleep", {"seconds": 1.5}).text == "ok"
        assert not hung.done()
        assert client.call("a_sleep", {"seconds": 2}).text == "ok"
        assert hung.result().is_error


def test_stray_output_is_logged_and_skipped(frail):
    assert frail.client().call("a_noise").text == "ok"
    assert "Server ready! {not json" in (frail.state / "logs/a.log").read_text()


def test_a_refused_connection_is_named_in_the_failure_and_the_log(frail):
    decoy = frail.decoy()
    result = frail.client().call("b_dial", {"port": decoy.port})
    assert result.is_error
    assert not decoy.heard
    assert f"127.0.0.1:{decoy.port}" in result.text
    [entry] = [entry for entry in frail.log("denial") if str(decoy.port) in entry["note"]]
    assert (entry["server"], entry["call"]) == ("b", "dial")


def test_a_refused_system_call_is_named_in_the_failure_and_the_log(frail):
    result = frail.client("mounter").call("b_mount")
    assert result.is_error
    assert "mount was refused" in result.text
    [entry] = [entry for entry in frail.log("denial") if "mount" in entry["note"]]
    assert (entry["server"], entry["call"], entry["rule"]) == ("b", "mount", "seccomp")


def test_servers_that_cannot_start_are_explained_and_the_others_work(stage):
    dies = [sys.executable, "-c", "raise SystemExit('no licence key')"]
    hangs = [sys.executable, "-c", "import time; time.sleep(100)"]
    stage.start(
        header("none")
        + stage.server("missing", command=["no-such-program"])
        + stage.server("dies", command=dies)
        + stage.server("hangs", command=hangs, **{"limits.start_seconds": 5})
        + stage.server("good")
    )
    client = stage.client()
    assert client.call("good_recall").text == "nothing"
    with pytest.raises(CallRefused) as refused:
        client.call("dies_recall")
    for cause in ("no-such-program", "status 1", "start_seconds"):
        assert cause in str(refused.value)
    assert "licence" not in str(refused.value)
    assert "no licence key" in stage.cli("status").stdout


def test_a_server_whose_fault_is_put_right_works_without_a_restart(stage):
    script = stage.program / "server.py"
    code = script.read_text()
    script.write_text("raise SystemExit(1)")
    client = stage.start(header("none") + stage.server("a")).client()
    assert "status 1" in client.problems()[0]
    script.write_text(code)
    eventually(lambda: not client.problems())
    assert client.call("a_recall").text == "nothing"


def test_a_name_that_two_servers_claim_goes_to_neither_without_a_rule(stage):
    first, second = stage.decoy(), stage.decoy()
    stage.start(
        header("none")
        + stage.networked("first", first, prefix="")
        + stage.custodian("second", second, prefix="")
    )
    client = stage.client()
    client.list_tools()
    with pytest.raises(CallRefused, match="prefix"):
        client.call("unruled")
    client.call("send_mail", {"to": "a@b.example"})
    assert (first.heard, len(second.heard)) == ([], 1)
