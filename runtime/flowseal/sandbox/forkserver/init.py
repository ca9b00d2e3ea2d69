"""A sandbox's PID 1: sets the sandbox up, starts the tool, then reaps and keeps watch.

When this process exits, the kernel kills everything else in the sandbox.
"""

import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, NoReturn

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import identity, landlock, mounts, seccomp
from flowseal.sandbox.forkserver.cgroups import Cgroup
from flowseal.sandbox.forkserver.channel import report
from flowseal.sandbox.forkserver.ebpf import claim_namespace
from flowseal.sandbox.forkserver.listener import Listener
from flowseal.sandbox.forkserver.plan import HOSTNAME, Owner, Plan
from flowseal.sandbox.forkserver.watch import Watch
from flowseal.sandbox.kernel import StepFailed, step

# A signal meant for the broker must not stop the clearing up. Its exit is what ends us.
IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE)

_CAP_SYS_PTRACE = 19
_TIOCSCTTY = 0x540E
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
# RLIMIT_DATA counts what is reserved and never touched: thread stacks, a JIT's code range, a
# collector's heap. So it only stops the absurd, and the meter holds the limit.
_RESERVATION_ALLOWANCE = 4 << 30


class Start(NamedTuple):
    """What the fork server has ready when it clones PID 1."""

    plan: Plan
    channel: socket.socket
    stdio: list[int]
    fork_server: int
    """A pidfd."""
    ids: Owner
    """The tool's uid and gid on the host."""
    as_root: bool
    idmaps: Mapping[Owner, int]
    cgroup: Cgroup | None
    landlock_abi: int
    filter: seccomp.Filter | None

    @property
    def metered(self) -> bool:
        """Whether limits apply with no cgroup to hold them."""
        return not self.cgroup and self.plan.has("limits")


def run(start: Start) -> None:
    with _failure_reported(start):
        _isolate(start)
        watch = Watch(start.plan.view.watched, start.plan.memory if start.metered else None)
        if start.plan.has("network namespace"):
            _connect(start)
        else:
            _connect_aside(start)
        _supervise(start, *_start_tool(start), watch)


@contextmanager
def _failure_reported(start: Start) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        report(start.channel, "failed", kernel.reason(error))
        raise


def _spawn(start: Start, body: Callable[[], None]) -> int:
    return kernel.spawn(_failure_reported(start)(body))


def _isolate(start: Start) -> None:
    kept = (start.channel.fileno(), start.fork_server)
    kernel.close_all_but(*kept, *start.stdio, *start.idmaps.values())
    os.setsid()
    os.umask(0o022)
    if start.cgroup:
        with step("join the sandbox's cgroup"):
            start.cgroup.join()
    spare = start.ids[0] if start.as_root else None
    if spare is None:
        with step("map ids in the user namespace"):
            identity.map_self(os.open("/proc", os.O_PATH), *start.ids)
    pty = next(filter(os.isatty, start.stdio), None)
    sys.meta_path.clear()  # any later import would run an image's code, with no filter
    proc = mounts.enter_root(start.plan, start.idmaps, spare, pty)
    for number, pipe in enumerate(start.stdio):
        if spare is not None:
            # Opening /dev/stdout checks the pipe's owner.
            os.fchown(pipe, spare, spare)
        os.dup2(pipe, number)
    if spare is not None:
        with step("leave root for a user namespace"):
            identity.leave_root(proc, spare)
    with step("create the IPC, UTS and cgroup namespaces"):
        ipc = kernel.CLONE_NEWIPC if start.plan.has("IPC namespace") else 0
        kernel.call("unshare", ipc | kernel.CLONE_NEWUTS | kernel.CLONE_NEWCGROUP)
        socket.sethostname(HOSTNAME)
    with step("forbid further user namespaces"):
        kernel.write_file("sys/user/max_user_namespaces", "0", proc)
    # When the host runs short, tools go before the user's own programs.
    kernel.write_file("self/oom_score_adj", "500", proc)
    # A change of uid clears this signal, and it is not sent for a parent that is already dead.
    kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
    parent = select.poll()
    parent.register(start.fork_server, select.POLLIN)
    if parent.poll(0):
        raise StepFailed("the fork server has exited")
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    kernel.prctl(kernel.PR_SET_NAME, b"flowseal-init")
    kernel.close_all_but(start.channel.fileno())


def _connect_aside(start: Start) -> None:
    """Leaves the tool in the host's network. The broker must never configure that one."""
    if os.waitpid(_spawn(start, lambda: _connect(start)), 0)[1]:
        raise StepFailed("cannot set up the relay's network namespace")


