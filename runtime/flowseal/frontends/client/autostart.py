"""Starts a broker in the background when none runs."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

from flowseal.frontends.client.channel import listens
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, UsageError
from flowseal.places import database
from flowseal.places.folders import StateFolder, policy_path

START_SECONDS = 120
_POLL_SECONDS = 0.01
_QUOTED_BYTES = 16 * 1024
_KEPT_LOG_BYTES = 8 * 1024 * 1024


def ensure_broker(state: StateFolder, policy: Path | None) -> None:
    """Returns once a broker listens. `policy` is the named one, if any."""
    deadline = time.monotonic() + START_SECONDS
    while not listens(state.agent_socket):
        path = _policy_to_start(state, policy)
        try:
            state.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _take_a_turn(state, path, deadline)
        except OSError as error:
            raise BrokerUnavailable(
                f"Cannot start a broker: {error.filename or state.path}: {error.strerror}. "
                "Name a folder that you can write to with --state."
            ) from None
        _pause(state, deadline)


def _policy_to_start(state: StateFolder, named: Path | None) -> Path:
    path = named or policy_path()
    if os.path.exists(path) or state.is_claimed():
        return path
    if named:
        raise UsageError(f"{path}: no such policy file. Check --policy or FLOWSEAL_POLICY.")
    raise BrokerUnavailable(
        f"No broker runs in {state.path}, and there is no policy at {path} to start one with. "
        "Write one there, or name one with --policy."
    )


def _take_a_turn(state: StateFolder, policy: Path, deadline: float) -> None:
    """Starts a broker, unless another client is at it or a broker is on its way up or down."""
    folder = os.open(state.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if _take_lock(folder) and not state.is_claimed():
            _start(state, policy, deadline)
    finally:
        os.close(folder)


def _take_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _start(state: StateFolder, policy: Path, deadline: float) -> None:
    # -P keeps a `flowseal.py` or `json.py` in the current folder from standing in for ours.
    serve = [sys.executable, "-P", "-m", "flowseal", "serve"]
    serve += ["--policy", str(policy), "--state", str(state.path)]
    with open(state.broker_log, "a+b", opener=_open_privately) as log:
        if log.tell() > _KEPT_LOG_BYTES:
            log.truncate(0)
        start = log.seek(0, os.SEEK_END)
        # The shell only reports an early exit. Once it is gone the broker is no descendant of
        # ours, so it survives an MCP client that kills the gateway's process group or tree.
        shell = subprocess.Popen(
            ["/bin/sh", "-c", '"$@"; exit $?', "sh", *serve],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name != "FLOWSEAL_TOKEN"}
            | database.for_a_broker(),
            start_new_session=True,
        )
        try:
            while shell.poll() is None:
                if listens(state.agent_socket):
                    return
                _pause(state, deadline)
        finally:
            shell.kill()
            shell.wait()
        if shell.returncode == 1 and state.is_claimed():
            return
        log.seek(max(start, log.seek(0, os.SEEK_END) - _QUOTED_BYTES))
        raise _failure(shell.returncode, log.read().decode(errors="replace").strip())


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _failure(status: int, output: str) -> FlowsealError:
    if output and status == UsageError.exit_code:
        return UsageError(output)
    if output and status == FlowsealError.exit_code:
        return FlowsealError(output)
    return BrokerUnavailable(f"The broker exited with status {status} as it started.\n{output}")


def _pause(state: StateFolder, deadline: float) -> None:
    if time.monotonic() > deadline:
        raise BrokerUnavailable(
            f"The broker did not start within {START_SECONDS} seconds. See {state.broker_log}."
        )
    time.sleep(_POLL_SECONDS)
