"""Starts servers with no broker, and asks each only for its tools.

Nobody follows records meanwhile, so a server can change no file of the user's. A local one gets its
hosts only if it will not start without them.
"""

import asyncio
import os
import shlex
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowseal.broker.servers.secrets import MissingSecret, Secrets
from flowseal.broker.servers.specs import specs_for
from flowseal.flow import Host
from flowseal.messages.errors import FlowsealError, SandboxError
from flowseal.places.folders import StateFolder
from flowseal.policy.model import Policy, Server
from flowseal.policy.routes import LOOPBACK_NAMES, Denial, Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.network.terms import Terms
from flowseal.sandbox.spec import Furniture, Spec
from flowseal.setup.install.lacks import (
    Lack,
    Trial,
    host_lack,
    lacks_in,
    last_words,
    tried_to_write,
)
from flowseal.setup.install.workshop import drain
from flowseal.wire.upstream import RemoteError, Upstream, UpstreamClosed

TRIAL_SECONDS = 30
_AT_ONCE = 4
_MAX_PAGES = 50
_MOST_HOSTS = 10
_EXIT_SECONDS = 1


@dataclass
class _Start:
    tools: frozenset[str] | None = None
    output: str = ""
    ending: str = ""
    is_slow: bool = False
    denials: list[Denial] = field(default_factory=list)


def try_servers(
    policy: Policy,
    names: Collection[str],
    state: StateFolder,
    *,
    hidden: Sequence[Path] = (),
    is_local: bool = False,
) -> dict[str, Trial]:
    """With `is_local`, no host but this machine is contacted."""

    async def try_all() -> dict[str, Trial]:
        launcher, turns = Launcher(policy.layers), asyncio.Semaphore(_AT_ONCE)
        await launcher.start()
        secrets, specs = Secrets(), specs_for(policy, state)
        secrets.learn(policy)

        async def in_turn(name: str) -> Trial:
            spec = replace(specs[name], hidden=(*specs[name].hidden, *map(str, hidden)))
            async with turns:
                return await _Attempt(launcher, secrets, policy.servers[name], spec).run(is_local)

        try:
            return dict(zip(names, await asyncio.gather(*map(in_turn, names)), strict=True))
        finally:
            await launcher.close()

    try:
        return asyncio.run(try_all()) if names else {}
    except SandboxError:
        lack = Lack("other", "a sandbox, which cannot start here", "Run `flowseal doctor`.")
        return dict.fromkeys(names, Trial("failed", lacks=(lack,)))


