"""Sets a broker with ten times the message, the records or the log beside one without.

The broker's memory is what it takes beyond what it took before the work.
"""

import asyncio
import itertools
import subprocess
import sys
from functools import partial

from scripts.speed.brokers import NO_MODELS, OFFICE, Broker, call
from scripts.speed.timing import Run, compare, milliseconds, show

from flowseal import AsyncClient
from flowseal.state.log import Entry
from flowseal.state.tables import open_state

_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""

_numbers = itertools.count()


async def _warm(run: Run, name: str) -> tuple[Broker, AsyncClient, float]:
    broker = Broker(run, name, NO_MODELS + OFFICE)
    client = await broker.session("main")
    for tool in ("bare_echo", "echo"):
        await call(client, tool, text="warm")
    return broker, client, broker.mebibytes("VmRSS")


async def _echo(client: AsyncClient, tool: str, text: str) -> None:
    await call(client, tool, text=f"{next(_numbers)} {text}")


async def messages(run: Run) -> None:
    for tool, kind in (("bare_echo", "an echo"), ("echo", "an echo kept as a record")):
        brokers, works = [], []
        for size in (10**7, 10**6):
            broker, client, before = await _warm(run, f"{tool}{size}")
            brokers.append((broker, before))
            works.append(partial(_echo, client, tool, "some text " * (size // 10)))
        await compare(f"10 MB over 1 MB, {kind}", works[0], works[1], 2 * run.rounds)
        large, small = (broker.mebibytes("VmHWM") - before for broker, before in brokers)
        show("  the broker's memory", large, small, "MiB")


async def _read_inbox(client: AsyncClient, count: int) -> None:
    for first in range(0, count, 100):
        await call(client, "inbox", first=first, count=100)


async def records(run: Run) -> None:
    """Each owner has four records."""
    clients, taken, memory = [], [], []
    for count in (20_000, 2_000):
        broker, client, before = await _warm(run, str(count))
        clients.append(client)
        taken.append(await milliseconds(partial(_read_inbox, client, count)))
        memory.append(broker.mebibytes("VmRSS") - before)
    show("20,000 records over 2,000, reading them", taken[0], taken[1], "ms")
    show("  the broker's memory", memory[0], memory[1], "MiB")
    for title, tool, arguments in (
        ("a call that nobody hears", "bare_echo", {"text": "hello"}),
        ("a read", "echo", {"text": "hello"}),
        ("a write to a reader", "send", {"to": "ann@family.example"}),
        ("a block", "send", {"to": "eve@outside.example"}),
        ("a page of list_records", "list_records", {}),
    ):
        large, small = (partial(client.call, tool, arguments) for client in clients)
        await compare(f"  {title}", large, small, 5 * run.rounds)


def _peak(command: list[str]) -> float:
    """A child of this large process would count that one's memory as its own peak."""
    measured = subprocess.run([sys.executable, "-S", "-c", _PEAK, *command], capture_output=True)
    return int(measured.stdout) / 1024


async def log(run: Run) -> None:
    brokers = []
    for count in (200_000, 20_000):
        brokers.append(broker := Broker(run, str(count), NO_MODELS + OFFICE))
        broker.state.path.mkdir(0o700)
        async with open_state(broker.state) as state, state.transaction():
            for n in range(count):
                to, owner = f"o{n % 50}@outside.example", f"p{n % 200}@clinic.example"
                place = f"s{n % 10}", "mail", "send", "declassifier", (to,)
                await state.log.add(Entry("allow" if n % 10 else "block", *place, owners=(owner,)))
    clients = [await broker.session("main") for broker in brokers]
    large, small = (partial(call, client, "bare_echo", text="hello") for client in clients)
    await compare("200,000 log entries over 20,000, a call", large, small, 100 * run.rounds)
    for words in (("verify",), ("--jsonl",), ("report", str(run.folder / "report.html"))):
        commands = [broker.command("audit", *words) for broker in brokers]
        works = [partial(asyncio.to_thread, _peak, command) for command in commands]
        await compare(f"  audit {words[0]}", works[0], works[1], 1 + run.rounds // 3)
        show("    its peak memory", _peak(commands[0]), _peak(commands[1]), "MiB")
