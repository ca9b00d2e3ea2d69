"""The broker's connection to a fork server."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from flowseal.messages.errors import SandboxError
from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import command_for
from flowseal.sandbox.forkserver.cgroups import Cgroup
from flowseal.sandbox.forkserver.channel import PACKET_BYTES
from flowseal.sandbox.forkserver.ebpf import Programs
from flowseal.sandbox.forkserver.plan import Plan
from flowseal.sandbox.running import NeverCloned
from flowseal.sandbox.scope import scope_command

_EXIT_SECONDS = 10
_SCOPE_SECONDS = 10


class ForkServer:
    """The connection to one fork server process."""

    spare_id: int | None = None
    landlock_abi = 0
    cgroup: Cgroup | None = None

    def __init__(self, programs: Programs | None, wrapper: Sequence[str]) -> None:
        self._parents: list[Cgroup] = []
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        arguments = json.dumps([theirs.fileno(), os.getpid(), programs])
        with theirs:
            self._process = subprocess.Popen(
                [*wrapper, *command_for("server"), arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *(programs.descriptors if programs else ())],
                # Some interpreters cannot load without it.
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                cwd="/",
                start_new_session=True,
            )

    @classmethod
    async def start(cls, programs: Programs | None) -> "ForkServer":
        """One that has a cgroup for limits, if the broker's own or systemd can give it one."""
        server = await cls._greeted(programs, ())
        if server.cgroup or not (wrapper := scope_command(os.geteuid())):
            return server
        try:
            scoped = await asyncio.wait_for(cls._greeted(programs, wrapper), _SCOPE_SECONDS)
        except (SandboxError, OSError):
            return server
        except BaseException:
            await server.close()
            raise
        await server.close()
        return scoped

    @classmethod
    async def _greeted(cls, programs: Programs | None, wrapper: Sequence[str]) -> "ForkServer":
        server = cls(programs, wrapper)
        try:
            await server._greet()
        except BaseException:
            await server.close()
            raise
        return server

    async def _greet(self) -> None:
        packet = await asyncio.get_running_loop().sock_recv(self._control, PACKET_BYTES)
        kind, detail = json.loads(packet or b'["failed", "it exited at once"]')
        if kind == "failed":
            raise SandboxError(f"the fork server did not start: {detail}")
        self.spare_id, self.landlock_abi, cgroup, parents = detail
        self._parents = [Cgroup(*parent) for parent in parents]
        self.cgroup = Cgroup(*cgroup) if cgroup else None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def request(self, plan: Plan, streams: Sequence[int]) -> tuple[socket.socket, list[int]]:
        """Asks for a sandbox. Returns our ends of its channel and of its three pipes."""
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
            await self._send([*sent[:2], *streams] if streams else sent)
            ours.pop_all()
        return channel, stdio

    async def _send(self, fds: list[int]) -> None:
        while True:
            try:
                socket.send_fds(self._control, [b"!"], fds)
                return
            except BlockingIOError:
                await asyncio.sleep(0.005)
            except ConnectionError as error:
                raise NeverCloned from error

    def sweep(self) -> None:
        # A dying process closes its sockets a moment before it counts as dead.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)
        for parent in self._parents:
            parent.sweep()

    async def close(self) -> None:
        self._control.close()
        await asyncio.to_thread(self._reap)

    def _reap(self) -> None:
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self.sweep()
