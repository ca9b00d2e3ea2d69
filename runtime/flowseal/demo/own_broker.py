"""A throw-away broker, in a temporary folder, as a child that cannot outlive this process."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowseal.demo.interrupts import exit_if_interrupted
from flowseal.frontends.client.channel import listens
from flowseal.messages.errors import FlowsealError
from flowseal.places import database
from flowseal.places.folders import StateFolder
from flowseal.sandbox.kernel import PR_SET_PDEATHSIG

_SERVE = ("-m", "flowseal", "serve")
_START_SECONDS, _STOP_SECONDS = 120, 5
_NO_DESKTOP = {"DBUS_SESSION_BUS_ADDRESS": "disabled:"}


@contextmanager
def own_broker(
    policy_text: str, program: Sequence[str] = _SERVE
) -> Iterator[tuple[Path, StateFolder]]:
    """Gives its policy and state. `program`, which Python runs, is given --policy and --state."""
    # These would lead this process's clients to the user's own broker, or give ours its ports.
    for name in ("SOCKET", "TOKEN", "URL", "LISTEN", "MCP", "MONITOR", "TLS_CERT", "TLS_KEY"):
        os.environ.pop(f"FLOWSEAL_{name}", None)
    database.forget()
    with tempfile.TemporaryDirectory(prefix="flowseal-own-") as scratch:
        policy, state = Path(scratch, "policy.toml"), StateFolder.find(Path(scratch, "state"))
        policy.write_text(policy_text, encoding="utf-8")
        with _running(program, policy, state, log=Path(scratch, "broker.log")):
            yield policy, state


@contextmanager
def _running(program: Sequence[str], policy: Path, state: StateFolder, log: Path) -> Iterator[None]:
    command = [sys.executable, "-P", *program]
    prctl = ctypes.CDLL(None).prctl
    with log.open("wb") as output:
        broker = subprocess.Popen(
            [*command, "--policy", policy, "--state", state.path],
            env={"GRPC_ENABLE_FORK_SUPPORT": "0", **os.environ, **_NO_DESKTOP},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # Out of the terminal's reach, so that Ctrl-C ends things in one order only.
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)),
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not (listens(state.agent_socket) and listens(state.admin_socket)):
            exit_if_interrupted()
            if broker.poll() is not None or time.monotonic() > deadline:
                raise FlowsealError(
                    f"The broker did not start:\n{log.read_text(errors='replace').strip()}\n"
                    "`flowseal doctor` tests what this machine allows, and prints the fixes."
                )
            time.sleep(0.02)
        yield
    finally:
        broker.terminate()
        try:
            broker.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            broker.kill()
            broker.wait()
