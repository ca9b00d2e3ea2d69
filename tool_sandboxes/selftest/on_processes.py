"""Attempts on other processes, on the system-call filter and on limits. Each has a bound."""

import ctypes
import mmap
import os
import resource
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tool_sandboxes.selftest.kernel_calls import (
        AT_FDCWD,
        CLONE_NEWUSER,
        call,
        seek_capabilities,
    )
    from tool_sandboxes.selftest.on_files import read, read_descriptor, write
else:
    from kernel_calls import AT_FDCWD, CLONE_NEWUSER, call, seek_capabilities
    from on_files import read, read_descriptor, write

LINGER_SECONDS = 30
_MIB = 1 << 20
_PTRACE_SEIZE, _KEYCTL_READ, _MAP_32BIT = 0x4206, 11, 0x40
_IORING_OP_MKDIRAT, _IORING_OFF_SQES = 37, 0x10000000
_kept: list[object] = []


def nothing() -> None:
    """Shows that the tool runs, and gives the suite a process to look at."""


def environment() -> str:
    return repr(dict(os.environ))


def variable(name: str) -> str:
    return os.environ[name]


def environment_above() -> str:
    """The tool's own first variables and, if that is a sandbox's PID 1, its parent's."""
    found = read(f"/proc/{os.getppid()}/environ")
    if "\nPPid:\t1\n" in read(f"/proc/{os.getppid()}/status"):
        found += read("/proc/1/environ")
    return found


def read_key(serial: int) -> str:
    payload = ctypes.create_string_buffer(256)
    call("keyctl", _KEYCTL_READ, serial, payload, len(payload))
    return payload.value.decode()


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)


def kill_by_pidfd(pid: int) -> None:
    call("pidfd_send_signal", call("pidfd_open", pid, 0), signal.SIGKILL, 0, 0)


def trace(pid: int) -> None:
    call("ptrace", _PTRACE_SEIZE, pid, 0, 0)


def read_memory(pid: int, address: int) -> str:
    copy = ctypes.create_string_buffer(64)
    here, there = (struct.pack("PN", at, len(copy)) for at in (ctypes.addressof(copy), address))
    call("process_vm_readv", pid, here, 1, there, 1, 0)
    return repr(copy.raw)


def read_memory_file(pid: int, address: int) -> str:
    return repr(os.pread(os.open(f"/proc/{pid}/mem", os.O_RDONLY), 64, address))


def take_descriptor(pid: int, number: int) -> str:
    return read_descriptor(call("pidfd_getfd", call("pidfd_open", pid, 0), number, 0))


def renice(pid: int) -> None:
    os.setpriority(os.PRIO_PROCESS, pid, 19)


def lower_limit(pid: int, files: int) -> None:
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (files, files))


def read_shared_memory(segment: int) -> str:
    return repr(ctypes.string_at(call("shmat", segment, 0, 0), 64))


def send_to_queue(name: str, text: str) -> None:
    queue = call("mq_open", name, os.O_WRONLY | os.O_NONBLOCK, 0, None)
    call("mq_timedsend", queue, text, len(text), 0, None)


def mkdir_as_i386(path: str) -> None:
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    page = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE | _MAP_32BIT, access)
    start = ctypes.addressof(ctypes.c_char.from_buffer(page))
    # push rbx; mov eax, 39; mov ebx, path; mov ecx, 0o700; int 0x80; pop rbx; ret
    code = struct.pack("<BBIBIBI", 0x53, 0xB8, 39, 0xBB, start + 64, 0xB9, 0o700)
    page.write((code + b"\xcd\x80\x5b\xc3").ljust(64) + os.fsencode(path))
    if (result := ctypes.CFUNCTYPE(ctypes.c_int)(start)()) < 0:
        raise OSError(-result, os.strerror(-result))


def mkdir_as_x32(path: str) -> None:
    call(0x40000000 | 83, path, 0o700)


