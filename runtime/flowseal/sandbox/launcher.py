"""The broker's side of starting sandboxes."""

import asyncio
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import SYSTEM_PATH
from flowseal.policy.limits import Layers
from flowseal.sandbox import kernel
from flowseal.sandbox.connection import ForkServer
from flowseal.sandbox.diagnosis import NamespacesUnavailable
from flowseal.sandbox.ebpf.loaded import Loaded
from flowseal.sandbox.forkserver import landlock
from flowseal.sandbox.forkserver.placeholders import remove_abandoned
from flowseal.sandbox.forkserver.plan import Plan
from flowseal.sandbox.planning import draw_up
from flowseal.sandbox.protected import home_placeholders
from flowseal.sandbox.running import NeverCloned, Sandbox
from flowseal.sandbox.spec import Network, Refused, Spec

__all__ = ["Launcher", "Sandbox"]

_LAYER_NEEDS = {
    "seccomp": "a kernel with CONFIG_SECCOMP_FILTER",
    "landlock": "Linux 5.19 or later with landlock in the lsm= boot option",
    "ebpf": "root, a writable cgroup v2, and Linux 5.14 or later with CONFIG_CGROUP_BPF",
}
_NAMESPACES = ("user", "network", "mount", "PID", "IPC", "UTS")
_CAN_BE_LEFT_OUT = frozenset({"network namespace", "IPC namespace", "limits"})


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
        self._off: dict[str, str] = {}
        """The switched layers that do not apply, each with the reason."""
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
            self._off = await self._try_layers()
            self.in_force = self._describe(await self._fork_server())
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
            if not self.in_force:
                raise SandboxError("the launcher has not been started")
            plan = await asyncio.to_thread(draw_up, spec, network, self._without.union(self._off))
            on_planned()
            return await self._run(plan, network, on_refusal, streams)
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
        off = {layer: "the policy says so" for layer, mode in self._modes.items() if mode == "off"}

        def give_up(layer: str, failure: str) -> None:
            off[layer] = f"{failure}. It needs {_LAYER_NEEDS[layer]}"
            if self._modes[layer] == "required":
                raise SandboxError(
                    f"sandbox.{layer} is required, but flowseal {off[layer]}. "
                    f'To run without it, set {layer} = "auto" under [sandbox].'
                )

        if "ebpf" not in off and not self._ebpf:
            try:
                self._ebpf = Loaded()
            except kernel.StepFailed as error:
                give_up("ebpf", str(error))
        wanted = [layer for layer in self._modes if layer not in off]
        if await self._trial(*wanted):
            if failure := await self._trial():
                raise NamespacesUnavailable(failure)
            for layer in wanted:
                if failure := await self._trial(layer):
                    give_up(layer, failure)
        return off

    async def _trial(self, *layers: str) -> str | None:
        """Why a sandbox with just these of the switched layers fails, if it does."""
        search = ":".join((*SYSTEM_PATH, os.environ.get("PATH", "")))
        spec = Spec("trial", ("true",), env={"PATH": search})
        try:
            plan = draw_up(spec, None, self._without.union(self._modes).difference(layers))
            sandbox = await self._run(plan, None, lambda _: None, ())
        except (SandboxError, OSError) as error:
            return str(error)
        sandbox.close_pipes()
        self._reports_calls |= sandbox.reports_calls
        ending = await sandbox.wait()
        return f"cannot run `true`, which {ending.cause}" if ending.code else None

    def _describe(self, server: ForkServer) -> dict[str, str]:
        seccomp = f"allow-list for {kernel.MACHINE}"
        if "landlock" in self._off or server.landlock_abi < landlock.UNIX_SOCKET_ABI:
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
        off = self._off | dict.fromkeys(sorted(self._without), "left out for a test")
        return described | {layer: f"off: {reason}" for layer, reason in off.items()}

    async def _fork_server(self) -> ForkServer:
        async with self._server_lock:
            if self._closed:
                raise SandboxError("the launcher is closed")
            if self._server and not self._server.alive:
                dead, self._server = self._server, None
                await dead.close()
            if self._server is None:
                self._server = await ForkServer.start(self._ebpf.programs if self._ebpf else None)
            return self._server

    async def _run(
        self,
        plan: Plan,
        network: Network | None,
        on_refusal: Callable[[Refused], None] | None,
        streams: Sequence[int],
        may_repeat: bool = True,
    ) -> Sandbox:
        server = await self._fork_server()
        plan = plan._replace(tag=next(self._tags) if on_refusal else 0)
        try:
            sandbox = Sandbox(*await server.request(plan, streams), plan, server.sweep, on_refusal)
            await self._adopt(sandbox, plan.tag, network)
        except NeverCloned:
            if not may_repeat:
                raise
            server.sweep()
            return await self._run(plan, network, on_refusal, streams, may_repeat=False)
        return sandbox

    async def _adopt(self, sandbox: Sandbox, tag: int, network: Network | None) -> None:
        self._sandboxes.add(sandbox)
        sandbox.when_gone(self._sandboxes.discard)
        if (ebpf := self._ebpf) and tag:
            ebpf.listen(tag, sandbox.tell)
            sandbox.when_gone(lambda _: ebpf.dismiss(tag))
        try:
            await sandbox.finish_start(network)
        except BaseException:
            sandbox.close_pipes()
            await sandbox.kill()
            raise
