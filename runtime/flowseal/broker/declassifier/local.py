"""The broker's side of `backend = "local"`: keeps a sandboxed worker, and asks it.

The worker starts with the first private record, so a broker that holds none loads no model.
It cannot drop a record, so memory is given back by replacing it.
"""

import asyncio
import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Set
from pathlib import Path

from flowseal.broker.declassifier.supply import Supply
from flowseal.declassify.shared import messages
from flowseal.declassify.shared.interface import (
    TOO_MUCH,
    Observation,
    Outcome,
    RecordSource,
    Referral,
    Verdict,
)
from flowseal.flow import Content, RecordId
from flowseal.messages.errors import FlowsealError
from flowseal.model_files.store import ModelsUnavailable
from flowseal.policy.limits import MIB, Limits
from flowseal.sandbox.launcher import Launcher, Sandbox
from flowseal.sandbox.own_code import command_for, import_roots
from flowseal.sandbox.spec import Spec

log = logging.getLogger(__name__)

SECONDS = 30.0
SECONDS_PER_MIB = 60.0  # of the observation, and of the records that it is first to need
SECONDS_PER_RECORD = 0.02  # of those, however small
MOST_HELD = 32_000_000  # characters; the index of more might not fit the worker's memory
LEAST_FREED = 1_000_000  # characters; fewer are not worth loading the models again

_LONGEST_ANSWER = 32 * MIB
_BATCH = 16  # records fetched between two turns of the event loop
_PACKAGES = (
    *("flowseal", "numpy", "anyascii", "confusable_homoglyphs", "symspellpy"),
    *("onnxruntime", "tokenizers"),
)


class _WorkerGone(FlowsealError):
    """The worker ended before it answered."""


class _Interrupted(_WorkerGone):
    """The worker was ended for another judgement's time-out, or to give back its memory."""

    def __init__(self) -> None:
        super().__init__("the declassifier was restarted; try again")


class _TooMuch(FlowsealError):
    """The records of one judgement would not fit even an empty worker."""


def _spec(models: Path) -> Spec:
    homes = import_roots(_PACKAGES)
    return Spec(
        name="declassifier",
        command=command_for("flowseal.declassify.worker", homes, site=True),
        env={"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2", "FLOWSEAL_MODELS": str(models)},
        program=(*homes, str(models)),
        limits=Limits(memory=4096 * MIB, processes=512, scratch=16 * MIB),
    )


