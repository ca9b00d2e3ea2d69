"""Takes a tool's connection to a database for which the policy has a login."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol

from flowseal.egress.custody import Custody
from flowseal.egress.databases.mysql import Mysql
from flowseal.egress.databases.postgres import Postgres
from flowseal.egress.databases.redis import Redis
from flowseal.egress.databases.visit import Visit, copy
from flowseal.egress.link import Ended, Link, until_first
from flowseal.egress.outlet import Outlet
from flowseal.flow import Host
from flowseal.policy.routes import Denial
from flowseal.sandbox.network.unreached import Unreached

LOGIN_SECONDS = 60


class Speaker(Protocol):
    async def log_in(self) -> Link | None:
        """The connection to the database, or None if the tool has had its last answer."""

    async def carry(self, server: Link) -> None:
        """Passes on what the tool says after that, until it raises Ended."""

    def error(self, text: str) -> bytes:
        """What tells the tool why there was no login."""


_SPEAKERS: dict[str, Callable[[Visit], Speaker]] = {
    "postgres": Postgres,
    "mysql": Mysql,
    "redis": Redis,
}


async def serve_database(
    sock: socket.socket,
    host: Host,
    outlet: Outlet,
    custody: Custody,
    report: Callable[[Denial], None],
) -> None:
    """The caller closes `sock`."""
    with ExitStack() as sockets:
        visit = Visit(Link(sock), host, outlet, custody, sockets)
        speaker = _SPEAKERS[custody.terms.schemes[host]](visit)
        try:
            server = await _log_in(visit, speaker)
        except Unreached as refused:
            report(refused.denial)
            with suppress(Ended):
                await visit.tool.send(speaker.error(f"flowseal: {refused.denial}"))
        else:
            try:
                if server:
                    await until_first(copy(server, visit.tool), _carry(speaker, server))
            except Ended as ended:
                if ended.error:
                    return
            except Unreached as refused:
                report(refused.denial)
                return
        await visit.tool.say_goodbye()


async def _log_in(visit: Visit, speaker: Speaker) -> Link | None:
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            return await speaker.log_in()
    except TimeoutError:
        cause = f"took over {LOGIN_SECONDS} s"
    except Ended as ended:
        if ended.link is visit.tool:
            return None
        cause = "was cut off by the database"
    raise visit.refusal(f"the login {cause}", "check the scheme, port and sslmode in `custodians`")


async def _carry(speaker: Speaker, server: Link) -> None:
    try:
        await speaker.carry(server)
    except Ended as ended:
        if ended.error and ended.link is not server:
            raise
    # The database may still have answers to give, or the reason why it hung up.
    await server.say_goodbye()
    await asyncio.Event().wait()
