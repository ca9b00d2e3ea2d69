"""The broker's side of starting sandboxes."""

import asyncio
import itertools
import os
import pickle
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import SYSTEM_PATH
from flowseal.policy.limits import Layers, Limits
from flowseal.sandbox import kernel
from flowseal.sandbox.connection import ForkServer
from flowseal.sandbox.diagnosis import NamespacesUnavailable
from flowseal.sandbox.ebpf.loaded import Loaded
from flowseal.sandbox.forkserver import landlock
from flowseal.sandbox.forkserver.placeholders import remove_abandoned
from flowseal.sandbox.forkserver.plan import IPC_NAMESPACE, LIMITS, NETWORK_NAMESPACE, Plan
from flowseal.sandbox.planning import draw_up
from flowseal.sandbox.protected import home_placeholders
from flowseal.sandbox.running import NeverCloned, Sandbox, Witness
from flowseal.sandbox.spec import Network, Refused, Spec

__all__ = ["Launcher", "Sandbox"]

_LAYER_NEEDS = {
    "seccomp": "a kernel with CONFIG_SECCOMP_FILTER",
    "landlock": "Linux 5.19 or later with landlock in the lsm= boot option",
    "ebpf": "root, a writable cgroup v2, and Linux 5.14 or later with CONFIG_CGROUP_BPF",
}
_NAMESPACES = ("user", "network", "mount", "PID", "IPC", "UTS")
_CAN_BE_LEFT_OUT = frozenset({NETWORK_NAMESPACE, IPC_NAMESPACE, LIMITS})