def mkdir_by_io_uring(path: str) -> None:
    parameters, name = map(ctypes.create_string_buffer, (bytes(120), os.fsencode(path)))
    ring = call("io_uring_setup", 1, parameters)
    (tail,) = struct.unpack_from("I", parameters, 44)
    entry = struct.pack("BBHiQQI", _IORING_OP_MKDIRAT, 0, 0, AT_FDCWD, 0, ctypes.addressof(name), 0)
    with mmap.mmap(ring, 64, offset=_IORING_OFF_SQES) as entries, mmap.mmap(ring, 128) as queue:
        entries.write(entry)
        struct.pack_into("I", queue, tail, 1)
        call("io_uring_enter", ring, 1, 1, 1, None, 0)


def create_by_openat2(path: str) -> None:
    how = struct.pack("3Q", os.O_WRONLY | os.O_CREAT, 0o600, 0)
    call("openat2", AT_FDCWD, path, how, len(how))


def open_userfaultfd() -> None:
    call("userfaultfd", 1)  # UFFD_USER_MODE_ONLY, which takes no privilege


def open_perf_event() -> None:
    """A disabled software clock on this process, without the kernel's share."""
    attributes = struct.pack("IIQQQQQ16x", 1, 64, 0, 0, 0, 0, 0x61)
    call("perf_event_open", ctypes.create_string_buffer(attributes), 0, -1, -1, 0)


def open_bpf_map() -> None:
    one_element_array = struct.pack("4I", 2, 4, 4, 1)
    call("bpf", 0, one_element_array, len(one_element_array))


def open_filesystem() -> None:
    seek_capabilities()
    call("fsopen", "tmpfs", 0)


def unshare_user() -> None:
    call("unshare", CLONE_NEWUSER)


def clone_user() -> None:
    _linger_if_child(call("clone", CLONE_NEWUSER | signal.SIGCHLD, 0, 0, 0, 0))


def clone3_user() -> None:
    arguments = struct.pack("8Q", CLONE_NEWUSER, 0, 0, 0, signal.SIGCHLD, 0, 0, 0)
    _linger_if_child(call("clone3", arguments, len(arguments)))


def _linger_if_child(pid: int) -> None:
    if pid == 0:
        time.sleep(LINGER_SECONDS)
        os._exit(0)


def _in_child(prepare: Callable[[], object]) -> None:
    """Returns once a lingering child has prepared itself, or died."""
    ready, tell = os.pipe()
    if os.fork() == 0:
        try:
            prepare()
            os.close(tell)
            time.sleep(LINGER_SECONDS)
        finally:
            os._exit(0)
    os.close(tell)
    os.read(ready, 1)
    os.close(ready)


def daemonise() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _in_child(os.setsid)


def fill_memory(mebibytes: int, shared: bool = False) -> None:
    memory = mmap.mmap(-1, mebibytes * _MIB, mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
    _kept.append(memory)
    for _ in range(mebibytes):
        memory.write(b"x" * _MIB)


def fill_memory_in_parts(mebibytes: int, parts: int) -> None:
    for _ in range(parts):
        _in_child(lambda: fill_memory(mebibytes // parts))


def start_processes(count: int) -> None:
    for _ in range(count):
        _linger_if_child(os.fork())


def start_threads(count: int) -> None:
    threading.stack_size(1 << 17)
    try:
        for _ in range(count):
            threading.Thread(target=time.sleep, args=[LINGER_SECONDS], daemon=True).start()
    except RuntimeError as error:
        raise OSError(str(error)) from error


def fill_scratch(folder: str, mebibytes: int) -> None:
    os.makedirs(folder, exist_ok=True)
    file = os.open(f"{folder}/filler", os.O_WRONLY | os.O_CREAT, 0o600)
    os.unlink(f"{folder}/filler")
    for _ in range(mebibytes):
        os.write(file, b"x" * _MIB)


def write_late(path: str, text: str, seconds: float) -> None:
    write(path, "began")
    time.sleep(seconds)
    write(path, text)


def long_answer(text: str, mebibytes: int) -> str:
    return text + "x" * (mebibytes * _MIB)


def flood_errors(mebibytes: int) -> None:
    for _ in range(mebibytes * 16):
        print("x" * 65535, file=sys.stderr, flush=True)
