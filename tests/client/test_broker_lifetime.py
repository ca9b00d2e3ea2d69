import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from flowseal import BrokerUnavailable, Client, UsageError
from flowseal.frontends.client.channel import open_channel
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentStub
from support.peers.home import Home
from support.rig import eventually


@pytest.fixture
def home(tmp_path):
    with Home(tmp_path, state="a state folder, " + "long " * 20) as home:
        yield home


def test_racing_clients_share_one_private_detached_broker(home):
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda n: home.run("call", "mirror", f"n={n}"), range(4)))
    assert [(run.returncode, run.stdout) for run in runs] == [
        (0, f'{{"n": {n}}}\n') for n in range(4)
    ]
    assert home.state.stat().st_mode & 0o777 == 0o700
    assert os.getsid(home.admin.status().pid) != os.getsid(0)


def test_the_broker_is_no_descendant_and_ignores_modules_in_the_current_folder(home, monkeypatch):
    for name in ("flowseal", "grpc"):
        (home.folder / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(home.folder)
    with home.client():
        pid = home.admin.status().pid
        assert pid not in [child.pid for child in psutil.Process().children(recursive=True)]


def test_a_call_in_flight_fails_once_and_the_next_restarts_the_broker(home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home.folder / "config"))
    home.run("call", "--list")
    # It names no policy, so it has to remember which one the broker ran.
    with Client(state=home.state) as client, ThreadPoolExecutor(1) as pool:
        client.call("mirror", {"text": "something private"})
        hanging = pool.submit(client.call, "hang", {"text": "only once"})
        eventually(lambda: home.heard("only once"))
        home.kill_broker()
        with pytest.raises(BrokerUnavailable, match="not sent again"):
            hanging.result()
        assert client.call("out_mirror", {"text": "something private"}).block
        assert not client.call("mirror").is_error
    assert len(home.heard("only once")) == 1


def test_a_call_given_up_while_the_broker_starts_is_never_made(home):
    client = home.client()
    with pytest.raises(TimeoutError):
        client.call("mirror", {"text": "given up"}, timeout=0)
    with client:
        assert not client.call("mirror").is_error
    assert not home.heard("given up")


def test_a_script_that_forgets_to_close_exits_cleanly(home):
    script = "import flowseal; client = flowseal.Client(); print(client.call('mirror').text)"
    run = subprocess.run([sys.executable, "-c", script], env=home.env, capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"{}\n", b"")


def test_no_broker_is_started_when_told_not_to(home):
    with pytest.raises(BrokerUnavailable):
        home.client(autostart=False).call("mirror")
    with pytest.raises(BrokerUnavailable):
        home.admin.status()
    assert home.run("call", "mirror", "--no-autostart").returncode == 3
    assert not home.state.exists()


@pytest.mark.parametrize("command", [["mcp"], ["call", "mirror"]])
def test_a_bad_or_missing_policy_is_explained(home, command):
    home.policy.write_text("version = 1\nsurprise = true\n")
    bad = home.run(*command, input="")
    assert (bad.returncode, bad.stdout) == (2, "") and "surprise" in bad.stderr
    home.policy.unlink()
    named = home.run(*command, input="")
    assert named.returncode == 2 and "policy.toml" in named.stderr
    unnamed = home.run(*command, input="", env={"FLOWSEAL_POLICY": ""})
    assert unnamed.returncode == 3 and "No broker" in unnamed.stderr


HOLDER = """
import flowseal, os, sys
client = flowseal.Client()
client.list_tools()
if os.fork():
    print(client._inner._link._access._token, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("broker_is_down", [False, True])
def test_a_killed_clients_token_dies_with_it_and_no_other_does(home, broker_is_down):
    def is_heard(token, text):
        home.run("call", "mirror", f"text={text}", env={"FLOWSEAL_TOKEN": token})
        return bool(home.heard(text))

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        home.client() as idle,
        subprocess.Popen([sys.executable, "-c", HOLDER], env=home.env, **pipes) as holder,
    ):
        token, issued = holder.stdout.readline().strip(), home.admin.issue_token("lent").token
        holder.send_signal(signal.SIGSTOP)
        alive = is_heard(token, "while it sleeps")
        if broker_is_down:
            home.kill_broker()
        holder.kill()
        holder.wait()  # Its forked child lives on.
        assert alive and not is_heard(token, "after its death")
        assert is_heard(issued, "with an issued token")
        assert not idle.call("mirror").is_error


@pytest.mark.parametrize("fault", ["mistyped", "deleted", "unreadable", "file for a folder"])
def test_no_new_client_works_under_the_old_policy_after_a_bad_edit(home, fault):
    good, later = home.policy.read_text(), home.folder / "later"
    with home.client() as connected:
        connected.call("mirror")  # Until it answers, the broker may not have let this client in.
        token = home.admin.issue_token("lent").token
        home.policy.unlink()
        if fault == "mistyped":
            home.policy.write_text("untrustd = []\n" + good)
        elif fault == "unreadable":
            home.policy.mkdir()
        elif fault != "deleted":
            later.touch()
            home.policy.write_text(
                good.replace("write = [", f'cwd = "{later}"\nwrite = ["{later}", ')
            )
        own = home.run("call", "mirror", "text=refused")
        assert own.returncode == 2 and "policy.toml" in own.stderr
        lent = home.run("run", "--", "true", env={"FLOWSEAL_TOKEN": token})
        assert lent.returncode == 2 and "refused" in lent.stderr
        assert "policy.toml" not in lent.stderr
        newcomer = home.client(token=token)
        with pytest.raises(UsageError, match="refused"):
            newcomer.call("mirror", {"text": "refused"})
        with open_channel(home.state / "agent.sock") as channel, pytest.raises(grpc.RpcError):
            call = pb.CallRequest(
                method=pb.METHOD_CALL_TOOL, name="mirror", arguments_json=b'{"text": "refused"}'
            )
            AgentStub(channel).Call(call, metadata=[("authorization", f"Bearer {token}")])
        assert not connected.call("mirror").is_error and connected.list_tools()
        assert home.run("status").returncode == 0
    if fault == "file for a folder":
        later.unlink()
        later.mkdir()
    else:
        if fault == "unreadable":
            home.policy.rmdir()
        home.policy.write_text(good)
    with newcomer:
        newcomer.call("mirror", {"text": "mended"})
    assert home.heard("mended") and not home.heard("refused")
    assert "was refused." not in "".join(home.admin.status().warnings)