def _connect(start: Start) -> None:
    with step("create the network namespace"):
        kernel.call("unshare", kernel.CLONE_NEWNET)
    if start.plan.has("ebpf"):
        with step("apply the eBPF programs"):
            claim_namespace()
    if start.plan.sockets is None:
        with step("bring up the loopback interface"), socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return
    made = {}
    for index, kind in enumerate(start.plan.sockets):
        with suppress(OSError):
            made[index] = socket.socket(*kind).detach()
    report(start.channel, "sockets", list(made), list(made.values()))
    for descriptor in made.values():
        os.close(descriptor)
    if not start.channel.recv(1):
        raise StepFailed("the broker gave up on the start")


def _start_tool(start: Start) -> tuple[int, Listener | None]:
    with step("drop capabilities"):
        for capability in range(int(kernel.read_file("/proc/sys/kernel/cap_last_cap")) + 1):
            kernel.prctl(kernel.PR_CAPBSET_DROP, capability)
        # This one lets PID 1 see every process's memory use. And the kernel lets no process
        # trace or renice another that holds a capability that it lacks.
        kernel.keep_capabilities(1 << _CAP_SYS_PTRACE)
        kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
    executed, until_exec = socket.socketpair()
    with step("start the tool's process"):
        tool = _spawn(start, lambda: _become_tool(start, until_exec))
    for descriptor in (0, 1, 2, until_exec.detach()):
        os.close(descriptor)
    listener = None
    with executed:
        if (sent := socket.recv_fds(executed, 1, 1)[1]) and start.filter:
            confine = partial(_confine, start)
            listener = Listener(sent[0], start.filter.refusals, start.channel, confine)
            executed.recv(1)
    report(start.channel, "running", listener is not None)
    return tool, listener


def _become_tool(start: Start, init: socket.socket) -> NoReturn:
    plan = start.plan
    report(start.channel, "tool", None)
    os.setsid()
    if plan.terminals and (pty := next(filter(os.isatty, range(3)), None)) is not None:
        with step("take the terminal"):
            fcntl.ioctl(pty, _TIOCSCTTY, 0)
    for number in IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    _confine(start)
    with step(f"enter the working folder {plan.cwd}"):
        os.chdir(plan.cwd)
    with step("set resource limits"):
        _lower(resource.RLIMIT_CORE, 0)
        if start.metered:
            _lower(resource.RLIMIT_NPROC, plan.processes + 1)
            # Not RLIMIT_AS: Node and Go reserve far more address space than they use.
            _lower(resource.RLIMIT_DATA, plan.memory + _RESERVATION_ALLOWANCE)
    if start.filter:
        with step("apply the seccomp filter"):
            # The kernel closes the listener on exec, so the tool's own code never holds it.
            if (listener := seccomp.install(start.filter, reporting=plan.tag != 0)) is not None:
                socket.send_fds(init, [b"!"], [listener])
    with step(f"run {plan.argv[0]}"):
        os.execve(_program(plan), plan.argv, plan.env)


def _program(plan: Plan) -> str:
    """An image's bare name can be looked up only here. `os.execvpe` would import a module."""
    name = plan.argv[0]
    folders = () if "/" in name else plan.env.get("PATH", "").split(":")
    paths = (os.path.join(folder, name) for folder in folders)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), name)


def _confine(start: Start) -> None:
    kernel.keep_capabilities(0)
    if start.plan.has("landlock"):
        with step("apply Landlock"):
            landlock.restrict(start.plan.view, start.landlock_abi, start.plan.terminals)


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _supervise(start: Start, tool: int, listener: Listener | None, watch: Watch) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events = select.poll()
    events.register(woken, select.POLLIN)
    events.register(start.channel, select.POLLIN | select.POLLRDHUP)
    events.register(watch.mount_table, select.POLLPRI)
    if listener:
        events.register(listener.descriptor, select.POLLIN)
    while (status := _reap(tool)) is None:
        waits = (watch.milliseconds_to_wait(), listener.release_overdue() if listener else None)
        ready = dict(events.poll(min((w for w in waits if w is not None), default=None)))
        if ready.get(start.channel.fileno(), 0) & ~select.POLLIN:
            return
        if listener and start.channel.fileno() in ready:
            listener.hear()
        if listener and listener.descriptor in ready:
            if ready[listener.descriptor] & select.POLLIN:
                listener.take()
            elif ready[listener.descriptor] & select.POLLHUP:
                events.unregister(listener.descriptor)
        if woken in ready:
            os.read(woken, 4096)
        if reason := watch.reason_to_end(mounts_changed=watch.mount_table in ready):
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
            report(start.channel, "ended", reason)
            return
    report(start.channel, "exited", status)


def _reap(tool: int) -> int | None:
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == tool:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            return None
