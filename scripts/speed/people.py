"""What each person who signs in costs a broker."""

import json
import os
import socket
import statistics
import subprocess
from functools import partial
from unittest.mock import patch

import psutil
from scripts.speed.brokers import NO_MODELS, PLAIN, call
from scripts.speed.calls import KILOBYTE
from scripts.speed.database import postgres, started
from scripts.speed.timing import Run, compare, milliseconds

from flowseal import AsyncClient

_PEOPLE = 50
# The host is never dialled. Naming one gives each person an egress process.
_POLICY = f"""{NO_MODELS}
    people = {{ allowed = ["*@example.org"], calls_per_minute = 100_000 }}
    servers.web = {{ command = {json.dumps(PLAIN)}, network = ["web.example:443"] }}
    servers.bare = {{ command = {json.dumps(PLAIN)}, prefix = "bare_" }}
"""


async def measure(run: Run) -> None:
    url, _ = await postgres(run)
    chain, key = str(run.folder / "chain.pem"), str(run.folder / "key.pem")
    made = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=broker", "-out", chain]
    made += ["-keyout", key, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(made, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        at = f"127.0.0.1:{listener.getsockname()[1]}"
    broker = await started(
        run, "one", _POLICY, database=url, listen=at, tls_cert=chain, tls_key=key
    )
    process, clients = psutil.Process(broker.admin.status().pid), list[AsyncClient]()

    async def arrive() -> None:
        person = f"p{len(clients)}@example.org"
        token = broker.admin.issue_person_token(person, seconds=3600).token
        with patch.dict(os.environ, FLOWSEAL_URL=f"grpcs://{at}", FLOWSEAL_CA_FILE=chain):
            clients.append(await run.stack.enter_async_context(AsyncClient("s", token=token)))
        await call(clients[-1], "echo", **KILOBYTE)

    def mebibytes() -> list[float]:
        sizes = [one.memory_full_info().pss for one in (process, *process.children(recursive=True))]
        return [sizes[0] / 2**20, sum(sizes) / 2**20]

    await arrive()
    before = mebibytes()
    times = [await milliseconds(arrive) for _ in range(_PEOPLE)]
    own, whole = ((b - a) / _PEOPLE for a, b in zip(before, mebibytes(), strict=True))
    print(f"A new person's first result, with their sandbox: {statistics.median(times):.0f} ms")
    print(f"A person: {own:.2f} MiB in the broker, {whole:.0f} with a trivial tool and its egress")
    remote = partial(call, clients[0], "bare_echo", **KILOBYTE)
    local = partial(call, await broker.session("s"), "bare_echo", **KILOBYTE)
    await compare("A person's call over TLS, over a local one", remote, local, 50 * run.rounds)
