"""Keeps the owners' page running in a sandbox, and answers the visits that it passes on."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing, suppress

from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable
from flowseal.owner_page import messages
from flowseal.owner_page.messages import View, Visit
from flowseal.policy.limits import MIB, Limits
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.own_code import command_for, import_roots, package_folders
from flowseal.sandbox.spec import Spec

START_SECONDS = 30
_RESTART_SECONDS, _RETRY_SECONDS = 1, 30

log = logging.getLogger("flowseal")


def page_spec(hidden: tuple[str, ...]) -> Spec:
    packages = "flowseal", "h11"
    return Spec(
        name="the owners' page",
        command=command_for("flowseal.owner_page.process", import_roots(packages)),
        program=package_folders(packages),
        hidden=hidden,
        limits=Limits(memory=256 * MIB, processes=4, scratch=MIB),
    )


async def listeners_at(name: str, port: int) -> list[socket.socket]:
    """One for each of the name's addresses. The broker never accepts from them."""
    loop = asyncio.get_running_loop()
    bound = await loop.create_server(asyncio.Protocol, name, port, start_serving=False)
    with closing(bound):
        listeners = [one.dup() for one in bound.sockets]
    for listener in listeners:
        listener.listen()
    return listeners


class Page:
    """Owns the listeners, so that visitors wait there while a page that has ended is replaced."""

    def __init__(
        self,
        launcher: Launcher,
        spec: Spec,
        listeners: list[socket.socket],
        respond: Callable[[Visit], Awaitable[View]],
    ) -> None:
        self._launcher, self._spec, self._listeners = launcher, spec, listeners
        self._respond = respond
        self._process = AsyncExitStack()
        self._keeping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._keeping = asyncio.create_task(self._keep(*await self._launch()))

    async def close(self) -> None:
        """Returns once the port is free."""
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
        await self._process.aclose()
        for listener in self._listeners:
            listener.close()

    async def _launch(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(ours, [b"!"], [one.fileno() for one in self._listeners])
            visits, views = await asyncio.open_unix_connection(
                sock=ours, limit=messages.MAX_VISIT_BYTES
            )
            self._process.callback(views.transport.abort)
            sandbox = await self._launcher.launch(self._spec, streams=[theirs.fileno()] * 3)
        self._process.push_async_callback(sandbox.kill)
        for unused in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
            os.close(unused)
        said = b""
        with suppress(OSError, ValueError):
            async with asyncio.timeout(START_SECONDS):
                while line := await visits.readline():
                    if line == messages.READY:
                        return visits, views
                    said = line
        cause = printable(said.decode(errors="replace").strip()) or "it said nothing"
        raise FlowsealError(f"cannot start {self._spec.name}: {cause}")

    async def _keep(self, visits: asyncio.StreamReader, views: asyncio.StreamWriter) -> None:
        while True:
            try:
                await self._answer(visits, views)
                log.warning("the owners' page ended or sent nonsense, so another is started")
            except Exception:
                log.exception("a visit to the owners' page failed inside the broker")
            visits, views = await self._replace()

    async def _answer(self, visits: asyncio.StreamReader, views: asyncio.StreamWriter) -> None:
        while True:
            try:
                await views.drain()
                visit = messages.decode_visit(await visits.readline())
            except (OSError, ValueError):
                return
            began = time.monotonic()
            views.write(messages.encode(await self._respond(visit)))
            # Resting as long as it worked leaves calls at least half of the broker's time.
            await asyncio.sleep(time.monotonic() - began)

    async def _replace(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        pause = _RESTART_SECONDS
        while True:
            await self._process.aclose()
            await asyncio.sleep(pause)
            try:
                return await self._launch()
            except (FlowsealError, OSError) as error:
                log.error("%s; it is tried again in %d seconds", error, _RETRY_SECONDS)
                pause = _RETRY_SECONDS
