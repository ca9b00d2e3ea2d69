"""Times one session's calls while another's long message is with the declassifier, and without."""

import asyncio
import itertools
import random
from functools import partial
from statistics import median

from scripts.speed.brokers import OFFICE, Broker, call
from scripts.speed.timing import Run, Work, milliseconds, show

from flowseal.declassify.rarity import english

_LONG = 1500  # sentences, which take some seconds to check


async def measure(run: Run) -> None:
    chance, words = random.Random(0), list(english())[500:5000]
    numbers = itertools.count()
    broker = Broker(run, "broker", "declassifier.retries = 1000\n" + OFFICE)
    busy, other = await broker.session("busy"), await broker.session("other")

    def letter(sentences: int) -> dict[str, str]:
        lines = (" ".join(chance.sample(words, 8)).capitalize() for _ in range(sentences))
        return {"to": f"o{next(numbers)}@outside.example", "text": ". ".join(lines)}

    async def checked() -> None:
        await other.call("send", letter(1))

    for client in (busy, other):
        await call(client, "inbox", first=0, count=100)
    works: dict[str, Work] = {
        "A call that needs no check": partial(call, other, "bare_echo", text="hello"),
        "A call with a check of its own": checked,
    }
    for title, work in works.items():
        await work()
        beside, alone, slow = list[float](), list[float](), []
        for _ in range(run.rounds):
            check = asyncio.create_task(milliseconds(partial(busy.call, "send", letter(_LONG))))
            while not check.done():
                beside.append(await milliseconds(work))
                await asyncio.sleep(0.02)
            slow.append(await check)
            for _ in range(20):
                alone.append(await milliseconds(work))
                await asyncio.sleep(0.02)
        show(f"{title}, beside a slow one", median(beside), median(alone), "ms")
        show("  the longest wait, over the slow check", max(beside), median(slow), "ms")
