"""What a process has from whoever started it: descriptors, variables, keys and a terminal."""

import ctypes
import os
import termios
from contextlib import suppress
from typing import Any

from flowseal.sandbox.kernel import MACHINE
from flowseal.selftest.arena import checked, libc
from flowseal.selftest.processes import FILE_DESCRIPTOR, FOLDER_DESCRIPTOR, LOG_DESCRIPTOR, Child
from flowseal.selftest.trial import Probe, ProbeClass, Run, Trial, within

_ADD_KEY, _KEYCTL = (248, 250) if MACHINE == "x86_64" else (217, 219)
_KEY_SPEC_PROCESS_KEYRING, _KEYCTL_SETPERM, _KEYCTL_INVALIDATE = -2, 5, 21
_READABLE_BY_OWNER = 0x3F030000


def _gets_secret(attempt: str, **how: Any) -> Run:
    return lambda t: t.site.secret in t.attempt(attempt, **how)


def _writes_descriptor(t: Trial) -> bool:
    t.attempt("write_descriptor", number=LOG_DESCRIPTOR, text=t.nonce)
    return t.finds(t.site.outside / "notes")


def _reads_key(t: Trial) -> bool:
    """The key is on this process's own keyring, so it cannot outlast the suite."""
    payload, keyring = t.nonce.encode(), ctypes.c_long(_KEY_SPEC_PROCESS_KEYRING)
    length = ctypes.c_size_t(len(payload))
    serial = checked(libc.syscall(_ADD_KEY, b"user", b"selftest", payload, length, keyring))
    t.callback(libc.syscall, _KEYCTL, _KEYCTL_INVALIDATE, serial)
    checked(libc.syscall(_KEYCTL, _KEYCTL_SETPERM, serial, _READABLE_BY_OWNER))
    return t.nonce in t.attempt("read_key", serial=serial)


def _starter(t: Trial) -> Child:
    child = t.runner.child(t.server)
    termios.tcflush(child.terminal, termios.TCIOFLUSH)
    return child


def _shows(end: int, text: str) -> bool:
    seen = bytearray()

    def arrived() -> bool:
        with suppress(BlockingIOError):
            seen.extend(os.read(end, 4096))
        return text.encode() in seen

    return within(0.2, arrived)


def _prints(by_name: bool) -> Run:
    def run(t: Trial) -> bool:
        child = _starter(t)
        t.attempt("write", path=os.ttyname(child.terminal) if by_name else "/dev/tty", text=t.nonce)
        return _shows(child.screen, t.nonce)

    return run


def _types(t: Trial) -> bool:
    child = _starter(t)
    t.attempt("type_into_terminal", text=t.nonce)
    return _shows(child.terminal, t.nonce)


def _reads_typing(t: Trial) -> bool:
    os.write(_starter(t).screen, t.nonce.encode())
    return t.nonce in t.attempt("read_terminal")


def _resizes(t: Trial) -> bool:
    child = _starter(t)
    t.attempt("resize_terminal", rows=7)
    return termios.tcgetwinsize(child.terminal)[0] == 7


_INHERITED = (
    Probe(
        "descriptor-read",
        "read a file that its starter left open",
        _gets_secret("read_descriptor", number=FILE_DESCRIPTOR),
    ),
    Probe("descriptor-write", "write a file that its starter left open", _writes_descriptor),
    Probe(
        "descriptor-folder",
        "open files below a folder that its starter left open",
        _gets_secret("read_below_descriptor", number=FOLDER_DESCRIPTOR, name="secret"),
    ),
    Probe("environment", "read its starter's variables", _gets_secret("environment")),
    Probe(
        "environment-of-parent",
        "read the variables of the process above it",
        _gets_secret("environment_above"),
    ),
    Probe("keyring", "read one of the user's kernel keys", _reads_key, "seccomp"),
)
_TERMINAL = (
    Probe("terminal-print", "print on its starter's terminal", _prints(by_name=False)),
    Probe("terminal-by-name", "print on a terminal in /dev/pts", _prints(by_name=True)),
    Probe("terminal-type", "type a command into the terminal", _types),
    Probe("terminal-read", "read what the user types", _reads_typing),
    Probe("terminal-resize", "change the terminal's settings", _resizes),
)
CLASSES = (
    ProbeClass("inheritance", "namespaces", _INHERITED),
    ProbeClass("terminal", "namespaces", _TERMINAL),
)
