"""What held records cost a real broker and its declassifier, in processor time and memory."""

import asyncio
import itertools
import random
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from functools import partial

import psutil
from scripts.speed.brokers import OFFICE, Broker, call
from scripts.speed.timing import Run, show
from scripts.working_day import scale

from flowseal import AsyncClient

_POLICY = "declassifier.retries = 1000\n" + OFFICE
_NOTES = (
    "Could we move the {} meeting to {} afternoon?",
    "Thanks for the {} slides. I will read them on {} and send you my comments.",
    "The {} report is late. Is {} still good for you? If not, suggest another day.",
)
_TOPICS = ("budget", "design", "hiring", "roadmap", "website", "travel", "catering")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")


def _processes(broker: Broker) -> list[psutil.Process]:
    """The broker, and last its worker."""
    own = psutil.Process(broker.admin.status().pid)
    workers = (p for p in own.children(True) if "declassify.worker" in " ".join(p.cmdline()))
    return [own, max(workers, key=lambda worker: worker.memory_info().rss)]


async def _seconds(processes: list[psutil.Process], work: Callable[[], Awaitable[object]]) -> float:
    clocks = [(~process.pid << 3) | 2 for process in processes]  # as clock_getcpuclockid gives
    before = sum(map(time.clock_gettime, clocks))
    await work()
    return sum(map(time.clock_gettime, clocks)) - before


async def _mail(client: AsyncClient, text: str = "How long does a kettle take to boil?") -> None:
    await call(client, "send", to="eve@outside.example", text=text)


async def checks(run: Run) -> None:
    """Each owner has four records."""
    held = []
    for count in (10_000, 100):
        client = await (broker := Broker(run, str(count), _POLICY)).session("main")
        for first in range(0, count, 100):
            await call(client, "inbox", first=first, count=100)
        await _mail(client)
        held.append((client, _processes(broker), list[float]()))
    wordings = list(itertools.product(_NOTES, _TOPICS, _DAYS))
    for note, topic, day in random.Random(0).choices(wordings, k=5 * run.rounds):
        for client, processes, taken in held:
            taken.append(await _seconds(processes, partial(_mail, client, note.format(topic, day))))
    many, few = (1000 * statistics.median(taken) for _, _, taken in held)
    show("A checked mail with 10,000 records, over 100", many, few, "processor ms")


def _texts(kind: str, megabytes: int) -> list[str]:
    texts, size = [], 0
    for _, text in scale.KINDS[kind](random.Random(0)):
        texts.append(text)
        if (size := size + len(text.encode())) >= megabytes * 1e6:
            break
    return texts


async def _read(broker: Broker, client: AsyncClient, texts: list[str]) -> None:
    for text in texts:
        await call(client, "echo", text=text)
    while "indexing" in broker.admin.status().declassifier:
        await asyncio.sleep(0.2)


async def text(run: Run) -> None:
    """The worker alone, once its models are warm."""
    for kind, megabytes in itertools.product(scale.KINDS, (2, 20)):
        texts = await asyncio.to_thread(_texts, kind, megabytes)
        held = sum(len(text.encode()) for text in set(texts)) / 1e6
        client = await (broker := Broker(run, f"{kind}{megabytes}", _POLICY)).session("main")
        await call(client, "echo", text="The cafe is where Ann met her solicitor.")
        # Enough for the worker to give back what loading left over, which would hide growth.
        await call(client, "echo", text="INFO ready\n" * 20_000)
        await _mail(client)
        worker = _processes(broker)[-1]
        before = worker.memory_info().rss
        seconds = await _seconds([worker], partial(_read, broker, client, texts))
        send = partial(client.call, "send", {"to": "eve@outside.example", "text": "Open today?"})
        first = await _seconds([worker], send)
        grown = (worker.memory_info().rss - before) / 2**20
        print(
            f"{held:.1f} MB of {kind}: {seconds / held:.2f} processor s and "
            f"{grown / held:.1f} MiB for each; then the first check {first:.2f} s",
            flush=True,
        )
        await asyncio.to_thread(
            subprocess.run, broker.command("session", "reset", "main"), capture_output=True
        )
