"""A PostgreSQL server, and what the checker reads from it, past any broker."""

import asyncio
import json
import shutil
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import asyncpg
from scripts.chaos import network, processes
from scripts.chaos.history import NEWS, NONCE, PEOPLE, Allowance, History, Sighting

from flowseal.flow import Label
from flowseal.state.damage import whole_text
from flowseal.state.spelling import read_label

URL = f"postgresql://flowseal@{network.SERVICES['database']}/postgres"
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# PostgreSQL refuses to run as root. This changes only what it takes itself to be.
_AS_A_USER = ("unshare", "--map-user=1000", "--map-group=1000")
_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_RECORD = "r.digest, convert_to(l.spelling, 'UTF8') AS spelling, r.readable, r.text"
_LABELLED = "all_records r JOIN all_labels l ON l.id = r.label JOIN people p ON p.id = r.person"
_PERSON = f"coalesce(p.name, '{PEOPLE[0]}')"


class Database:
    def __init__(self, folder: Path) -> None:
        self._data, self._log = folder / "database", folder / "logs/database.log"
        self._programs = Path(shutil.which("postgres") or "").resolve().parent
        self._process: subprocess.Popen[bytes]

    def create(self) -> None:
        options = ["-N", "-U", "flowseal", "-E", "UTF8", "--locale=C", str(self._data)]
        made = processes.start([*_AS_A_USER, str(self._programs / "initdb"), *options], self._log)
        if made.wait():
            raise SystemExit(f"initdb failed:\n{self._log.read_text()}")
        (self._data / "pg_hba.conf").write_text("host all all all trust\n")

    async def start(self) -> None:
        """Returns once it answers. It refuses to start until the last one's processes are gone."""
        command = [*_AS_A_USER, str(self._programs / "postgres"), "-D", str(self._data), "-k", ""]
        command += ["-h", network.SERVICES["database"], "--fsync=on"]
        self._process, until = processes.start(command, self._log), time.monotonic() + 120
        while time.monotonic() < until:
            await asyncio.sleep(0.1)
            if self._process.poll() is not None:
                self._process = processes.start(command, self._log)
            try:
                async with _connected():
                    return
            except FAILURES:
                continue
        raise SystemExit(f"PostgreSQL did not start:\n{self._log.read_text()[-2000:]}")

    async def stop(self, mode: str) -> None:
        """`mode` is "fast", "immediate" or "kill"."""
        if mode in _SIGNALS:
            self._process.send_signal(_SIGNALS[mode])
        else:
            processes.tell(processes.freeze(self._process, whole_tree=True), signal.SIGKILL)
        await processes.ended(self._process)


@asynccontextmanager
async def _connected() -> AsyncIterator[Any]:
    connection = await asyncpg.connect(
        URL, ssl=False, timeout=5, command_timeout=60, server_settings={"search_path": "flowseal"}
    )
    try:
        yield connection
        await connection.close()
    finally:
        connection.terminate()


async def sight(places: Iterable[tuple[str, str]]) -> list[Sighting]:
    query = (
        f"SELECT {_RECORD} FROM {_LABELLED} JOIN all_taint t ON t.record = r.id "
        "JOIN all_sessions s ON s.id = t.session AND s.person = p.id "
        f"WHERE {_PERSON} = $1 AND s.name = $2"
    )
    sightings = []
    async with _connected() as connection:
        for person, session in places:
            start, rows = time.time(), await connection.fetch(query, person, session)
            sightings.append(Sighting(person, session, start, time.time(), _labels(rows)))
    return sightings


async def read_into(history: History) -> None:
    history.sightings += await sight(sorted({call.place for call in history.calls}))
    async with _connected() as connection:
        for person in PEOPLE:
            query = f"SELECT {_RECORD} FROM {_LABELLED} WHERE {_PERSON} = $1"
            history.records[person] = _labels(await connection.fetch(query, person))
        for person, session, tool, detail, at in await connection.fetch(
            f"SELECT {_PERSON}, session, call, detail, at FROM all_log "
            "JOIN people p ON p.id = person WHERE event = 'allow'"
        ):
            to = tuple(json.loads(detail).get("audience", ()))
            history.allowances.append(Allowance(person, session, tool, to, at))


def _labels(rows: Iterable[Any]) -> dict[str, Label]:
    """By the nonce in each record's text. One that was stored under two labels has neither."""
    found: dict[str, Label] = {}
    for row in rows:
        text, label = (whole_text(*row) or b"").decode(), read_label(row["spelling"].decode())
        for nonce in (*NONCE.findall(text), *NEWS.findall(text)):
            found[nonce] = label if found.get(nonce, label) == label else Label()
    return found
