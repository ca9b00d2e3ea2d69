"""The broker's handle on one sandbox."""

import array
import asyncio
import json
import os
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flowseal.messages.errors import SandboxError
from flowseal.policy.limits import MIB
from flowseal.sandbox import kernel
from flowseal.sandbox.activity import Activity
from flowseal.sandbox.forkserver.channel import PACKET_BYTES
from flowseal.sandbox.forkserver.plan import Plan
from flowseal.sandbox.spec import Exit, Network, Refused, Usage

_ANCILLARY_BYTES = 2048
_FATAL_CALL = Refused(
    "seccomp",
    "a fatal system call",
    "the tool was ended by SIGSYS, which the filter sends for any 32-bit call",
    "no policy key allows just this; use a 64-bit build of the tool",
)


class NeverCloned(SandboxError):
    """The request went to a fork server that was dying, so it is safe to repeat."""

    def __init__(self) -> None:
        super().__init__("the fork server died")


class Sandbox:
    """A running tool. The caller owns `stdin`, `stdout` and `stderr`, and closes them."""

    pid: int
    """The tool's first process, as the host numbers it."""

    def __init__(
        self,
        channel: socket.socket,
        stdio: list[int],
        plan: Plan,
        sweep: Callable[[], None],
        on_refusal: Callable[[Refused], None] | None,
    ) -> None:
        self.stdin, self.stdout, self.stderr = stdio
        self._channel = channel
        self._plan = plan
        self._sweep = sweep
        self._on_refusal = on_refusal
        self._reports: dict[str, Any] = {}
        self._sockets: list[socket.socket] = []
        self._init: int | None = None
        self._killed = False
        self._progress = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._exit: asyncio.Future[Exit] = self._loop.create_future()
        self._loop.add_reader(channel, self._receive)

    async def wait(self) -> Exit:
        return await asyncio.shield(self._exit)

    async def kill(self) -> None:
        """Returns when every process is gone and the cgroups are removed."""
        if not self._exit.done():
            self._killed = True
            # Hanging up reaches a sandbox that has not been cloned yet; the signal does not
            # have to wait for the fork server.
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
            self._signal_init()
        await self.wait()

    def usage(self) -> Usage:
        import psutil

        memory, seconds, count = 0, 0.0, 0
        with suppress(psutil.Error):
            if not self._exit.done():
                init = psutil.Process(self._reports["started"])
                reaped = init.cpu_times()
                seconds = reaped.children_user + reaped.children_system
                for process in init.children(recursive=True):
                    with suppress(psutil.Error), process.oneshot():
                        memory += process.memory_info().rss
                        seconds += sum(process.cpu_times()[:4])
                        count += 1
        return Usage(memory, seconds, count)

    def activity(self) -> Activity:
        return Activity(self._reports["started"])

    def close_pipes(self) -> None:
        for pipe in (self.stdin, self.stdout, self.stderr):
            os.close(pipe)

    def tell(self, refused: Refused) -> None:
        """Passes a refusal, which has been paced already, to whoever launched the sandbox."""
        try:
            if self._on_refusal:
                self._on_refusal(refused)
        except Exception as error:
            # The tool is still owed its error when the log cannot be written.
            self._loop.call_exception_handler(
                {"message": "a refusal could not be reported", "exception": error}
            )

    @property
    def reports_calls(self) -> bool:
        """For the launcher: whether the kernel gave the filter a listener."""
        return bool(self._reports.get("running"))

    def when_gone(self, callback: Callable[["Sandbox"], None]) -> None:
        self._exit.add_done_callback(lambda _: callback(self))

    async def finish_start(self, network: Network | None) -> None:
        """For the launcher: attaches the network and waits until the tool has been executed."""
        if network is not None:
            await self._until("sockets")
            made = dict(zip(self._reports["sockets"], self._sockets, strict=True))
            self._sockets = []
            await network.attach([made.get(index) for index in range(len(network.sockets))])
            with suppress(OSError):
                self._channel.send(b"!")
        await self._until("running")
        await self._until("started")

    async def _until(self, kind: str) -> None:
        while "failed" not in self._reports:
            if kind in self._reports:
                return
            if self._exit.done() and not self._reports:
                raise NeverCloned
            if self._exit.done():
                raise SandboxError(f"the sandbox {self._exit.result().cause} while starting")
            self._progress.clear()
            await self._progress.wait()
        raise SandboxError(self._reports["failed"])

    def _signal_init(self) -> None:
        if self._init is not None:
            with suppress(ProcessLookupError):
                kernel.pidfd_send_signal(self._init, signal.SIGKILL)

    def _receive(self) -> None:
        try:
            packet, extras, _, _ = self._channel.recvmsg(
                PACKET_BYTES, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
            )
        except (BlockingIOError, ConnectionResetError):
            return
        if not packet:
            self._lose()
            return
        kind, detail = json.loads(packet)
        if kind == "refused":
            self.tell(Refused(*detail[1]))
            with suppress(OSError):
                self._channel.send(b"%d" % detail[0])
            return
        if kind == "exited" and detail == -signal.SIGSYS and self.reports_calls:
            self.tell(_FATAL_CALL)
        self._reports.setdefault(kind, detail)
        for _, extra, data in extras:
            if extra == socket.SCM_CREDENTIALS and kind == "tool":
                self.pid = struct.unpack("iII", data)[0]
            elif extra == socket.SCM_RIGHTS and kind == "started":
                self._init = array.array("i", data)[0]
            elif extra == socket.SCM_RIGHTS:
                self._sockets = [socket.socket(fileno=fd) for fd in array.array("i", data)]
        if kind == "gone":
            self._finish()
        self._progress.set()

    def _lose(self) -> None:
        """The fork server died, so the waiting and clearing up are ours."""
        self._loop.remove_reader(self._channel)
        if self._init is None:
            self._finish()
        else:
            self._signal_init()
            self._loop.add_reader(self._init, self._finish)

    def _finish(self) -> None:
        self._loop.remove_reader(self._channel)
        self._channel.close()
        if self._init is not None:
            self._loop.remove_reader(self._init)
            os.close(self._init)
            self._init = None
        for unclaimed in self._sockets:
            unclaimed.close()
        if "gone" not in self._reports:
            self._sweep()
        code = self._reports.get("exited", -signal.SIGKILL.value)
        self._exit.set_result(Exit(code, self._cause(code)))
        self._progress.set()

    def _cause(self, code: int) -> str:
        reports, plan = self._reports, self._plan
        hit = reports.get("gone", []) if code else []
        if "memory" in hit or reports.get("ended") == "memory":
            return f"exceeded its memory limit of {plan.memory / MIB:g} MiB (limits.memory)"
        if "ended" in reports:
            return str(reports["ended"])
        if "exited" not in reports:
            if "failed" in reports:
                return f"was stopped because its supervisor failed: {reports['failed']}"
            lost = "gone" not in reports and not self._killed
            return "was stopped because the fork server died" if lost else "was stopped"
        cause = f"exited with status {code}"
        if code < 0:
            cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if "processes" in hit:
            cause += f" after reaching its limit of {plan.processes} processes (limits.processes)"
        return cause
