"""Keeps the broker supplied with models. A child process fetches them, so none of it blocks."""

import asyncio
import contextlib
import logging
import sys
import time
from pathlib import Path

from flowseal.messages.terminal import printable
from flowseal.model_files import store
from flowseal.model_files.store import ModelsUnavailable

log = logging.getLogger(__name__)

WAIT_SECONDS = 50.0  # for a fetch that is under way; many clients give up on a call at 60
SILENCE_SECONDS = 4.0  # for a fetch that has not yet received anything
RETRY_SECONDS = 30.0


class Supply:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.trouble = ""  # why there are no models, for `flowseal status`
        self._checking = asyncio.Lock()
        self._fetching: asyncio.Task[None] | None = None
        self._started = self._failed = -float("inf")
        self._step = self._failure = ""
        self._closed = False

    async def check(self) -> bool:
        """Whether the models may be loaded now. If not, a fetch starts, unless one just failed."""
        async with self._checking:
            if not (found := await asyncio.to_thread(store.faults, self.folder)):
                self.trouble = self._failure = ""
                return True
            idle = self._fetching is None or self._fetching.done()
            if idle and not self._closed and time.monotonic() - self._failed > RETRY_SECONDS:
                log.info("fetching the models into %s: %s", self.folder, store.summary(found))
                self._started, self._step = time.monotonic(), ""
                self.trouble = self._failure or "fetching the models"
                self._fetching = asyncio.create_task(self._fetch())
            return False

    async def wait(self) -> None:
        """Returns once the models may be loaded. Raises ModelsUnavailable."""
        if await self.check():
            return
        deadline = time.monotonic() + WAIT_SECONDS
        while self._fetching and not self._fetching.done() and time.monotonic() < deadline:
            if not self._step and time.monotonic() - self._started > SILENCE_SECONDS:
                break
            await asyncio.wait([self._fetching], timeout=0.1)
        if not await self.check():
            raise ModelsUnavailable(
                self._failure
                or f"its models are still on their way ({self._step or 'no answer yet'}). "
                f"Try again shortly. If this lasts: {store.FIX}"
            )

    async def close(self) -> None:
        self._closed = True
        if self._fetching:
            self._fetching.cancel()
            await asyncio.gather(self._fetching, return_exceptions=True)

    async def _fetch(self) -> None:
        try:
            failure = await self._run_child()
        except (OSError, ValueError) as error:
            failure = f"The fetch failed: {error}. {store.FIX}"
        if failure:
            self._failed = time.monotonic()
            self.trouble = self._failure = f"the models are missing from {self.folder}. {failure}"
            log.warning("calls that need the declassifier are blocked: %s", self._failure)
        else:
            self.trouble = self._failure = ""
            log.info("the models are ready")

    async def _run_child(self) -> str:
        pipe = asyncio.subprocess.PIPE
        command = (sys.executable, "-P", "-m", "flowseal.model_files", self.folder)
        child = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert child.stdout and child.stderr
        complaints = asyncio.create_task(child.stderr.read())
        try:
            async for line in child.stdout:
                self._step, self._failure = printable(line.decode(errors="replace").strip()), ""
                self.trouble = f"fetching the models ({self._step})"
                log.info("%s", self._step)
            if not (code := await child.wait()):
                return ""
            last = (await complaints).decode(errors="replace").strip().rpartition("\n")[2]
            if code == store.EXPLAINED:
                return printable(last)
            return f"The fetch ended with status {code} {printable(last[:200])!r}. {store.FIX}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
            complaints.cancel()
