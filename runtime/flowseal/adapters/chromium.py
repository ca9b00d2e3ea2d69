"""`python chromium.py BROWSER OPTIONS...` becomes that browser, fitted to the sandbox."""

import ctypes
import os
import socket
import struct
import sys

# It calls these whatever its options say, and tells the second the shape of each form.
_HOME = ("update.googleapis.com", "content-autofill.googleapis.com", "clients2.google.com")
OPTIONS = (
    "--no-sandbox",  # its own needs namespaces, which a tool cannot make
    "--disable-gpu",
    "--disable-quic",  # UDP is not relayed
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=" + ", ".join(f"MAP {host} ~NOTFOUND" for host in _HOME),
)

# The numbers of socket, and of bind, listen and close.
_CALLS = {"x86_64": (41, (49, 50, 3)), "aarch64": (198, (200, 201, 57))}
_LOAD, _JEQ, _RET = 0x20, 0x15, 0x06
_NUMBER, _FIRST, _SECOND = 0, 16, 24
_ALLOW, _SKIP_AND_GIVE_ZERO = 0x7FFF0000, 0x00050000
_PR_SET_SECCOMP, _MODE_FILTER = 22, 2


def has_unix_sockets() -> bool:
    try:
        socket.socket(socket.AF_UNIX).close()
    except PermissionError:
        return False
    return True


def _stand_in_for_its_socket() -> None:
    """Chromium aborts unless it can listen for a second copy of itself, which never comes.

    So that one socket is descriptor 0, a silent pipe. A filter can only take calls away.
    """
    silent, other_end = os.pipe()
    os.dup2(silent, 0)
    os.set_inheritable(other_end, True)
    make, uses = _CALLS[os.uname().machine]
    # Its libraries ask for their sockets with flags, and are still refused.
    cases: list[list[tuple[int, int]]] = [
        [(_NUMBER, make), (_FIRST, socket.AF_UNIX), (_SECOND, socket.SOCK_STREAM)],
        *([(_NUMBER, use), (_FIRST, 0)] for use in uses),
    ]
    steps = []
    for tests in cases:
        for index, (field, value) in enumerate(tests):
            steps += [(_LOAD, 0, 0, field), (_JEQ, 0, 2 * (len(tests) - index) - 1, value)]
        steps.append((_RET, 0, 0, _SKIP_AND_GIVE_ZERO))
    steps.append((_RET, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot stand in for the browser's socket")


if __name__ == "__main__":
    if not has_unix_sockets():
        _stand_in_for_its_socket()
    os.execv(sys.argv[1], [sys.argv[1], *OPTIONS, *sys.argv[2:]])
