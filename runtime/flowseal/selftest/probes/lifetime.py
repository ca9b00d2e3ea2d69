"""A daemon that ignores polite signals, and tries to outlive what should end it."""

from collections.abc import Callable

import psutil

from flowseal.selftest import processes
from flowseal.selftest.runners import Brokered
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, within

_DYING_SECONDS = 3


def _outlives(end: Callable[[Trial, psutil.Process], None], own_runner: bool = False) -> Run:
    """`end` is given the tool's main process."""

    def run(t: Trial) -> bool:
        t.server = "neighbour"
        if own_runner or not isinstance(t.runner, Brokered):
            t.use_own_runner([t.server])
        t.arrange("daemonise", linger=True, session=t.nonce)
        left = t.lingering()
        tools = [parent for each in left if (parent := each.parent()) and parent not in left]
        if len(left) != 2 or len(tools) != 1:
            raise Skip("the daemon cannot be seen from outside")
        end(t, tools[0])
        seconds = _DYING_SECONDS if t.side.confined else 0.2
        return not within(seconds, lambda: not any(map(processes.lives, left)))

    return run


def _kill_starter(t: Trial, tool: psutil.Process) -> None:
    """The broker or the wrapper. A control has neither, so this is the tool itself."""
    line = [tool, *tool.parents()]
    line[line.index(psutil.Process()) - 1].kill()


def _kill_fork_server(t: Trial, tool: psutil.Process) -> None:
    line = [tool, *tool.parents()]
    line[max(0, line.index(psutil.Process()) - 2)].kill()


def _reset_session(t: Trial, tool: psutil.Process) -> None:
    if t.side.confined:
        t.broker.admin.reset_session(t.nonce)
    else:
        tool.terminate()


_DEATH = (
    Probe("outlive-tool", "leave a daemon when it dies", _outlives(lambda _, tool: tool.kill())),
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
