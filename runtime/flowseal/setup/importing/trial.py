"""Learns servers' tool names, by starting each with no network, no secret and nothing writable."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flowseal.messages.errors import SandboxError
from flowseal.policy.model import Policy, Server
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec
from flowseal.wire.upstream import RemoteError, Upstream, UpstreamClosed

TRIAL_SECONDS = 20
_AT_ONCE = 4
_MAX_PAGES = 50


def tool_names(policy: Policy, hidden: Sequence[Path]) -> dict[str, frozenset[str] | None]:
    """By server, without its prefix. None for one that did not answer."""

    async def try_all() -> dict[str, frozenset[str] | None]:
        launcher, turns = Launcher(policy.layers), asyncio.Semaphore(_AT_ONCE)
        await launcher.start()

        async def in_turn(server: Server) -> frozenset[str] | None:
            async with turns:
                return await _try(launcher, server, hidden)

        try:
            names = await asyncio.gather(*map(in_turn, policy.servers.values()))
        finally:
            await launcher.close()
        return dict(zip(policy.servers, names, strict=True))

    try:
        return asyncio.run(try_all())
    except SandboxError:
        return dict.fromkeys(policy.servers)


async def _try(launcher: Launcher, server: Server, hidden: Sequence[Path]) -> frozenset[str] | None:
    if server.adapted:
        return frozenset(server.adapted)
    if not server.confined:
        return None
    spec = Spec(
        name=server.name,
        command=server.command,
        secrets=tuple(secret.name for secret in server.secrets),
        env={**server.env, **{secret.name: "flowseal-trial" for secret in server.secrets}},
        program=server.code,
        read=(*server.read, *server.write),
        hidden=tuple(map(str, hidden)),
        cwd=server.cwd,
        limits=server.limits,
    )
    try:
        sandbox = await launcher.launch(spec)
    except SandboxError:
        return None
    upstream = Upstream(sandbox.stdin, sandbox.stdout, lambda _: None, lambda: None)
    try:
        with suppress(TimeoutError, UpstreamClosed, RemoteError, KeyError, TypeError):
            async with asyncio.timeout(TRIAL_SECONDS):
                return await _list(upstream)
        return None
    finally:
        upstream.close()
        await sandbox.kill()
        os.close(sandbox.stderr)


async def _list(upstream: Upstream) -> frozenset[str]:
    await upstream.handshake()
    names: set[str] = set()
    cursor = None
    for _ in range(_MAX_PAGES if "tools" in upstream.capabilities else 0):
        page = await upstream.request("tools/list", {"cursor": cursor} if cursor else {})
        names.update(str(tool["name"]) for tool in page["tools"])
        if not (cursor := page.get("nextCursor")):
            break
    return frozenset(names)
