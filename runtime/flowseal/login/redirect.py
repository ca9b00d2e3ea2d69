"""Sends the user to a login page, and takes the redirect: on loopback, or pasted."""

import asyncio
import os
import shlex
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import parse_qsl, urlsplit

from flowseal.messages.errors import FlowsealError

_MAX_BYTES = 64 << 10
_HEAD = "HTTP/1.1 {}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close\r\n\r\n"
_TAKEN = "flowseal has the answer. You can close this page, and see the result in the terminal."
_FOREIGN = "That address does not carry this login's `state`, so it was ignored."


class Redirect:
    def __init__(self, uri: str, sockets: list[socket.socket]) -> None:
        self.uri, self._sockets = uri, sockets

    @property
    def port(self) -> int:
        return int(self._sockets[0].getsockname()[1])

    async def wait(self, state: str, warn: Callable[[str], None]) -> str:
        """The first address with this state. Any page could send another, so that ends nothing."""
        loop = asyncio.get_running_loop()
        answers: asyncio.Queue[str] = asyncio.Queue()

        def is_answer(address: str) -> bool:
            fields = parse_qsl(address.partition("?")[2].partition("#")[0])
            if fields and ("state", state) not in fields:
                warn(_FOREIGN)
            return ("state", state) in fields

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            # A browser opens spare connections, which are still idle when the command ends.
            with suppress(Exception, asyncio.CancelledError):
                target = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ")[1]
                taken = is_answer(target)
                status, text = ("200 OK", _TAKEN) if taken else ("400 Bad Request", _FOREIGN)
                writer.write((_HEAD.format(status, len(text)) + text).encode())
                if taken:
                    answers.put_nowait(target)
            writer.close()

        def pasted(line: str) -> None:
            if is_answer(line):
                answers.put_nowait(line)

        def read_input() -> None:
            with suppress(OSError, RuntimeError), open(0, "rb", 0, closefd=False) as stream:
                # A job in the background would be stopped for reading its terminal.
                while _may_read(0) and (line := stream.readline(_MAX_BYTES)):
                    loop.call_soon_threadsafe(pasted, line.decode(errors="replace").strip())

        with ExitStack() as serving:
            for sock in self._sockets:
                server = await asyncio.start_server(serve, sock=sock.dup(), limit=_MAX_BYTES)
                serving.callback(server.close)
            threading.Thread(target=read_input, daemon=True).start()
            return await answers.get()


@contextmanager
def listening(uri: str, port: int | None) -> Iterator[Redirect]:
    """On `port`, else on the URI's own, else on a free one."""
    parts = urlsplit(uri)
    port = port or parts.port or 0
    with ExitStack() as stack:

        def listen(address: str, port: int) -> socket.socket:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            return stack.enter_context(socket.create_server((address, port), family=family))

        try:
            sockets = [listen("::1" if parts.hostname == "::1" else "127.0.0.1", port)]
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise FlowsealError(
                f"Its redirect cannot be taken on port {port}: {cause}. "
                "End the program that has it, or choose another with --port."
            ) from None
        port = sockets[0].getsockname()[1]
        if parts.hostname == "localhost":
            with suppress(OSError):
                sockets.append(listen("::1", port))
        name = "[::1]" if parts.hostname == "::1" else parts.hostname
        yield Redirect(parts._replace(netloc=f"{name}:{port}").geturl(), sockets)


def open_browser(url: str) -> None:
    """`webbrowser` would give the terminal to a text browser, and takes no options in $BROWSER."""
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    for command in (os.environ.get("BROWSER") or ("xdg-open" if has_screen else "")).split(":"):
        with suppress(OSError, ValueError):
            if words := shlex.split(command):
                words = [w.replace("%s", url) for w in words] if "%s" in command else [*words, url]
                nowhere = subprocess.DEVNULL
                subprocess.Popen(
                    words, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
                )
                return


def _may_read(descriptor: int) -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    return True
