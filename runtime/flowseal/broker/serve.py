"""Runs the broker on its sockets until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_health.v1.health import aio as health

from flowseal.broker.assembly import Variation
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.https import serving_https
from flowseal.broker.network.listener import Listener
from flowseal.broker.network.ports import Ports
from flowseal.broker.people import People
from flowseal.broker.recovery import keep_in_step
from flowseal.broker.rpc.admin import AdminService
from flowseal.broker.rpc.agent import AgentService
from flowseal.broker.rpc.hooks import HookService
from flowseal.broker.rpc.sign_in import SignInService
from flowseal.broker.rpc.statuses import SIZES
from flowseal.broker.sessions import retention
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.places.folders import StateFolder, socket_target
from flowseal.policy.model import Policy
from flowseal.state.folder import claim
from flowseal.state.tables import open_state
from flowseal.v1.admin_pb2_grpc import add_AdminServicer_to_server
from flowseal.v1.agent_pb2_grpc import add_AgentServicer_to_server
from flowseal.v1.sign_in_pb2_grpc import add_SignInServicer_to_server

_LAST_REPLIES_SECONDS = 0.1
_WAITING_HOOKS = 1024

log = logging.getLogger("flowseal")


def serve(
    policy: Policy,
    folder: StateFolder,
    variation: Variation | None = None,
    shared_socket: Path | None = None,
    ports: Ports | None = None,
    drain_seconds: float | None = None,
) -> None:
    """`shared_socket` is a second agent socket, which any user who has a token can use."""

    chosen = ports or Ports()
    serving: list[Lifetime] = []  # from when every socket listens

    async def with_state() -> None:
        async with _monitor(chosen, serving), open_state(folder) as state:
            with suppress(OSError):
                sign()
            lifetime = Lifetime(folder, state, variation or Variation())
            await _serve(
                policy, lifetime, hook_socket, shared_socket, chosen, drain_seconds, serving.append
            )

    with claim(folder) as sign, _open_for_hooks(folder.hook_socket) as hook_socket:
        asyncio.run(with_state())


def _monitor(ports: Ports, serving: list[Lifetime]) -> AbstractAsyncContextManager[None]:
    if ports.monitor is None:
        return nullcontext()
    from flowseal.broker.monitor import Monitor  # slow to import

    monitor = Monitor(lambda: [one for own in serving for one in (own, *own.guests)])
    return monitor.listening(ports.monitor)


async def _serve(
    policy: Policy,
    lifetime: Lifetime,
    hook_socket: socket.socket,
    shared_socket: Path | None,
    ports: Ports,
    drain_seconds: float | None,
    on_ready: Callable[[Lifetime], None],
) -> None:
    loop = asyncio.get_running_loop()
    tasks: set[asyncio.Task[None]] = set()

    def hang_up() -> None:
        tasks.add(task := asyncio.create_task(_reload(lifetime)))
        task.add_done_callback(tasks.discard)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, lifetime.stopping.set)
    async with AsyncExitStack() as sockets:
        try:
            await lifetime.open(policy)
            loop.add_signal_handler(signal.SIGHUP, hang_up)
            await retention.sweep(lifetime)
            sockets.callback(asyncio.create_task(retention.keep_up(lifetime)).cancel)
            sockets.callback(asyncio.create_task(keep_in_step(lifetime)).cancel)

            checks = await _listen(lifetime, hook_socket, shared_socket, ports, sockets)
            on_ready(lifetime)
            log.info("ready: policy %s, state %s", policy.path, lifetime.folder.path)
            _tell_systemd("READY=1")

            await lifetime.stopping.wait()
            _tell_systemd("STOPPING=1")
            for check in checks:
                await check.enter_graceful_shutdown()
        finally:
            await lifetime.close(drain_seconds)
    # gRPC prints a traceback for any handler that has not unwound when the loop ends.
    if unwinding := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(unwinding, timeout=1)
    if lifetime.lost is not None:
        raise lifetime.lost
    log.info("stopped")


async def _reload(lifetime: Lifetime) -> None:
    _tell_systemd(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
    try:
        await lifetime.reload()
    except FlowsealError as error:
        log.error("the old policy stays in force:\n%s", error)
    _tell_systemd("READY=1")


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            abstract = address.startswith("@")
            notices.sendto(
                message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if abstract else address
            )


def _refuse_if_taken(path: Path) -> None:
    """gRPC would silently take over a live socket, and only a dead one may be replaced."""
    if os.path.lexists(path):
        with socket.socket(socket.AF_UNIX) as probe:
            if not stat.S_ISSOCK(path.lstat().st_mode) or probe.connect_ex(str(path)) == 0:
                raise UsageError(f"{path} is in use. Choose another path for --socket.")


def _bind(server: grpc.aio.Server, path: Path, mode: int, sockets: AsyncExitStack) -> None:
    path.unlink(missing_ok=True)
    try:
        server.add_insecure_port(socket_target(path))
    except RuntimeError as error:
        raise _cannot_listen(path) from error
    sockets.callback(path.unlink, missing_ok=True)
    path.chmod(mode)


@contextmanager
def _open_for_hooks(path: Path) -> Iterator[socket.socket]:
    """A hook denies if it cannot connect, so from now on it waits for the broker to be ready."""
    path.unlink(missing_ok=True)
    try:
        with socket.socket(socket.AF_UNIX) as listening:
            try:
                listening.bind(socket_target(path).removeprefix("unix:"))
            except OSError as error:
                raise _cannot_listen(path) from error
            path.chmod(0o600)
            listening.listen(_WAITING_HOOKS)
            yield listening
    finally:
        path.unlink(missing_ok=True)


def _cannot_listen(path: Path) -> FlowsealError:
    return FlowsealError(f"Cannot listen on {path}. Its folder must exist, on a local file system.")


async def _listen(
    lifetime: Lifetime,
    hook_socket: socket.socket,
    shared_socket: Path | None,
    ports: Ports,
    sockets: AsyncExitStack,
) -> list[health.HealthServicer]:
    """Each service has a server of its own, so that no socket leads to another's methods."""
    folder, hooks, people = lifetime.folder, HookService(lifetime), People(lifetime)
    with suppress(FlowsealError):  # the first decision tries again
        await hooks.catch_up()
    sockets.callback(asyncio.create_task(hooks.keep_up()).cancel)
    sign_in, admin, agent = (grpc.aio.server(options=SIZES) for _ in range(3))
    add_SignInServicer_to_server(SignInService(lifetime), sign_in)
    add_AdminServicer_to_server(AdminService(lifetime, people), admin)
    add_AgentServicer_to_server(AgentService(lifetime, hooks), agent)
    listener = Listener(lifetime, people, hooks)
    if ports.listen and ports.tls:
        from flowseal.broker.network.tls import server_credentials  # slow to import

        listener.listen(ports.listen, server_credentials(ports.tls))
    if shared_socket is not None:
        _refuse_if_taken(shared_socket)
        _bind(agent, shared_socket, 0o666, sockets)
    # Clients wait for the agent socket, so it is the last to listen and the first to stop. None
    # answers until all listen, so whoever has had an answer can use any of them.
    hooked = await asyncio.start_unix_server(hooks.serve, sock=hook_socket, backlog=_WAITING_HOOKS)
    sockets.callback(hooks.hang_up)
    sockets.callback(hooked.close)
    _bind(sign_in, folder.sign_in_socket, 0o600, sockets)
    _bind(admin, folder.admin_socket, 0o600, sockets)
    _bind(listener.server, folder.people_socket, 0o600, sockets)
    _bind(agent, folder.agent_socket, 0o600, sockets)
    await listener.server.start()
    sockets.callback(asyncio.create_task(listener.close_at_stop()).cancel)
    sockets.push_async_callback(listener.server.stop, _LAST_REPLIES_SECONDS)
    if ports.mcp and ports.tls:
        https = serving_https(ports.mcp, ports.tls, folder, lifetime.stopping)
        await sockets.enter_async_context(https)
    checks = []
    for server, service in ((sign_in, "SignIn"), (admin, "Admin"), (agent, "Agent")):
        checks.append(check := health.HealthServicer())
        await check.set(f"flowseal.v1.{service}", health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(check, server)
        await server.start()
        sockets.push_async_callback(server.stop, _LAST_REPLIES_SECONDS)
    return checks
