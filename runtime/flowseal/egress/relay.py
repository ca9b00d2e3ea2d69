"""Carries bytes both ways, unread, between a tool and a host."""

import asyncio
import fcntl
import os
import socket
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from flowseal.egress.outlet import Outlet
from flowseal.egress.sockets import reset_on_close, tune
from flowseal.flow.parties import Host
from flowseal.sandbox.network.unreached import failure

_CHUNK = 512 * 1024
_OPENING = 16 * 1024
_FLUSH_SECONDS = 1.0
_PROBE_SECONDS = 30

_Check = Callable[[bytes], None]


class _Broken(Exception):
    def __init__(self, sock: socket.socket, error: OSError) -> None:
        self.sock = sock
        self.error = error


async def relay(tool: socket.socket, host: Host, outlet: Outlet) -> None:
    """Returns when both sides have finished, or the tool has gone. Raises Unreached."""
    with await outlet.connect(host) as upstream:
        reset_on_close(upstream)
        tune(tool)
        tune(upstream)
        try:
            await _exchange(tool, upstream, partial(outlet.check_opening, host))
        except _Broken as broken:
            if broken.sock is upstream:
                raise failure(host, "the connection broke", broken.error) from None
        else:
            reset_on_close(tool, False)
            reset_on_close(upstream, False)


async def _exchange(tool: socket.socket, upstream: socket.socket, check: _Check) -> None:
    broken: set[socket.socket] = set()
    copies = {
        tool: asyncio.create_task(_copy(tool, upstream, broken, check)),
        upstream: asyncio.create_task(_copy(upstream, tool, broken, None)),
    }
    try:
        running = set(copies.values())
        while running:
            done, running = await asyncio.wait(
                running, timeout=_PROBE_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            for copy in done:
                copy.result()
            # Nothing reads a side that has finished sending, so its death would go unseen.
            for source, copy in copies.items():
                if copy.done() and not done:
                    _check_alive(source)
    except _Broken as fault:
        # What a side said before it broke, such as why, still goes to the other.
        with suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                await asyncio.wait([copies[fault.sock]])
                await _sent(upstream if fault.sock is tool else tool)
        raise
    finally:
        for copy in copies.values():
            copy.cancel()
        await asyncio.gather(*copies.values(), return_exceptions=True)


async def _copy(
    source: socket.socket, sink: socket.socket, broken: set[socket.socket], check: _Check | None
) -> None:
    loop, opening = asyncio.get_running_loop(), b""
    while True:
        try:
            data = await loop.sock_recv(source, _CHUNK)
        except OSError as error:
            raise _Broken(source, error) from None
        if check and len(opening) < _OPENING:
            check(opening := opening + data[:_OPENING])
        try:
            if data:
                await loop.sock_sendall(sink, data)
            elif source not in broken:
                sink.shutdown(socket.SHUT_WR)
        except OSError as error:
            # This call took the socket's one error, so its reader will see a plain end of file.
            broken.add(sink)
            raise _Broken(sink, error) from None
        if not data:
            return
        # Neither call yields while both sockets are ready.
        await asyncio.sleep(0)


def _check_alive(sock: socket.socket) -> None:
    if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise _Broken(sock, OSError(code, os.strerror(code)))


async def _sent(sock: socket.socket) -> None:
    while any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4))):
        await asyncio.sleep(0.01)
