"""Runs one confined agent, from its token to its exit status."""

import asyncio
import os
import re
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.confined import confined_token
from flowseal.frontends.client.link import Link
from flowseal.frontends.client.sign_in import SignIn
from flowseal.frontends.run import hosts, variables, view
from flowseal.frontends.run.door import AgentNetwork
from flowseal.frontends.run.request import Outfit, Request
from flowseal.frontends.run.streams import Streams
from flowseal.messages.errors import BrokerUnavailable, UsageError
from flowseal.places.folders import StateFolder, named_policy
from flowseal.policy.limits import Layers
from flowseal.policy.load import load_policy
from flowseal.policy.model import Policy
from flowseal.policy.routes import Denial, Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.spec import Exit, Refused, Spec

MAX_NOTICES = 20

# A terminal sends the first three to a whole job; anyone else sends a signal to one process.
_TO_GROUP = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
_TO_PROCESS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_ORDINARY_ENDING = re.compile(r"exited with status \d+|was ended by signal .*\)")


def run_confined(request: Request, session: str, named: Path | None, state: Path | None) -> int:
    """The agent's exit status as a shell would give it."""
    if confined_token():
        raise UsageError("This is already inside `flowseal run`. Run the command by itself.")
    _fill_closed_streams()
    hosts.routes_for(request, None)  # A mistyped host should start no broker.
    _exit_on_endings()
    access = Access(session, named, state, speaks=request.speaks)
    link = Link(access)
    try:
        link.connect()
        folder = StateFolder.find(state)
        policy = _brokers_policy(request, folder, named_policy(named))
        routes = hosts.routes_for(request, policy)
        env = variables.passed(request, routes, policy, os.environ)
        spec = view.spec_for(request, env, policy, folder)
        if request.outfit.history and policy:
            home = SignIn(folder, None).home(access.reach()[1])
            spec = view.with_history(spec, request.outfit.history, home)
        streams = Streams(request.takes_input)
        for warning in view.warnings(spec, policy):
            streams.say(warning)
        for name in sorted(variables.tool_secrets(policy).intersection(request.env)):
            streams.say(f"{name} is a secret of the policy's, and the agent now has it too.")
        try:
            ending = asyncio.run(
                _supervise(spec, request.outfit, routes, policy, access, link, streams)
            )
        finally:
            _exit_on_endings()
            streams.close()
    finally:
        link.close()
    _explain(ending, spec, streams)
    return ending.code if ending.code >= 0 else 128 - ending.code


def _fill_closed_streams() -> None:
    """Or the next descriptor that we open would be relayed to the agent as one of them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)


def _exit_on_endings() -> None:
    """Until the agent runs, and after it, these must still revoke the token."""
    for ending in _ENDINGS:
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))


def _brokers_policy(request: Request, state: StateFolder, named: Path | None) -> Policy | None:
    """None for the holder of a token who cannot ask the broker, and needs nothing hidden."""
    try:
        path = SignIn(state, named).policy_path()
    except BrokerUnavailable:
        if request.read or request.write or request.network or "FLOWSEAL_TOKEN" not in os.environ:
            raise
        return None
    return load_policy(path, state)


async def _supervise(
    spec: Spec,
    outfit: Outfit,
    routes: Routes,
    policy: Policy | None,
    access: Access,
    link: Link,
    streams: Streams,
) -> Exit:
    said: set[str] = set()

    def notice(text: str) -> None:
        if text not in said and len(said) <= MAX_NOTICES:
            said.add(text)
            streams.say(text if len(said) <= MAX_NOTICES else "Further refusals are not shown.")

    def is_quiet(target: str) -> bool:
        return any(fnmatchcase(target, pattern) for pattern in outfit.quiet)

    def denied(denial: Denial) -> None:
        if not is_quiet(denial.target):
            notice(hosts.explained(denial, policy))

    def refused(call: Refused) -> None:
        if not (call.routine or is_quiet(call.target)):
            notice(f"{call.target} was refused: {call.reason}.")

    launcher = Launcher(policy.layers if policy else Layers())
    egress = Egress(launcher, spec.hidden)
    relay = SandboxNetwork(egress, routes, denied, terms=outfit.terms)
    relay.lost.add_done_callback(lambda lost: notice(f"The agent {lost.result()}. Start it again."))
    network = AgentNetwork(relay, access, link, notice)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(launcher.close)
        stack.push_async_callback(network.close)
        await launcher.start()
        # From here a signal waits for the agent, which may be running before `launch` returns.
        signals: asyncio.Queue[int] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        for number in (*_TO_GROUP, *_TO_PROCESS):
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, signals.put_nowait, number)
        loop.add_signal_handler(signal.SIGWINCH, streams.resize)
        loop.add_signal_handler(signal.SIGCONT, streams.take_terminal)
        if outfit.expiry is not None:
            expired = (
                f"Your saved sign-in has expired, and cannot be renewed inside. {outfit.renewal}"
            )
            loop.call_later(outfit.expiry - time.time(), notice, expired)
        sandbox = await launcher.launch(spec, network, refused, streams.inside)
        for unused in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
            os.close(unused)
        streams.start()
        relay.warm()
        stack.callback(asyncio.create_task(_forward(signals, sandbox.pid)).cancel)
        ending = await sandbox.wait()
        with suppress(EgressFailed):
            await relay.settle(in_doubt=False)
        return ending


async def _forward(signals: asyncio.Queue[int], pid: int) -> None:
    while True:
        number = await signals.get()
        with suppress(ProcessLookupError):
            os.kill(-pid if number in _TO_GROUP else pid, number)


def _explain(ending: Exit, spec: Spec, streams: Streams) -> None:
    cause = re.sub(r" \(limits\.\w+\)", "", ending.cause)
    if not _ORDINARY_ENDING.fullmatch(cause):
        streams.say(f"The agent {cause}.")
    elif ending.code > 0 and (paths := view.unseen(spec)):
        streams.say(f"The agent could not see {paths[0]}. To share it, add --read {paths[0]}")