class _Connection:
    """One worker, and what it has been sent."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sent: set[RecordId] = set()
        self.size = 0  # of those, in characters
        self.unindexed: dict[RecordId, int] = {}  # sizes, until the worker says otherwise
        self.unjudged: dict[RecordId, int] = {}  # sizes, until a judgement has used the record
        self.ready = False
        self.gone: _WorkerGone | None = None
        self._sandbox = sandbox
        self._tickets = itertools.count()
        self._asked: dict[int, asyncio.Future[Referral | _WorkerGone]] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._last_words = b""
        self._stop = asyncio.Event()
        self.running = asyncio.create_task(self._run())

    def send(self, request: messages.Add | messages.Judge) -> None:
        if self.gone:
            raise self.gone
        self._outbox.put_nowait(messages.encode_request(request))

    def add(self, contents: Mapping[RecordId, Content]) -> None:
        """Sends those that are new and that fit."""
        fitting = []
        for record, content in contents.items():
            if record not in self.sent and self.has_room(size := _size(content)):
                self.sent.add(record)
                self.size += size
                self.unindexed[record] = self.unjudged[record] = size
                fitting.append((record, content))
        self.send(messages.Add(fitting))

    def has_room(self, size: int) -> bool:
        return self.size + size <= MOST_HELD

    async def ask(
        self, records: frozenset[RecordId], observation: Observation, refer: bool
    ) -> Referral:
        ticket = next(self._tickets)
        self.send(messages.Judge(ticket, records, observation, refer))
        self._asked[ticket] = asyncio.get_running_loop().create_future()
        try:
            answer = await self._asked[ticket]
        finally:
            del self._asked[ticket]
        if isinstance(answer, _WorkerGone):
            raise answer
        return answer

    def end(self, why: _WorkerGone) -> None:
        if self.gone is None:
            self.gone = why
            self._stop.set()
            for answer in self._asked.values():
                if not answer.done():
                    answer.set_result(why)

    async def _run(self) -> None:
        pumps = (self._write(), self._read_answers(), self._read_errors())
        tasks = [asyncio.create_task(pump) for pump in pumps]
        try:
            await self._stop.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for fd in (self._sandbox.stdin, self._sandbox.stdout, self._sandbox.stderr):
                os.close(fd)
            await self._sandbox.kill()

    async def _write(self) -> None:
        fd, loop = self._sandbox.stdin, asyncio.get_running_loop()
        os.set_blocking(fd, False)
        while True:
            rest = memoryview(await self._outbox.get())
            while rest:
                with contextlib.suppress(BlockingIOError):
                    rest = rest[os.write(fd, rest) :]
                if rest:
                    await _until_ready(fd, loop.add_writer, loop.remove_writer)

    async def _read_answers(self) -> None:
        buffer, cause = bytearray(), "gave a malformed answer"
        with contextlib.suppress(OSError, ValueError, TypeError, OverflowError, RecursionError):
            while len(buffer) < _LONGEST_ANSWER:
                if not (chunk := await _read(self._sandbox.stdout)):
                    cause = (await self._sandbox.wait()).cause
                    break
                buffer += chunk
                while end := buffer.find(b"\n") + 1:
                    self._receive(bytes(buffer[:end]))
                    del buffer[:end]
        log.warning("the declassifier %s %r", cause, self._last_words)
        self.end(_WorkerGone(f"the declassifier {cause}; the next call starts another"))

    def _receive(self, line: bytes) -> None:
        if line == messages.READY:
            self.ready = True
            return
        if line.startswith(messages.INDEXED):
            self.unindexed.pop(int(line.removeprefix(messages.INDEXED)), None)
            return
        ticket, referral = messages.decode_answer(line)
        if (answer := self._asked.get(ticket)) and not answer.done():
            answer.set_result(referral)

    async def _read_errors(self) -> None:
        while chunk := await _read(self._sandbox.stderr):
            # Once it has read a record, what the worker prints may quote one.
            if not self.ready:
                self._last_words = (self._last_words + chunk)[-500:]


async def _until_ready(fd: int, watch: Callable[..., None], unwatch: Callable[[int], bool]) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)


async def _read(fd: int) -> bytes:
    loop = asyncio.get_running_loop()
    await _until_ready(fd, loop.add_reader, loop.remove_reader)
    return os.read(fd, 1 << 16)


def _size(content: Content) -> int:
    return len(content.text) if content.readable else 0


def _failed(reason: str, stage: str = "worker") -> Referral:
    return Referral(Verdict(Outcome.FAILED, stage=stage, reason=reason))


class LocalDeclassifier:
    def __init__(self, source: RecordSource, launcher: Launcher, models: Path) -> None:
        self._supply = Supply(models)
        self._source = source
        self._launcher = launcher
        self._connection: _Connection | None = None
        self._sizes: dict[RecordId, int] = {}  # of all that were read, whether or not they fitted
        self._launching = asyncio.Lock()
        self._tasks: set[asyncio.Task[object]] = set()
        self._trouble = ""
        self._closed = False

    async def start(self) -> None:
        self._keep(self._supply.check())

    def prepare(self, records: Iterable[RecordId]) -> None:
        if wanted := frozenset(records):
            self._keep(self._prepare(wanted))

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        self._sizes = {r: size for r, size in self._sizes.items() if r in needed and not erased}
        if (connection := self._connection) and not connection.gone:
            kept = sum(size for record, size in self._sizes.items() if record in connection.sent)
            if erased or connection.size - kept >= max(kept, LEAST_FREED):
                connection.end(_Interrupted())
                self.prepare(needed)

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return (await self._ask(frozenset(records), observation, refer=False)).verdict

    clear = judge

    async def refer(self, records: Set[RecordId], observation: Observation) -> Referral:
        return await self._ask(frozenset(records), observation, refer=True)

    async def _ask(
        self, asked: frozenset[RecordId], observation: Observation, refer: bool
    ) -> Referral:
        if not asked:
            return Referral(Verdict(Outcome.SAFE))
        try:
            try:
                return await self._judge(asked, observation, refer)
            except _Interrupted:
                return await self._judge(asked, observation, refer)
        except TimeoutError:
            return _failed("the declassifier took too long; send less at once, or try again")
        except ModelsUnavailable as error:
            return _failed(str(error), "models")
        except _TooMuch as error:
            return _failed(str(error), TOO_MUCH)
        except FlowsealError as error:
            return _failed(str(error))
        except Exception as error:
            log.exception("the declassifier could not be asked")
            return _failed(f"the declassifier could not be asked: {type(error).__name__}")

    def describe(self) -> str:
        connection = self._connection
        if connection and not connection.gone:
            state = f"ready, {len(connection.sent)} records" if connection.ready else "starting"
            if waiting := connection.unindexed:
                state += f", indexing {len(waiting)} ({sum(waiting.values()):,} characters to go)"
        elif self._supply.trouble:
            state = f"not ready: {self._supply.trouble}"
        else:
            state = f"cannot start: {self._trouble}" if self._trouble else "ready"
        return f"local (matching and models): {state}"

    async def close(self) -> None:
        self._closed = True
        await self._supply.close()
        async with self._launching:
            if self._connection:
                self._connection.end(_WorkerGone("the broker is stopping"))
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _judge(
        self, records: frozenset[RecordId], observation: Observation, refer: bool
    ) -> Referral:
        connection = await self._connect()
        if unfitted := await self._send(connection, records):
            if (held := sum(self._sizes.get(record, 0) for record in records)) > MOST_HELD:
                raise _TooMuch(f"{held:,} characters, where the limit is {MOST_HELD:,}")
            if not self._sizes.keys().isdisjoint(unfitted):  # other sessions' records fill it
                connection.end(_Interrupted())
        fresh = connection.unjudged.keys() & records
        size = sum(map(len, observation.texts)) + sum(connection.unjudged[r] for r in fresh)
        size += sum(len(text) for _, text in observation.questions)
        size += sum(len(content.text) for _, content in observation.overheard)
        allowed = SECONDS + SECONDS_PER_MIB * size / MIB + SECONDS_PER_RECORD * len(fresh)
        try:
            async with asyncio.timeout(allowed):
                answer = await connection.ask(records, observation, refer)
        except TimeoutError:
            connection.end(_Interrupted())
            raise
        if answer.verdict.outcome is not Outcome.FAILED:
            for record in fresh:
                connection.unjudged.pop(record, None)
        return answer

    async def _prepare(self, records: frozenset[RecordId]) -> None:
        try:
            await self._send(await self._connect(), records)
        except (ModelsUnavailable, _Interrupted):
            pass  # the supply has said so, or the next worker is sent what it needs
        except Exception as error:
            if not self._closed:
                log.warning("the declassifier is not ready: %s", error)

    async def _connect(self) -> _Connection:
        if self._connection is None or self._connection.gone:
            await self._supply.wait()
        async with asyncio.timeout(SECONDS), self._launching:
            if self._closed:
                raise _WorkerGone("the broker is stopping")
            if self._connection is None or self._connection.gone:
                try:
                    if not self._launcher.in_force:
                        await self._launcher.start()
                    sandbox = await self._launcher.launch(_spec(self._supply.folder))
                except FlowsealError as error:
                    self._trouble = str(error)
                    raise
                self._trouble = ""
                self._connection = _Connection(sandbox)
                self._tasks.add(self._connection.running)
                self._connection.running.add_done_callback(self._tasks.discard)
            return self._connection

    async def _send(self, connection: _Connection, records: frozenset[RecordId]) -> set[RecordId]:
        """Gives those that the worker still lacks."""

        def is_wanted(record: RecordId) -> bool:
            return record not in connection.sent and connection.has_room(self._sizes.get(record, 0))

        missing = sorted(records - connection.sent)
        for start in range(0, len(missing), _BATCH):
            if batch := list(filter(is_wanted, missing[start : start + _BATCH])):
                read = await self._source(batch)
                connection.add(read)
                self._sizes.update((record, _size(content)) for record, content in read.items())
                await asyncio.sleep(0)
        return set(missing) - connection.sent

    def _keep(self, work: Coroutine[None, None, object]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