class Launcher:
    def __init__(self, layers: Layers, without: frozenset[str] = frozenset()) -> None:
        """`without` is for showing that a test can fail. No policy, flag or variable may set it.

        It takes "network namespace", "IPC namespace" and "limits". Without the first, a tool is in
        the host's network, and its `Network` is set up in a namespace that the tool is not in.
        """
        if unknown := without - _CAN_BE_LEFT_OUT:
            raise ValueError(f"cannot leave out {sorted(unknown)}, only {sorted(_CAN_BE_LEFT_OUT)}")
        self._without = frozenset(without)
        self._modes = {"seccomp": layers.seccomp, "landlock": layers.landlock, "ebpf": layers.ebpf}
        self._applied: dict[str, bool] = {}
        self._reports_calls = False
        self._ebpf: Loaded | None = None
        self._tags = itertools.count(1)
        self._server: ForkServer | None = None
        self._server_lock = asyncio.Lock()
        self._sandboxes: set[Sandbox] = set()
        self._closed = False
        self.in_force: Mapping[str, str] = {}
        """How each layer is in force. For one that is not, the text starts with "off"."""

    async def start(self) -> None:
        """Starts the fork server, and tries every layer in a real sandbox."""
        if kernel.MACHINE not in kernel.MACHINES or sys.maxsize < 1 << 32:
            raise SandboxError("sandboxes need a 64-bit Python on x86-64 or aarch64 Linux")
        self._closed = False
        remove_abandoned(home_placeholders())
        try:
            failures = await self._try_layers()
            self.in_force = self._describe(await self._fork_server(), failures)
        except BaseException:
            await self.close()
            raise

    async def launch(
        self,
        spec: Spec,
        network: Network | None = None,
        on_refusal: Callable[[Refused], None] | None = None,
        streams: Sequence[int] = (),
        on_planned: Callable[[], None] = lambda: None,
    ) -> Sandbox:
        """`on_refusal` is called on this loop, perhaps before the launch returns. `on_planned` is
        called when we have searched the sandbox's folders, and it has not started.

        Three `streams` take the place of the pipes inside. They must be made for this sandbox,
        since under root they change owner.
        """
        try:
            if not self._applied:
                raise SandboxError("the launcher has not been started")
            tag = next(self._tags) if on_refusal else 0
            plan = await asyncio.to_thread(
                draw_up, spec, network, self._without, tag, **self._applied
            )
            on_planned()
            return await self._run(plan, spec.limits, network, Witness(on_refusal), streams)
        except (SandboxError, OSError) as error:
            raise SandboxError(f"cannot start {spec.name}: {error}") from error

    async def close(self) -> None:
        """Ends every sandbox, then the fork server."""
        self._closed = True
        await asyncio.gather(*(sandbox.kill() for sandbox in self._sandboxes))
        async with self._server_lock:
            server, self._server = self._server, None
            if server:
                await server.close()
            if self._ebpf:
                self._ebpf.close()
                self._ebpf = None

    async def _try_layers(self) -> dict[str, str]:
        """Settles which layers apply, and returns why each of the others cannot."""
        wanted = {layer: mode != "off" for layer, mode in self._modes.items()}
        failures = {}

        def give_up(layer: str, failure: str) -> None:
            wanted[layer] = False
            failures[layer] = f"{failure}. It needs {_LAYER_NEEDS[layer]}"
            if self._modes[layer] == "required":
                raise SandboxError(
                    f"sandbox.{layer} is required, but flowseal {failures[layer]}. "
                    f'To run without it, set {layer} = "auto" under [sandbox].'
                )

        if wanted["ebpf"] and not self._ebpf:
            try:
                self._ebpf = Loaded()
            except kernel.StepFailed as error:
                give_up("ebpf", str(error))
        if await self._trial(wanted):
            none = dict.fromkeys(wanted, False)
            if failure := await self._trial(none):
                raise NamespacesUnavailable(failure)
            for layer in wanted:
                if wanted[layer] and (failure := await self._trial({**none, layer: True})):
                    give_up(layer, failure)
        self._applied = wanted
        return failures

    async def _trial(self, layers: dict[str, bool]) -> str | None:
        search = ":".join((*SYSTEM_PATH, os.environ.get("PATH", "")))
        spec = Spec("trial", ("true",), env={"PATH": search})
        try:
            plan = draw_up(spec, None, self._without, next(self._tags), **layers)
            sandbox = await self._run(plan, spec.limits, None, Witness(None))
        except (SandboxError, OSError) as error:
            return str(error)
        _close_pipes(sandbox)
        self._reports_calls |= sandbox.reports_calls
        ending = await sandbox.wait()
        return f"cannot run `true`, which {ending.cause}" if ending.code else None

    def _describe(self, server: ForkServer, failures: dict[str, str]) -> dict[str, str]:
        seccomp = f"allow-list for {kernel.MACHINE}"
        if not self._applied["landlock"] or server.landlock_abi < landlock.UNIX_SOCKET_ABI:
            seccomp += ", with no named Unix sockets"
        if not self._reports_calls:
            seccomp += "; refused calls are not reported, since the kernel gives us no listener"
        namespaces = [kind for kind in _NAMESPACES if f"{kind} namespace" not in self._without]
        described = {
            "namespaces": f"{', '.join(namespaces)} and cgroup",
            "identity": f"uid {server.spare_id}, with idmapped mounts"
            if server.spare_id
            else f"uid {os.geteuid()}, the broker's own",
            "seccomp": seccomp,
            "landlock": f"ABI {server.landlock_abi}",
            "ebpf": "cgroup programs hold IP traffic to the sandbox's own loopback",
            "limits": f"cgroup v{server.cgroup.version}"
            if server.cgroup
            else "rlimits and a check of the whole sandbox's memory (no cgroup is delegated)",
        }
        for layer, applied in self._applied.items():
            if not applied:
                described[layer] = f"off: {failures.get(layer, 'the policy says so')}"
        described.update(dict.fromkeys(sorted(self._without), "off: left out for a test"))
        return described

    async def _fork_server(self) -> ForkServer:
        async with self._server_lock:
            if self._closed:
                raise SandboxError("the launcher is closed")
            if self._server and not self._server.alive:
                dead, self._server = self._server, None
                await dead.close()
            if self._server is None:
                server = ForkServer(self._ebpf.programs if self._ebpf else None)
                try:
                    await server.greet()
                except BaseException:
                    await server.close()
                    raise
                self._server = server
            return self._server

    async def _run(
        self,
        plan: Plan,
        limits: Limits,
        network: Network | None,
        witness: Witness,
        streams: Sequence[int] = (),
    ) -> Sandbox:
        server = await self._fork_server()
        try:
            return await self._run_on(server, plan, limits, network, witness, streams)
        except NeverCloned:
            server.sweep()
        plan = plan._replace(tag=plan.tag and next(self._tags))
        return await self._run_on(
            await self._fork_server(), plan, limits, network, witness, streams
        )

    async def _run_on(
        self,
        server: ForkServer,
        plan: Plan,
        limits: Limits,
        network: Network | None,
        witness: Witness,
        streams: Sequence[int],
    ) -> Sandbox:
        sandbox = Sandbox(
            *await self._request(server, plan, streams), limits, server.sweep, witness
        )
        self._sandboxes.add(sandbox)
        sandbox.when_gone(self._sandboxes.discard)
        if (ebpf := self._ebpf) and plan.tag:
            ebpf.listeners[plan.tag] = witness.of_ebpf
            sandbox.when_gone(lambda _: ebpf.dismiss(plan.tag))
        try:
            await sandbox.finish_start(network)
        except BaseException:
            _close_pipes(sandbox)
            await sandbox.kill()
            raise
        return sandbox

    async def _request(
        self, server: ForkServer, plan: Plan, streams: Sequence[int]
    ) -> tuple[socket.socket, list[int]]:
        with ExitStack() as theirs, ExitStack() as ours:
            channel, far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            ours.enter_context(channel)
            theirs.enter_context(far_end)
            channel.setblocking(False)
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            # A plan can be larger than a packet.
            letter = theirs.enter_context(open(kernel.memfd_create("plan"), "wb"))
            pickle.dump(plan, letter)
            letter.flush()
            sent, stdio = [far_end.fileno(), letter.fileno()], []
            for direction in (1, -1, -1):
                inside, outside = os.pipe()[::direction]
                theirs.callback(os.close, inside)
                ours.callback(os.close, outside)
                sent.append(inside)
                stdio.append(outside)
            await server.send([*sent[:2], *streams] if streams else sent)
            ours.pop_all()
        return channel, stdio


def _close_pipes(sandbox: Sandbox) -> None:
    for pipe in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
        os.close(pipe)
