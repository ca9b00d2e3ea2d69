"""The broker's connection to a fork server."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.sandbox.forkserver.cgroups import Cgroup
from flowseal.sandbox.forkserver.channel import PACKET_BYTES
from flowseal.sandbox.forkserver.ebpf import Programs
from flowseal.sandbox.running import NeverCloned

# The package's own __init__ is skipped, since it may import more than the standard library.
_BOOTSTRAP = """import sys
package = sys.modules["flowseal"] = type(sys)("flowseal")
package.__path__ = [sys.argv[1]]
from flowseal.sandbox.forkserver.server import main
main(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])"""
_EXIT_SECONDS = 10


class ForkServer:
    """The connection to one fork server process."""

    spare_id: int | None = None
    landlock_abi = 0
    cgroup: Cgroup | None = None

    def __init__(self, programs: Programs | None) -> None:
        self._parents: list[Cgroup] = []
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._control.setblocking(False)
        arguments = [str(Path(__file__).parents[1]), str(theirs.fileno()), str(os.getpid())]
        arguments.append(json.dumps(programs))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *(programs.descriptors if programs else ())],
                # Some interpreters cannot load without it.
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                cwd="/",
                start_new_session=True,
            )

    async def greet(self) -> None:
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

    async def send(self, fds: list[int]) -> None:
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
