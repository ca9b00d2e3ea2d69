"""Connects to PostgreSQL, and words its failures. No message has the password."""

import asyncio
import os
import re
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

import asyncpg

from flowseal.messages.errors import UsageError

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

LOCKS = int.from_bytes(b"FLSL")  # the first key of our advisory locks, and the next two
STATEMENT_SECONDS = 120
FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
    AttributeError,  # asyncpg's, if we end a connection between preparing a statement and its run
)
# The database is away, or is no longer the one that takes writes.
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.TargetServerAttributeNotMatched,
)

_BAD_URL = (
    "FLOWSEAL_DATABASE must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, with any of "
    "@ : / ? # % in the password percent-encoded."
)
# These are libpq's, and the driver would send them to the server. The lease has their job.
_SETTLED_HERE = re.compile(r"(?<=[?&])(?:connect_timeout|keepalives\w*)=\d+(?:&|$)")
_T = TypeVar("_T")


def shown(url: str) -> str:
    """The host and the database's name. Refuses a URL in which those might be the password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UsageError(_BAD_URL) from None
    if parts.scheme not in ("postgresql", "postgres") or "@" in parts.path + parts.fragment:
        raise UsageError(_BAD_URL)
    if parts.netloc.count("@") > 1 or ("@" in parts.query and not parts.path):
        raise UsageError(_BAD_URL)
    return f"the database {parts.netloc.rpartition('@')[2]}{parts.path}".strip()


async def connect(url: str, seconds: float, **settings: str) -> Connection:
    """It waits so many seconds."""
    defaults = {
        "application_name": "flowseal",
        "search_path": "flowseal",
        "default_transaction_isolation": "read committed",
        "synchronous_commit": "on",  # whatever the server would choose
        "jit": "off",
        # Each statement is planned once, and its plan must last while a small table grows.
        "plan_cache_mode": "force_generic_plan",
        "enable_seqscan": "off",
        "tcp_keepalives_idle": "30",
    }
    try:
        connection = await asyncpg.connect(
            _SETTLED_HERE.sub("", url).rstrip("?&"),
            timeout=seconds,
            command_timeout=STATEMENT_SECONDS,
            statement_cache_size=256,
            max_cached_statement_lifetime=0,
            server_settings=defaults | settings,
        )
    except asyncpg.ClientConfigurationError as error:
        raise UsageError(f"FLOWSEAL_DATABASE cannot be used: {error}") from None
    except (ValueError, OverflowError, IndexError):
        raise UsageError(_BAD_URL) from None
    for kind, coders in ("text", (_escaped, _unescaped)), ("bytea", (_bytes, bytes)):
        encoder, decoder = coders
        await connection.set_type_codec(
            kind, schema="pg_catalog", encoder=encoder, decoder=decoder, format="binary"
        )
    return connection


def cause_of(error: BaseException) -> str:
    """It may reach an agent, so it has no address, and no value from a statement."""
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, OSError):
        is_plain = type(error).__module__ == "builtins" and error.errno and error.errno > 0
        return os.strerror(error.errno or 0) if is_plain else error.strerror or "no connection"
    if isinstance(error, asyncpg.InternalClientError):  # as when the server is hanging up
        return "the connection was lost"
    if isinstance(error, asyncpg.DataError):
        return "a value cannot be stored"
    return str(error).partition("\n")[0]


def away(why: str) -> str:
    return (
        f"The broker cannot use its database ({why}), so nothing is sent or shown. A call that was "
        "under way may have taken effect. A broker that was serving reconnects by itself."
    )


async def to_its_end(work: Coroutine[Any, Any, _T]) -> _T:
    """A cancellation takes effect at the caller's next wait."""
    task, caller, cancelled = asyncio.ensure_future(work), asyncio.current_task(), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and caller:
        # Later, since whoever cancelled may by then have withdrawn it, as a time-out does.
        caller.get_loop().call_soon(_cancel_again, caller)
    return task.result()


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if task.cancelling():
        task.cancel()
        task.uncancel()


def _escaped(text: str) -> bytes:
    """PostgreSQL's text cannot hold a NUL."""
    return text.encode().replace(b"\1", b"\1\2").replace(b"\0", b"\1\3")


def _unescaped(stored: bytes) -> str:
    if b"\1" in stored:
        stored = re.sub(b"\1(.)", lambda found: b"\1" if found[1] == b"\2" else b"\0", stored)
    return stored.decode()


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value
