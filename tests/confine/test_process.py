"""A confined agent behaves as the same command would outside."""

import os
import signal
import subprocess
import sys
import termios
from subprocess import PIPE

import psutil
import pytest

from flowseal import Client, SessionRevoked
from support.rig import Rig, eventually
from support.stage import header
from support.terminals import Terminal
from support.unprivileged import IDENTITIES

# It waits for each signal, since a handler misses one that comes just before a blocking read.
INTERACTIVE = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH, signal.SIGINT])
os.openpty()
open(os.ttyname(0), "w")
print("device", os.fstat(0).st_rdev, *os.get_terminal_size(), file=open("/dev/stderr", "w"))
signal.sigwait([signal.SIGWINCH])
print("now", *os.get_terminal_size())
print("got", open("/dev/tty").readline())
signal.sigwait([signal.SIGINT])
raise SystemExit(7)
"""

# For what does not depend on who starts the sandbox.
one_identity = pytest.mark.parametrize("stage", IDENTITIES[:1], indirect=True)


def start(stage, script):
    argv = stage.argv("run", "--", "sh", "-c", script)
    return subprocess.Popen(argv, env=stage.env, cwd=stage.folder, stdin=PIPE, stdout=PIPE)


def test_streams_and_the_exit_status_pass_through(stage):
    text = "line\n" * 400_000
    ran = stage.cli("run", "--", "sh", "-c", "cat; echo oops >&2; exit 42", stdin=text)
    assert (ran.returncode, ran.stdout == text, ran.stderr) == (42, True, "oops\n")


@one_identity
def test_a_signal_reaches_the_agent(stage):
    with start(stage, "trap 'echo caught' USR1; echo ready; while :; do sleep 0.1; done") as run:
        assert run.stdout.readline() == b"ready\n"
        run.send_signal(signal.SIGUSR1)
        assert run.stdout.readline() == b"caught\n"
        run.terminate()
        assert run.wait(60) == 128 + signal.SIGTERM


@one_identity
def test_a_reader_that_leaves_ends_the_agent(stage):
    with start(stage, "exec yes") as run:
        run.stdout.readline()
        run.stdout.close()
        assert run.wait(60) == 128 + signal.SIGPIPE


def test_the_agent_and_its_token_die_with_a_killed_run(stage):
    with start(stage, "setsid sleep 100 & echo $(cat /dev/flowseal-token); wait") as run:
        token = os.fsdecode(run.stdout.readline())
        with Client(state=stage.state, token=token) as client:
            assert client.list_tools()
        family = psutil.Process(run.pid).children(recursive=True)
        agents = [one for one in family if one.name() in ("sh", "sleep", "setsid")]
        assert len(agents) == 2
        run.kill()
    eventually(lambda: not any(one.is_running() for one in agents))
    with pytest.raises(SessionRevoked), Client(state=stage.state, token=token) as client:
        client.list_tools()


def test_an_interactive_agent_gets_a_terminal_of_its_own(stage):
    argv = stage.argv("run", "--", sys.executable, "-c", INTERACTIVE)
    with Terminal(argv, env=stage.env, cwd=stage.folder) as terminal:
        terminal.expect(" 100 30\r\n")
        assert f"device {os.fstat(terminal.slave).st_rdev} " not in terminal.screen
        termios.tcsetwinsize(terminal.master, (40, 120))
        terminal.expect("now 120 40")
        terminal.type("hellx\x7fo\r")
        terminal.expect("got hello\r\n\r\n")
        terminal.type("\x03")
        assert terminal.process.wait(60) == 7
        assert termios.tcgetattr(terminal.slave) == terminal.modes


@one_identity
def test_a_script_named_from_the_current_folder_runs_and_a_missing_flag_is_named(stage):
    (stage.project / "agent.py").write_text("import sys; print('ran'); open(sys.argv[1])")
    (stage.project / "task").touch()
    ran = stage.cli("run", "--", sys.executable, "project/agent.py", "project/task")
    assert ran.stdout == "ran\n"
    assert "add --read project/task" in ran.stderr


def test_a_broker_is_started_and_started_again(tmp_path):
    with Rig(tmp_path) as rig:
        rig.write_policy(header("none"))
        with start(rig, "echo ready; read go; flowseal call list_records") as run:
            assert run.stdout.readline() == b"ready\n"
            assert rig.cli("stop").returncode == 0
            assert run.communicate(b"\n", 120)[0] == b'{"records":[]}\n'
