"""The reports that reach the broker on a sandbox's own socket, one JSON array a packet.

started  from the fork server, with a pidfd of the sandbox's PID 1
sockets  from PID 1, with the network's sockets; the broker answers once it has attached them
tool     from the tool's process before it is confined; the kernel adds its pid
running  from PID 1, once the tool has been executed, with whether it hears of refused calls
refused  from PID 1, with a call's id and a `Refused`; the broker answers with the id
failed   from any of them, with the reason
exited   from PID 1, with the tool's status
ended    from PID 1, with its reason for ending the tool ("memory", or a phrase)
gone     from the fork server, when nothing is left, with the limits that were hit
"""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress

PACKET_BYTES = 1 << 16


def report(channel: socket.socket, kind: str, detail: object, fds: Sequence[int] = ()) -> None:
    # A broker that has hung up needs no report, and its hanging up ends the sandbox.
    with suppress(ConnectionError):
        socket.send_fds(channel, [json.dumps([kind, detail]).encode()], fds)
