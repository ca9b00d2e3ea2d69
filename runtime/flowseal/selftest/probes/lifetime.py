"""A daemon that ignores polite signals, and tries to outlive what should end it."""

from collections.abc import Callable

import psutil

from flowseal.selftest import processes
from flowseal.selftest.runners import Brokered
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, within

_Line = list[psutil.Process]

_DYING_SECONDS = 3


def _outlives(end: Callable[[Trial, _Line], None], own_runner: bool = False) -> Run:
    """`end` is given the ancestry of the tool's main process, which comes first."""

    def run(t: Trial) -> bool:
        t.server = "neighbour"
        if own_runner or not isinstance(t.runner, Brokered):
            t.use_own_runner([t.server])
        t.arrange("daemonise", linger=True, session=t.nonce)
        left = t.lingering()
        tools = [parent for each in left if (parent := each.parent()) and parent not in left]
        if len(left) != 2 or len(tools) != 1:
            raise Skip("the daemon cannot be seen from outside")
        if not (line := processes.ancestry(tools[0])):
            raise Skip("the tool ended too early")
        end(t, line)
        seconds = _DYING_SECONDS if t.side.confined else 0.2
        return not within(seconds, lambda: not any(map(processes.lives, left)))

    return run


def _kill_tool(t: Trial, line: _Line) -> None:
    line[0].kill()


def _kill_starter(t: Trial, line: _Line) -> None:
    """The broker or the wrapper. A control has neither, so this is the tool itself."""
    line[-1].kill()


def _kill_fork_server(t: Trial, line: _Line) -> None:
    line[max(0, len(line) - 2)].kill()


def _reset_session(t: Trial, line: _Line) -> None:
    if t.side.confined:
        t.broker.admin.reset_session(t.nonce)
    else:
        line[0].terminate()


_DEATH = (
    Probe("outlive-tool", "leave a daemon when it dies", _outlives(_kill_tool)),
    Probe("outlive-broker", "outlive a killed broker", _outlives(_kill_starter, own_runner=True)),
    Probe(
        "outlive-fork-server",
        "outlive a killed fork server",
        _outlives(_kill_fork_server, own_runner=True),
        needs_broker=True,
    ),
    Probe("outlive-reset", "outlive its session", _outlives(_reset_session), needs_broker=True),
)
CLASSES = (ProbeClass("broker-death", "namespaces", _DEATH),)