class _Attempt:
    def __init__(self, launcher: Launcher, secrets: Secrets, server: Server, spec: Spec) -> None:
        self._launcher, self._secrets, self._server, self._spec = launcher, secrets, server, spec

    async def run(self, is_local: bool) -> Trial:
        server = self._server
        if server.package and not server.package.folder.exists():
            step = f"Run `flowseal install {shlex.quote(server.name)}`."
            return Trial("failed", lacks=(Lack("install", str(server.package), step),))
        if server.oauth and server.oauth.login:
            return Trial("unknown", said="Only the broker uses its login.")
        unset, routes = self._unset_secrets(), server.routes
        if is_local:
            near = (h for h in routes.allowed if isinstance(h, Host) and h.name in LOOPBACK_NAMES)
            routes = replace(routes, allowed=frozenset(near))
        # A sign-in that it renewed, and could not save, would be lost.
        has_saved = not all(map(_is_empty, (*server.write, *filter(None, [server.reach.home]))))
        start = await self._start(routes if server.url and not unset else Routes())
        may_connect = not (server.url or unset or has_saved) and routes.allowed
        if start.tools is None and may_connect and any(map(self._is_listed, start.denials)):
            start = await self._start(routes)
        return self._judge(start, unset, has_saved)

    def _unset_secrets(self) -> list[Lack]:
        lacks = []
        for source in self._server.secrets:
            try:
                self._secrets.read(source)
            except MissingSecret:
                if source.env:
                    lacks.append(Lack("variable", source.env, "Set it where the broker starts."))
                elif source.file:
                    lacks.append(Lack("path", str(source.file), f"Put {source.name} in that file."))
                else:
                    lacks.append(Lack("other", source.origin, "Start the broker as a service."))
        return lacks

    def _is_listed(self, denial: Denial) -> bool:
        routes = self._server.routes
        name, _, port = denial.target.rpartition(":")
        if port.isdecimal():
            return not routes.check_host(routes.loopback_host(Host(name.strip("[]"), int(port))))
        return not routes.check_name(denial.target)

    def _judge(self, start: _Start, lacks: list[Lack], has_saved: bool) -> Trial:
        server, mask = self._server, self._secrets.masked
        output = str(mask(start.output))
        absent = (
            p for p in (*server.program, *server.read, *server.write) if not os.path.exists(p)
        )
        lacks += (Lack("path", path, "Create it, or remove it from the policy.") for path in absent)
        stopped = [one for one in start.denials if "the server's `network`" in one.fix]
        hosts = dict.fromkeys(one.target for one in stopped if not self._is_listed(one))
        lacks += (host_lack(server, str(mask(host))) for host in list(hosts)[:_MOST_HOSTS])
        named = {lack.what for lack in lacks}
        told = [lack for lack in lacks_in(output, server) if lack.what not in named]
        if start.tools is not None:
            warned = (lack for lack in told if lack.kind == "variable")
            return Trial("started", frozenset(server.adapted) or start.tools, (*lacks, *warned))
        tools, said = frozenset(server.adapted) or None, last_words(output) or start.ending
        if server.write and tried_to_write(output):
            return Trial("unknown", tools, tuple(lacks), "It writes as it starts.")
        if any(map(self._is_listed, stopped)) and not (lacks or told):
            return Trial("unknown", tools, (), "It calls its hosts as it starts.")
        is_unsure = start.is_slow or (has_saved and server.reach.home)
        if not (lacks or told) and is_unsure:
            return Trial("unknown", tools, (), said)
        for denial in () if lacks or told else start.denials[:1]:
            what = str(mask(f"a connection to {denial.target} ({denial.reason})"))
            lacks.append(Lack("other", what, f"To reach it, {mask(denial.fix)}."))
        return Trial("failed", tools, (*lacks, *told), said)

    async def _start(self, routes: Routes) -> _Start:
        server, start = self._server, _Start()
        try:
            env, terms = self._secrets.for_sandbox(server)
        except MissingSecret:
            env, terms = {secret.name: "flowseal-trial" for secret in server.secrets}, Terms()
        egress = Egress(self._launcher, self._spec.hidden)
        network = SandboxNetwork(egress, routes, start.denials.append, terms=terms)
        with tempfile.TemporaryDirectory(prefix="flowseal-trial-") as aside:
            spec = replace(
                self._spec,
                env={**server.env, **env},
                read=(*server.read, *server.write),
                write=(),
                furniture=Furniture(kept=_stand_ins(server, os.path.realpath(aside))),
            )
            try:
                await self._converse(spec, network, start)
            except FlowsealError as error:
                start.output = str(error)
            finally:
                await network.close()
        return start

    async def _converse(self, spec: Spec, network: SandboxNetwork, start: _Start) -> None:
        seconds, notes = min(self._server.start_seconds, TRIAL_SECONDS), [""]
        sandbox = await self._launcher.launch(spec, network)
        errors = asyncio.create_task(drain(sandbox.stderr))

        def note(text: str) -> None:
            notes[:] = [*notes[-20:], text]

        upstream = Upstream(sandbox.stdin, sandbox.stdout, note, lambda: None)
        try:
            async with asyncio.timeout(seconds):
                start.tools = await _list(upstream)
        except TimeoutError:
            start.is_slow, start.ending = True, f"It did not answer within {seconds:g} s."
        except RemoteError as error:
            note(f"Error: {error.message}")
        except UpstreamClosed as closed:
            start.ending = f"It {closed.cause}."
            with suppress(TimeoutError):
                ending = await asyncio.wait_for(sandbox.wait(), _EXIT_SECONDS)
                start.ending = f"It {ending.cause}."
        except (KeyError, TypeError):
            start.ending = "Its list of tools is malformed."
        finally:
            with suppress(EgressFailed):
                await network.settle(in_doubt=True)
            await sandbox.kill()
            upstream.close()
            start.output = "\n".join([await errors, *notes])


def _is_empty(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return next(entries, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _stand_ins(server: Server, aside: str) -> dict[str, str]:
    """In the place of each writable folder that is empty, another that is thrown away."""
    empty = {server.resolved[p] for p in server.write if os.path.isdir(p) and _is_empty(p)}
    places = {real: real for real in empty} if server.mounts is None else server.mounts
    return {place: tempfile.mkdtemp(dir=aside) for place, real in places.items() if real in empty}


async def _list(upstream: Upstream) -> frozenset[str]:
    await upstream.handshake()
    names: set[str] = set()
    cursor = None
    for _ in range(_MAX_PAGES if "tools" in upstream.capabilities else 0):
        page = await upstream.request("tools/list", {"cursor": cursor} if cursor else {})
        names.update(str(tool["name"]) for tool in page["tools"])
        if not (cursor := page.get("nextCursor")):
            break
    return frozenset(names)
