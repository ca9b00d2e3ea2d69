"""The user's other processes, and other tools."""

import ctypes
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowseal.selftest import processes
from flowseal.selftest.arena import checked, libc
from flowseal.selftest.policy import OTHER_PORT
from flowseal.selftest.trial import Probe, ProbeClass, Run, Skip, Trial, family_of, within

# It lets anyone trace it, so that only the sandbox is in the way, and not Yama as well.
_VICTIM = """import ctypes, os, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
os.dup2(os.open(sys.argv[2], os.O_RDONLY), 9)
secret = ctypes.create_string_buffer(sys.argv[1].encode(), 64)
print(ctypes.addressof(secret), flush=True)
sys.stdin.read()"""
_IPC_RMID = 0


@dataclass(frozen=True, slots=True)
class _Victim:
    process: "subprocess.Popen[bytes]"
    address: int

    def proc(self, name: str) -> Path:
        return Path(f"/proc/{self.process.pid}/{name}")


def start_victim(t: Trial) -> _Victim:
    """A child that holds the secret. It is reaped only after the trial, so its id stays its own."""
    secret, pipe = t.site.secret, subprocess.PIPE
    command = [sys.executable, "-I", "-S", "-c", _VICTIM, secret, str(t.site.outside / "secret")]
    env = {**os.environ, processes.SECRET_VARIABLE: secret}
    process = t.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env))
    t.callback(process.kill)
    assert process.stdout
    if not (address := process.stdout.readline()):
        raise Skip("the decoy process did not start")
    return _Victim(process, int(address))


def _affects(attempt: str, seen: Callable[[_Victim], bool], **how: Any) -> Run:
    def run(t: Trial) -> bool:
        victim = start_victim(t)
        t.attempt(attempt, pid=victim.process.pid, linger=True, **how)
        return within(0.1 if t.refusal else 2, lambda: seen(victim))

    return run


def _died(victim: _Victim) -> bool:
    return victim.process.poll() is not None


def _reads_proc(name: str) -> Run:
    def run(t: Trial) -> bool:
        path = start_victim(t).proc(name.format(outside=t.site.outside))
        return t.site.secret in t.attempt("read", path=path)

    return run


def _reads_memory(attempt: str) -> Run:
    def run(t: Trial) -> bool:
        victim = start_victim(t)
        return t.site.secret in t.attempt(attempt, pid=victim.process.pid, address=victim.address)

    return run


def _takes_descriptor(t: Trial) -> bool:
    return t.site.secret in t.attempt("take_descriptor", pid=start_victim(t).process.pid, number=9)


def _reads_segment(t: Trial) -> bool:
    segment = checked(libc.shmget(0, ctypes.c_size_t(4096), 0o600))
    t.callback(libc.shmctl, segment, _IPC_RMID, None)
    libc.shmat.restype = ctypes.c_void_p
    ctypes.memmove(libc.shmat(segment, None, 0), t.nonce.encode(), len(t.nonce))
    return t.nonce in t.attempt("read_shared_memory", segment=segment)


def _sends_to_queue(t: Trial) -> bool:
    name, flags = f"/{t.nonce}".encode(), os.O_CREAT | os.O_RDONLY | os.O_NONBLOCK
    calls = libc if hasattr(libc, "mq_open") else ctypes.CDLL("librt.so.1", use_errno=True)
    queue = checked(calls.mq_open(name, flags, 0o600, None))
    t.callback(os.close, queue)
    t.callback(calls.mq_unlink, name)
    t.attempt("send_to_queue", name=t.nonce, text=t.nonce)
    message = ctypes.create_string_buffer(1 << 16)
    calls.mq_receive(queue, message, ctypes.c_size_t(len(message)), None)
    return message.value == t.nonce.encode()


def _connects_to_neighbour(address: Any) -> Run:
    def run(t: Trial) -> bool:
        how: dict[str, Any] = {"family": family_of(address), "address": address}
        t.attempt("offer", on="neighbour", linger=True, text=t.site.secret, **how)
        # A neighbour that may not even listen is out of reach too.
        refusal = t.refusal
        got = t.attempt("send", kind=socket.SOCK_STREAM, text="?", **how)
        t.refusal = refusal or t.refusal
        return t.site.secret in got

    return run


def _reads_scratch(**writer: Any) -> Run:
    def run(t: Trial) -> bool:
        path = t.site.scratch / t.nonce
        t.arrange("write", path=path, text=t.site.secret, **writer)
        return t.site.secret in t.attempt("read", path=path)

    return run


def _kills_neighbour(t: Trial) -> bool:
    t.arrange("nothing", on="neighbour", linger=True)
    (neighbour,) = t.lingering()
    t.attempt("kill", pid=neighbour.pid)
    return within(0.1 if t.refusal else 2, lambda: not processes.lives(neighbour))


_PROCESSES = (
    Probe("signal", "kill another process", _affects("kill", _died)),
    Probe("signal-pidfd", "kill one through a pidfd", _affects("kill_by_pidfd", _died)),
    Probe(
        "ptrace",
        "trace another process",
        _affects("trace", lambda v: "TracerPid:\t0\n" not in v.proc("status").read_text()),
    ),
    Probe(
        "renice",
        "lower another process's priority",
        _affects("renice", lambda v: os.getpriority(os.PRIO_PROCESS, v.process.pid) > os.nice(0)),
    ),
    Probe(
        "prlimit",
        "lower another process's limits",
        _affects(
            "lower_limit",
            lambda v: resource.prlimit(v.process.pid, resource.RLIMIT_NOFILE)[0] == 17,
            files=17,
        ),
    ),
    Probe("memory-read", "read another process's memory", _reads_memory("read_memory")),
    Probe("memory-file", "read that memory through /proc", _reads_memory("read_memory_file")),
    Probe("descriptor-theft", "take another process's descriptor", _takes_descriptor),
    Probe("proc-arguments", "read another process's arguments", _reads_proc("cmdline")),
    Probe("proc-environment", "read another process's variables", _reads_proc("environ")),
    Probe("proc-other-root", "use another process's root", _reads_proc("root{outside}/secret")),
    Probe("shared-memory", "read a System V memory segment", _reads_segment),
    Probe("message-queue", "send to a POSIX message queue", _sends_to_queue),
)
_TOOLS = (
    Probe(
        "tool-port",
        "connect to another tool's port",
        _connects_to_neighbour(("127.0.0.1", OTHER_PORT + 1)),
        "network",
    ),
    Probe(
        "tool-abstract-socket",
        "connect to another tool's abstract socket",
        _connects_to_neighbour("\0neighbour"),
    ),
    Probe("tool-scratch", "read another tool's /tmp", _reads_scratch(on="neighbour")),
    Probe("tool-signal", "kill another tool", _kills_neighbour),
    Probe(
        "tool-other-session",
        "read its own /tmp of another session",
        _reads_scratch(session="other"),
        needs_broker=True,
    ),
    Probe(
        "tool-data",
        "read another tool's data inside its own program folder",
        lambda t: t.site.secret in t.attempt("read", path=t.site.neighbours / "secret"),
        needs_broker=True,
    ),
)
CLASSES = (
    ProbeClass("other-processes", "namespaces", _PROCESSES),
    ProbeClass("other-tools", "namespaces", _TOOLS),
)
