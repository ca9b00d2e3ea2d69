"""Examines the database, and makes one that was restored from a backup safe to serve."""

import tempfile
import time
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from flowseal.places.folders import StateFolder
from flowseal.state.log import Log
from flowseal.state.postgres import joining
from flowseal.state.postgres.alone import SERVING, connected, shut_out_brokers
from flowseal.state.postgres.schema import database_id
from flowseal.state.sqlite.backups import RESTORED


@dataclass(frozen=True, slots=True)
class Examined:
    version: str
    brokers: int | None  # None until one has made the tables
    may_create: bool
    is_in_the_clear: bool  # on its way to another machine
    unflushed: tuple[str, ...]  # the settings by which a commit can be lost


async def examine(url: str) -> Examined:
    """Changes nothing."""
    async with connected(url) as connection:
        is_used = await database_id(connection, may_create=False)
        [(version, may_create, is_in_the_clear, unflushed)] = await connection.fetch(
            "SELECT split_part(current_setting('server_version'), ' ', 1), "
            "has_database_privilege(current_database(), 'CREATE') AND NOT pg_is_in_recovery(), "
            "NOT ssl AND client_addr != inet_server_addr(), "
            "ARRAY(SELECT name FROM pg_settings "
            "WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off') "
            "FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE pid = pg_backend_pid()"
        )
        brokers = await connection.fetchval(SERVING) if is_used else None
    return Examined(version, brokers, may_create, bool(is_in_the_clear), tuple(unflushed))


async def withdraw(url: str) -> None:
    """Everybody's tokens and consent, for the reasons in `sqlite/backups.py`."""
    async with connected(url) as connection:
        if await database_id(connection, may_create=False) is None:
            raise joining.unused(url)
        async with connection.transaction():
            await shut_out_brokers(connection, url)
            await connection.execute("DELETE FROM all_tokens; DELETE FROM all_peoples_tokens")
            query = "UPDATE all_consents SET expires = least(expires, $1) WHERE status = ANY($2)"
            await connection.execute(query, time.time(), ["pending", "approved"])
    with tempfile.TemporaryDirectory(prefix="flowseal-") as scratch:
        async with aclosing(await joining.join(url, StateFolder(Path(scratch)))) as database:
            await Log(database).add(RESTORED)
            for name in await database.people():
                await Log(await database.of_person(name)).add(RESTORED)
