"""Compares a state that has had a year of conversations with one that has had only one."""

import asyncio
import random
import subprocess
import sysconfig
import time
import uuid
from functools import partial
from pathlib import Path

import psutil
from scripts.speed.brokers import NO_MODELS, OFFICE, Broker, call
from scripts.speed.timing import Run, compare, show

from flowseal.flow import USER_ALONE, Content
from flowseal.flow.conversations import Conversation
from flowseal.state.log import Entry
from flowseal.state.tables import State, open_state

CONVERSATIONS, RECORDS, CHARACTERS = 5000, 10, 3000


async def _converse(state: State, count: int) -> None:
    """Each reads pieces of Python's own library, and makes two calls for each."""
    chance, files = random.Random(0), sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    code = "".join(file.read_text(errors="replace") for file in files)
    for number in range(count):
        name, starts = str(uuid.uuid4()), chance.sample(range(len(code) - CHARACTERS), RECORDS)
        async with state.transaction(flush=False):
            texts = (Content(USER_ALONE, code[at : at + CHARACTERS]) for at in starts)
            records = [await state.records.add(one, "claude-code.Read") for one in texts]
            await state.sessions.add_taint(await state.sessions.open(name), records)
            seen = time.time() - 365 * 86400 * (1 - number / count)
            conversation = Conversation(name, name, "claude-code", "/project", "", "", True, seen)
            await state.conversations.save(conversation)
            for _ in range(2 * RECORDS):
                await state.log.add(Entry("allow", name, "claude-code", "Read", "no-audience"))


async def _lived(broker: Broker, count: int) -> tuple[float, float]:
    """The state's size in MiB, before and after its sessions have gone idle."""
    broker.state.path.mkdir(0o700)
    async with open_state(broker.state) as state:
        await _converse(state, count)
        await state.retention.tidy()
        plain = broker.state.database.stat().st_size
        while await state.packing.pack_some(time.time()):
            pass
        began = time.process_time()
        await state.packing.shrink()
        print(f"Rewriting the file of {count:,}: {time.process_time() - began:.2f} s of processor")
    return plain / 2**20, broker.state.database.stat().st_size / 2**20


async def measure(run: Run) -> None:
    async def command(broker: Broker, *words: str) -> None:
        words = tuple(broker.command(*words))
        await asyncio.to_thread(subprocess.run, words, check=True, capture_output=True)

    async def start(broker: Broker) -> float:
        if broker.state.is_claimed():
            await command(broker, "stop")
        await command(broker, "call", "bare_send")
        return sum(psutil.Process(broker.admin.status().pid).cpu_times()[:2])

    brokers = [Broker(run, name, NO_MODELS + OFFICE) for name in ("year", "fresh")]
    plain, packed = await _lived(brokers[0], CONVERSATIONS)
    await _lived(brokers[1], 1)
    show(f"{CONVERSATIONS:,} conversations on disk, idle over in use", packed, plain, "MiB")
    starts = [[await start(broker) for broker in brokers] for _ in range(run.rounds)]
    long, short = (sorted(each)[len(each) // 2] for each in zip(*starts, strict=True))
    show("Over one conversation, the broker's processor time to a first call", long, short, "s")
    show("  its memory", brokers[0].mebibytes("VmRSS"), brokers[1].mebibytes("VmRSS"), "MiB")
    old, new = [partial(call, await one.session("main"), "echo", text="hi") for one in brokers]
    await compare("  a read", old, new, 100 * run.rounds)
    for words in (("session", "list"), ("session", "list", "--json")):
        year, fresh = (partial(command, broker, *words) for broker in brokers)
        await compare(f"  {' '.join(words)}", year, fresh, run.rounds)
