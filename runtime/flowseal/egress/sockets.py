"""How egress sets up and waits on each TCP connection, a tool's or a host's."""

import asyncio
import socket
import struct

_KEEPALIVE_SECONDS = 60


def reset_on_close(sock: socket.socket, reset: bool = True) -> None:
    """An end of file would pass a cut-off stream for a whole one."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def tune(sock: socket.socket) -> None:
    """Small writes go out at once, and a peer that vanishes is noticed."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)


async def readable(sock: socket.socket) -> None:
    """Reads nothing: `sock_recv` loses what it has read if it is cancelled before it resumes."""
    loop, descriptor, ready = asyncio.get_running_loop(), sock.fileno(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
