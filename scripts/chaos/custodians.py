"""The mock mail service and wiki. They note each request, and label a record as asked."""

import asyncio
import json
import re
import time
from contextlib import suppress
from functools import partial

from scripts.chaos import network
from scripts.chaos.history import WRITES, Arrival, History

PORTS = {"mail": 8001, "wiki": 8002}


class Custodians:
    def __init__(self, history: History, secrets: dict[str, str]) -> None:
        """`secrets` has each person's."""
        self._history = history
        self._holders = {f"Bearer {secret}": person for person, secret in secrets.items()}
        self.drafts: set[str] = set()  # the nonces of those that are saved
        # The broker of each request under way, and whether all of it has come.
        self.callers: dict[asyncio.StreamWriter, tuple[int, bool]] = {}

    async def start(self) -> None:
        for name, port in PORTS.items():
            address = network.SERVICES["custodians"]
            await asyncio.start_server(partial(self._serve, name), address, port)

    async def _serve(
        self, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        broker = network.broker_at(writer.get_extra_info("peername")[0])
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            fields = {k.lower(): v for k, v in re.findall(r"(\S+): (.*)\r", head)}
            if float(fields["x-waits"]):
                self.callers[writer] = broker, False
            given = json.loads(await reader.readexactly(int(fields["content-length"])))
            tool, nonce, now = head.split()[1][1:], given["nonce"], time.time()
            to = tuple(given.get("to", ()))
            arrival = Arrival(name, tool, nonce, broker, given["began"], now, now, to)
            arrival.secret_of = self._holders.get(fields.get("authorization", ""), "nobody")
            self._history.arrivals.append(arrival)
            self.callers[writer] = broker, True
            if tool == "save_draft":
                self.drafts.add(nonce)
            await _linger(arrival, given.get("custodian_waits", 0), reader)
            record = {"text": nonce} | {k: given[k] for k in ("owner", "readers") if k in given}
            body = "ok\n" if tool in WRITES else f"{json.dumps(record)}\n"
            writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        self.callers.pop(writer, None)
        writer.close()


async def _linger(arrival: Arrival, seconds: float, reader: asyncio.StreamReader) -> None:
    """Its end is the last time after which its connection was still seen to be open."""
    while (before := time.time()) < arrival.start + seconds:
        await asyncio.sleep(0.01)
        if reader.at_eof() or reader.exception():
            return
        arrival.end = before
