"""Calls on PostgreSQL beside the same on SQLite, and the database's work for each."""

import asyncio
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import asyncpg
import psutil
from scripts.speed.brokers import OFFICE, Broker, call
from scripts.speed.calls import ECHO, KILOBYTE, echo, sdk
from scripts.speed.timing import Run, Work, compare, milliseconds

from flowseal import AsyncClient

# PostgreSQL refuses to run as root. This changes only what it takes itself to be.
_AS_A_USER = ("unshare", "--map-user=1000", "--map-group=1000") * (os.geteuid() == 0)
_POLICY = f'{OFFICE}\n[servers.sdk]\ncommand = {json.dumps(ECHO)}\nprefix = "sdk_"\n'
_COUNTED = 200
_WORK = """SELECT (SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat%'),
    pg_current_wal_insert_lsn() - '0/0'"""

# 10,000 people, each with a few rows in every table that a call reads.
_CROWD = """
SET search_path TO flowseal;
INSERT INTO people (name) SELECT 'p' || n || '@example.org' FROM generate_series(1, 10000) AS n;
CREATE TEMP VIEW few AS SELECT id AS p, n, id * 100 + n + 10000000 AS k, sha256(n::text::bytea) AS d
    FROM people, generate_series(0, 9) AS n WHERE id > 0;
INSERT INTO all_labels SELECT k, '[null, ["anyone"]]' || repeat(' ', n), p FROM few;
INSERT INTO all_records SELECT k, d, k, 'mail.read', 0, true, d, '', '', p FROM few;
INSERT INTO all_sessions SELECT k, 's' || n, 0, 0, '', p FROM few;
INSERT INTO all_taint SELECT k, 0, k, p FROM few;
INSERT INTO all_holdings SELECT 'mail.example:25', k, '', k, p FROM few;
INSERT INTO all_sent SELECT k, 0, 2, '[]', p FROM few;
INSERT INTO all_sent_to SELECT 'person ann@outside.example', k, p FROM few;
INSERT INTO all_traces SELECT d, 'span', k, p FROM few;
INSERT INTO all_words SELECT k, 0, true, 'Hello.', p FROM few;
INSERT INTO all_conversations SELECT n, n, '', '', '', '', false, 0, p FROM few;
INSERT INTO all_log SELECT n + 1, 0, 'allow', '', '', '', '{}', d, p FROM few;
"""


async def postgres(run: Run) -> tuple[str, psutil.Process]:
    """With its default settings, so every flush is real. It is reached over loopback TCP."""
    found = shutil.which("postgres", path=f".cache/bin:{os.environ['PATH']}")
    if found is None:
        raise SystemExit("This needs PostgreSQL. Run scripts/setup --tests.")
    programs, data = Path(found).resolve().parent, run.folder / "data"
    made = [*_AS_A_USER, str(programs / "initdb"), "-N", "-U", "flowseal", "-E", "UTF8", str(data)]
    subprocess.run(made, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*_AS_A_USER, str(programs / "postgres"), "-D", str(data), "-k", "", "-p", str(port)]
    command += ["-h", "127.0.0.1", "--shared_preload_libraries=pg_stat_statements"]
    server = run.stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    run.stack.callback(server.send_signal, signal.SIGINT)
    url = f"postgresql://flowseal@127.0.0.1:{port}/postgres"
    while server.poll() is None:
        with suppress(OSError, asyncpg.CannotConnectNowError):
            connection = await asyncpg.connect(url)
            await connection.execute("CREATE EXTENSION pg_stat_statements")
            await connection.close()
            return url, psutil.Process(server.pid)
        await asyncio.sleep(0.1)
    raise SystemExit("PostgreSQL did not start.")


async def started(run: Run, name: str, policy: str, **variables: str) -> Broker:
    with patch.dict(os.environ, {f"FLOWSEAL_{key.upper()}": v for key, v in variables.items()}):
        await (broker := Broker(run, name, policy)).session("first")
    return broker


async def _kinds(run: Run, broker: Broker) -> dict[str, Work]:
    gateway = await run.stack.enter_async_context(sdk(broker.command("mcp")))
    plain, reader, writer = [await broker.session(name) for name in ("plain", "reader", "writer")]
    await call(writer, "inbox", first=0, count=20)
    await call(writer, "send", to="ann@outside.example", text="Are you free on Monday?")
    numbers = itertools.count(100)

    async def read_new() -> None:
        await call(reader, "inbox", first=next(numbers), count=1)

    return {
        "1 KB through the gateway": partial(echo, gateway, "sdk_echo"),
        "1 KB through the Python client": partial(call, plain, "sdk_echo", **KILOBYTE),
        "The same to a server that costs nothing": partial(call, plain, "bare_echo", **KILOBYTE),
        "A read of a new private record": read_new,
        "A mail to a trusted reader": partial(_mail, plain, "bo@family.example"),
        "A checked mail to an outsider": partial(_mail, writer, "ann@outside.example"),
    }


async def _mail(client: AsyncClient, to: str) -> None:
    await call(client, "send", to=to, text="The bakery opens at eight.")


def _cpu_milliseconds(process: psutil.Process, *, with_children: bool) -> float:
    processes = [process, *(process.children() if with_children else ())]
    stats = (Path(f"/proc/{one.pid}/schedstat").read_text() for one in processes)
    return sum(int(line.split()[0]) for line in stats) / 1e6


async def _count(url: str, cpu: Callable[[], list[float]], kinds: dict[str, Work]) -> None:
    connection = await asyncpg.connect(url)

    async def so_far() -> list[float]:
        return [*map(float, (await connection.fetch(_WORK))[0]), *cpu()]

    for title, work in kinds.items():
        before = await so_far()
        for _ in range(_COUNTED):
            await work()
        spent = [(b - a) / _COUNTED for a, b in zip(before, await so_far(), strict=True)]
        print(
            "{}: {:.1f} statements, {:.0f} bytes of WAL, {:.2f} ms of the database's processor, "
            "{:.2f} of the broker's".format(title, *spent)
        )
    await connection.close()


async def measure(run: Run) -> None:
    url, server = await postgres(run)
    sqlite = await started(run, "sqlite", _POLICY, database="")
    shared, other = [await started(run, name, _POLICY, database=url) for name in ("one", "two")]
    connection = await asyncpg.connect(url)
    await connection.execute(_CROWD)
    await connection.execute("VACUUM ANALYZE")
    await connection.execute("CHECKPOINT")
    await connection.close()
    theirs, ours = await _kinds(run, sqlite), await _kinds(run, shared)
    for title, work in ours.items():
        await compare(f"{title}, PostgreSQL over SQLite", work, theirs[title], 50 * run.rounds)

    broker = psutil.Process(shared.admin.status().pid)

    def cpu() -> list[float]:
        return [_cpu_milliseconds(one, with_children=one is server) for one in (server, broker)]

    await _count(url, cpu, ours)

    async def mails(client: AsyncClient) -> None:
        for _ in range(_COUNTED):
            await _mail(client, "bo@family.example")

    writers = [await one.session(f"w{n}") for n, one in enumerate((shared, other) * 2)]
    await asyncio.gather(*(_mail(one, "bo@family.example") for one in writers))
    spent = await milliseconds(lambda: asyncio.gather(*map(mails, writers)))
    print(
        f"Writes to one custodian from two brokers: {spent / len(writers) / _COUNTED:.1f} ms each"
    )
