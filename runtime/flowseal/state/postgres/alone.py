"""Has the whole database for one transaction, while no broker serves it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flowseal.messages.errors import FlowsealError
from flowseal.state.postgres.connections import FAILURES, LOCKS, Connection, connect, shown
from flowseal.state.postgres.joining import unusable
from flowseal.state.postgres.lease import lease_seconds

# A killed broker leaves its row until its lease ends, and a restored dump has those of its day.
SERVING = (
    "SELECT count(*) FROM brokers WHERE expires > clock_timestamp() AND 'flowseal ' || id IN "
    "(SELECT application_name FROM pg_stat_activity WHERE datname = current_database())"
)


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Connection]:
    """As the policy's user. What was not committed is rolled back."""
    shown(url)
    try:
        connection = await connect(url, lease_seconds(), **{"flowseal.person": "0"})
        try:
            yield connection
        finally:
            connection.terminate()
    except FAILURES as error:
        raise unusable(url, error) from None


async def shut_out_brokers(connection: Connection, url: str) -> str:
    """Until the transaction ends. Gives the database's new id.

    At that, each host drops its sessions' homes, which may know what their sessions now do not.
    """
    await connection.execute(f"SELECT pg_advisory_xact_lock({LOCKS + 2}, 0)")
    await connection.execute("LOCK TABLE brokers IN EXCLUSIVE MODE")
    if count := await connection.fetchval(SERVING):
        brokers = f"{count} brokers serve" if count > 1 else "A broker serves"
        raise FlowsealError(f"{brokers} {shown(url)}, so nothing was changed. Stop them all first.")
    await connection.execute("DELETE FROM brokers")
    return str(await connection.fetchval("UPDATE format SET id = DEFAULT RETURNING id"))
