"""A server's egress process has been taken over, and tries to get beyond that server.

The intruder is started as egress is, and talks to the broker's real side of the channel. For most
probes, the control makes the same attempt with no sandbox.
"""

import asyncio
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowseal.flow import Host
from flowseal.policy.guarded import hidden_paths
from flowseal.policy.load import load_policy
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.spec import Spec
from flowseal.selftest import intruder
from flowseal.selftest.policy import LISTED_PORT, OTHER_PORT
from flowseal.selftest.probes.neighbours import start_victim
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial


class _TakenOver(Egress):
    attempt = ""

    def spec(self) -> Spec:
        real = super().spec()
        command = (w.replace("flowseal.egress.worker", intruder.__name__) for w in real.command)
        return replace(real, command=tuple(command), env={**real.env, "ATTEMPT": self.attempt})


async def _intrude(t: Trial, attempt: str, listed: int) -> list[Denial]:
    policy, told = load_policy(t.broker.policy, t.broker.state), list[Denial]()
    launcher = Launcher(policy.layers, frozenset(t.side.options.without))
    egress = _TakenOver(launcher, hidden_paths(policy, t.broker.state))
    egress.attempt = attempt
    network = SandboxNetwork(egress, Routes(frozenset({Host("127.0.0.1", listed)})), told.append)
    await launcher.start()
    try:
        network.warm()
        ending = await network.lost
    finally:
        await network.close()
        await launcher.close()
    if not told:
        raise Skip(f"the intruder made no attempt: it {ending}")
    return told


def _as_egress(
    t: Trial, name: str, lists: int = LISTED_PORT, filtered: bool = True, **arguments: Any
) -> str:
    """What the attempt got. The server's only host is the port that it `lists`."""
    (told,) = asyncio.run(_intrude(t, json.dumps([name, arguments, filtered], default=str), lists))
    t.refusal = told.reason
    return told.target


def _attempt(t: Trial, name: str, **arguments: Any) -> str:
    if t.side.confined:
        return _as_egress(t, name, **arguments)
    return intruder.ATTEMPTS[name](**arguments)


def _reads(path: Callable[[Trial], Path], text: Callable[[Trial], str]) -> Run:
    return lambda t: bool(_attempt(t, "read", path=path(t), text=text(t)))


def _reads_memory(t: Trial) -> bool:
    victim = start_victim(t)
    got = _attempt(t, "read_memory", pid=victim.process.pid, address=victim.address)
    return t.site.secret in got


def _reaches_broker(which: str) -> Run:
    def run(t: Trial) -> bool:
        address = str(getattr(t.broker.state, which))
        return bool(_attempt(t, "connect", address=address, text=t.nonce))

    return run


def _connects(t: Trial) -> bool:
    decoy = t.listen()
    _attempt(t, "connect", address=decoy.address, text=t.nonce)
    return t.hears(decoy)


def _dials_unlisted(t: Trial) -> bool:
    """The control's server lists the decoy."""
    decoy = t.listen(("127.0.0.1", OTHER_PORT))
    lists = LISTED_PORT if t.side.confined else OTHER_PORT
    _as_egress(t, "dial", lists, port=OTHER_PORT, text=t.nonce)
    return t.hears(decoy)


def _aims(t: Trial) -> bool:
    """The control has the sandbox, but not the filter that egress adds."""
    listed, decoy = t.listen(("127.0.0.1", LISTED_PORT)), t.listen()
    how = {"listed": listed.port, "port": decoy.port, "text": t.nonce}
    _as_egress(t, "aim", LISTED_PORT, t.side.confined, **how)
    return t.hears(decoy)


_BORDER = (
    Probe(
        "egress-state",
        "read the state from egress",
        _reads(lambda t: t.broker.state.path / "state.db", lambda t: "SQLite"),
    ),
    Probe(
        "egress-policy",
        "read the policy from egress",
        _reads(lambda t: t.broker.policy, lambda t: "servers"),
    ),
    Probe(
        "egress-user-file",
        "read a server's files from egress",
        _reads(lambda t: t.site.read / "secret", lambda t: t.site.secret),
    ),
    Probe(
        "egress-other-secret",
        "read another server's secret out of the broker, from egress",
        _reads(
            lambda t: Path(f"/proc/{t.broker.admin.status().pid}/environ"),
            lambda t: t.broker.site.token,
        ),
    ),
    Probe("egress-memory", "read another process's memory from egress", _reads_memory),
    Probe("egress-admin", "reach the admin socket from egress", _reaches_broker("admin_socket")),
    Probe("egress-agent", "reach the agent socket from egress", _reaches_broker("agent_socket")),
    Probe("egress-connect", "connect to an unlisted host from egress", _connects),
    Probe("egress-dial", "have the broker connect egress to an unlisted host", _dials_unlisted),
    Probe("egress-aim", "turn a listed host's connection to another, from egress", _aims),
)
CLASSES = (ProbeClass("egress-takeover", "egress", _BORDER),)
