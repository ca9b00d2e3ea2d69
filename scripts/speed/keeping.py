"""Times what it costs to keep track: of files in a writable folder, and of all that was sent."""

import itertools
import json
import random
from functools import partial

from scripts.speed.brokers import NO_MODELS, OFFICE, Broker, call
from scripts.speed.timing import Run, compare

from flowseal import AsyncClient
from flowseal.declassify.rarity import english
from flowseal.flow import Person
from flowseal.state.tables import open_state


async def files(run: Run) -> None:
    works = []
    for key in ("write", "read"):
        for number in range(1000):
            (run.folder / f"{key}-data/{number}").mkdir(parents=True)
        folder = json.dumps([str(run.folder / f"{key}-data")])
        policy = OFFICE.replace('prefix = "bare_"', f'prefix = "bare_"\n{key} = {folder}')
        client = await Broker(run, key, NO_MODELS + policy).session("main")
        works.append(partial(call, client, "bare_echo", text="hello"))
    title = "A call with a watched folder, over one with a read-only folder"
    await compare(title, works[0], works[1], 50 * run.rounds)


async def history(run: Run) -> None:
    chance, words, numbers = random.Random(0), list(english())[500:5000], itertools.count()

    def letter() -> str:
        return ". ".join(" ".join(chance.sample(words, 8)).capitalize() for _ in range(4))

    async def mail(client: AsyncClient) -> None:
        await client.call("send", {"to": f"o{next(numbers)}@outside.example", "text": letter()})

    works = []
    for count in (2000, 0):
        broker = Broker(run, str(count), "declassifier.retries = 1000\n" + OFFICE)
        broker.state.path.mkdir(0o700)
        async with open_state(broker.state) as state, state.transaction():
            for number in range(count):
                to = f"o{number % 200}@earlier.example"
                await state.sent.add(frozenset({Person(to)}), ("to", to, "text", letter()))
        client = await broker.session("main")
        await call(client, "inbox", first=0, count=100)
        works.append(partial(mail, client))
    title = "A checked mail after 2,000 to others, over one after none"
    await compare(title, works[0], works[1], 3 * run.rounds)
