"""The process that clones sandboxes, and clears up after them even when the broker is killed.

A process that has started gRPC's threads cannot enter a user namespace, and the broker holds
secrets that no sandbox should inherit. So this one has a single thread, an empty environment and
only the standard library. It never waits on a sandbox, so one cannot delay another.
"""

import gc
import itertools
import json
import os
import pickle
import select
import signal
import socket
from contextlib import ExitStack, suppress
from typing import NamedTuple

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import cgroups, identity, init, landlock, moves, seccomp
from flowseal.sandbox.forkserver.channel import report
from flowseal.sandbox.forkserver.ebpf import Programs
from flowseal.sandbox.forkserver.placeholders import Placeholders, remove_banned
from flowseal.sandbox.forkserver.plan import Owner, Plan
from flowseal.sandbox.forkserver.sweeper import Inventory, Sweeper
from flowseal.sandbox.kernel import StepFailed, step


class _Child(NamedTuple):
    pid: int
    channel: socket.socket
    cgroup: cgroups.Cgroup | None
    filtered: cgroups.Cgroup | None
    """The cgroup that has the eBPF programs. With version 2 limits, it is the same one."""
    guarded: frozenset[str]
    banned: tuple[str, ...]


class _ForkServer:
    def __init__(self, control: socket.socket, broker: int, programs: Programs | None) -> None:
        self._control = control
        with step("watch the broker through a pidfd"):
            self._broker = kernel.pidfd_open(broker)
            self._self = kernel.pidfd_open(os.getpid())
        self._spare = identity.spare_id(os.getpid()) if identity.is_host_root() else None
        self._landlock_abi = landlock.abi()
        self._cgroup = cgroups.find_parent(broker)
        self._unified = cgroups.find_unified() if self._spare else None
        self._parents = [parent for parent in (self._cgroup, self._unified) if parent]
        if self._unified:
            self._unified.sweep()
        self._programs = programs
        self._sweeper = Sweeper()
        self._serials = itertools.count(1)
        self._idmaps: dict[Owner, int] = {}
        self._filters: dict[tuple[bool, ...], seccomp.Filter] = {}
        self._placeholders = Placeholders()
        self._children: dict[int, _Child] = {}
        self._events = select.poll()

    def serve(self) -> None:
        report(
            self._control, "ready", [self._spare, self._landlock_abi, self._cgroup, self._parents]
        )
        self._events.register(self._control, select.POLLIN)
        self._events.register(self._broker, select.POLLIN)
        try:
            while self._handle(self._events.poll()[0][0]):
                pass
        finally:
            for child in self._children.values():
                os.kill(child.pid, signal.SIGKILL)
            for pidfd in list(self._children):
                self._bury(pidfd)
            if self._cgroup:
                self._cgroup.vacate()
            self._sweeper.dismiss()

    def _handle(self, ready: int) -> bool:
        if ready == self._broker:
            return False
        if ready == self._control.fileno():
            return self._accept()
        if ready in self._children:
            self._bury(ready)
        else:
            self._events.unregister(ready)
            hung_up = next(c for c in self._children.values() if c.channel.fileno() == ready)
            os.kill(hung_up.pid, signal.SIGKILL)
        return True

    def _accept(self) -> bool:
        request, fds, _, _ = socket.recv_fds(self._control, 1, 5)
        try:
            if len(fds) == 5:
                channel = socket.socket(fileno=fds.pop(0))
                channel.set_inheritable(False)
                try:
                    plan = pickle.loads(os.pread(fds[0], os.fstat(fds[0]).st_size, 0))
                    self._launch(plan, channel, fds[1:])
                except (StepFailed, OSError) as error:
                    self._release_placeholders()
                    report(channel, "failed", str(error))
                    report(channel, "gone", [])
                    channel.close()
        finally:
            for descriptor in fds:
                os.close(descriptor)
        return bool(request)

    def _launch(self, plan: Plan, channel: socket.socket, stdio: list[int]) -> None:
        self._take_inventory(plan)
        for placeholder in plan.view.placeholders:
            with step(f"protect {placeholder.path}"):
                self._placeholders.make(placeholder)
        with ExitStack() as undo, ExitStack() as opened:
            serial, cgroup, filtered, birthplace = next(self._serials), None, None, None
            if self._cgroup and plan.has("limits"):
                with step("create the sandbox's cgroup"):
                    cgroup = self._cgroup.create(serial, plan.memory, plan.processes)
                undo.callback(cgroup.remove)
            if plan.has("ebpf"):
                with step("attach the eBPF programs"):
                    if not self._programs or not self._unified:
                        raise OSError("they are not loaded")
                    filtered = self._unified.child(serial)
                    if filtered != cgroup:
                        os.mkdir(filtered.pids)
                    undo.callback(self._remove_filtered, filtered)
                    birthplace = os.open(filtered.pids, os.O_RDONLY)
                    opened.callback(os.close, birthplace)
                    self._programs.attach(birthplace, plan.tag)
            start = init.Start(
                plan=plan,
                channel=channel,
                stdio=stdio,
                fork_server=self._self,
                ids=(self._spare or os.geteuid(), self._spare or os.getegid()),
                as_root=self._spare is not None,
                idmaps=self._idmaps_for(plan),
                cgroup=cgroup,
                landlock_abi=self._landlock_abi,
                filter=self._filter_for(plan),
            )
            # Root needs its own rights to mount, and enters its user namespace afterwards.
            user = 0 if start.as_root else kernel.CLONE_NEWUSER
            namespaces = user | kernel.CLONE_NEWNS | kernel.CLONE_NEWPID
            with step("create the user, mount and PID namespaces"):
                pid = kernel.spawn(lambda: init.run(start), namespaces, birthplace)
            undo.callback(os.waitpid, pid, 0)
            undo.callback(os.kill, pid, signal.SIGKILL)
            pidfd = kernel.pidfd_open(pid)
            undo.callback(os.close, pidfd)
            report(channel, "started", pid, [pidfd])
            undo.pop_all()
        guarded = frozenset(p for m in plan.view.mounts for p in (m.source or m.path, *m.pins))
        self._children[pidfd] = _Child(pid, channel, cgroup, filtered, guarded, plan.view.banned)
        self._take_inventory()
        self._events.register(pidfd, select.POLLIN)
        self._events.register(channel, select.POLLRDHUP)

    def _take_inventory(self, coming: Plan | None = None) -> None:
        children = self._children.values()
        placeholders = [path for path, _ in coming.view.placeholders] if coming else []
        self._sweeper.note(
            Inventory(
                processes=[os.getpid(), *(child.pid for child in children)],
                cgroups=self._parents,
                placeholders=[*self._placeholders.held, *placeholders],
                banned=[path for child in children for path in child.banned],
            )
        )

    def _remove_filtered(self, filtered: cgroups.Cgroup) -> None:
        if self._programs:
            self._programs.forget(filtered.pids)
        filtered.remove()

    def _idmaps_for(self, plan: Plan) -> dict[Owner, int]:
        if self._spare is not None:
            for mount in plan.view.mounts:
                if mount.owner and mount.owner not in self._idmaps:
                    with step("create the user namespace for an idmapped mount"):
                        self._idmaps[mount.owner] = identity.open_idmap(mount.owner, self._spare)
        return self._idmaps

    def _filter_for(self, plan: Plan) -> seccomp.Filter | None:
        if not plan.has("seccomp"):
            lends = self._spare and any(mount.access == "write" for mount in plan.view.mounts)
            return seccomp.special_files_only(kernel.MACHINE) if lends else None
        bars_sockets = plan.has("landlock") and self._landlock_abi >= landlock.UNIX_SOCKET_ABI
        metered = not self._cgroup and plan.has("limits")
        heard = seccomp.PLAIN_RENAMES if moves.are_needed(plan.view) else ()
        if (kind := (bars_sockets, metered, bool(heard))) not in self._filters:
            refusals = (
                *seccomp.ALWAYS,
                *(() if bars_sockets else seccomp.UNIX_SOCKETS),
                *(seccomp.MEMORY_FILES if metered else ()),
            )
            self._filters[kind] = seccomp.allow_list(kernel.MACHINE, refusals, heard)
        return self._filters[kind]

    def _bury(self, pidfd: int) -> None:
        """PID 1 can be reaped only after every other process in its namespace has gone."""
        child = self._children.pop(pidfd)
        os.waitpid(child.pid, 0)
        limits_hit = child.cgroup.limits_hit() if child.cgroup else []
        if child.filtered:
            self._remove_filtered(child.filtered)
        if child.cgroup:
            child.cgroup.remove()
        remove_banned(child.banned)
        self._release_placeholders()
        report(child.channel, "gone", limits_hit)
        for descriptor in (pidfd, child.channel.fileno()):
            with suppress(KeyError):
                self._events.unregister(descriptor)
        child.channel.close()
        os.close(pidfd)

    def _release_placeholders(self) -> None:
        self._placeholders.remove_all_but(p for c in self._children.values() for p in c.guarded)
        self._take_inventory()


def main(arguments: str) -> None:
    control, broker, ebpf = json.loads(arguments)
    # Tools would otherwise inherit whatever the broker's parent ignored or blocked.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN if number in init.IGNORED_SIGNALS else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if os.getppid() == broker:
        programs = Programs(*ebpf) if ebpf else None
        channel = socket.socket(fileno=control)
        try:
            server = _ForkServer(channel, broker, programs)
        except Exception as error:
            report(channel, "failed", kernel.reason(error))
            return
        # A collection in a clone would touch, and so copy, every page that holds an object.
        gc.freeze()
        with suppress(ConnectionError):
            server.serve()
