"""Offers command-line programs as tools."""

from __future__ import annotations

import asyncio
import errno
import os
import signal
from contextlib import suppress
from functools import partial
from subprocess import DEVNULL, PIPE
from typing import cast

from .arguments import command_line
from .channel import Channel, text_result
from .checking import JsonObject, ToolError
from .serving import Tool, ToolServer

# More wait for their turn, rather than run into the sandbox's limit on processes.
_AT_ONCE = 16
_MAX_STDERR = 64 * 1024
# A child that a program leaves behind may hold its pipes open for ever.
_LAST_OUTPUT_SECONDS = 1.0


def main(shared: JsonObject, *programs: JsonObject) -> None:
    async def serve() -> None:
        turns = asyncio.Semaphore(_AT_ONCE)
        tools = [
            Tool(one["name"], one["description"], one["schema"], partial(_run, shared, turns, one))
            for one in programs
        ]
        await Channel().serve(ToolServer(tools).answer)

    asyncio.run(serve())


class _Run(asyncio.SubprocessProtocol):
    """Keeps the start of a program's output and the end of its errors."""

    def __init__(self, max_output: int) -> None:
        self._max_output = max_output
        self.output, self.errors = bytearray(), bytearray()
        self.overflowed = False
        self.over, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self.errors += data
            del self.errors[:-_MAX_STDERR]
            return
        self.output += data
        if len(self.output) > self._max_output:
            del self.output[self._max_output :]
            self.overflowed = True
            self.over.set()

    def process_exited(self) -> None:
        self.over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def _run(
    shared: JsonObject, turns: asyncio.Semaphore, program: JsonObject, arguments: JsonObject
) -> JsonObject:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + shared["seconds"]
    line = command_line(program, arguments, shared["home"])
    run = _Run(program["max_output"])
    async with turns:
        process = await _start(run, line, program, arguments)
        try:
            in_time = await _within(deadline - loop.time(), run.over)
            if in_time and not run.overflowed:
                await _within(min(_LAST_OUTPUT_SECONDS, deadline - loop.time()), run.drained)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
            await _within(0.05, run.drained)
            process.close()
    output, errors = run.output.decode(errors="replace"), run.errors.decode(errors="replace")
    if run.overflowed:
        cause = f"wrote more than {program['max_output']:,} bytes (max_output), so it was ended"
    elif not in_time:
        cause = "ran out of time (limits.call_seconds), so it was ended"
    elif (code := process.get_returncode() or 0) < 0:
        cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
    elif code not in program["exit_codes"]:
        cause = f"exited with status {code}"
    else:
        if output:
            os.write(2, run.errors)
        return text_result(output or errors)
    parts = [f"The program {cause}.", errors.rstrip(), output]
    raise ToolError("\n".join(filter(None, parts)))


async def _start(
    run: _Run, line: list[str], program: JsonObject, arguments: JsonObject
) -> asyncio.SubprocessTransport:
    name = program["stdin"]
    fed = name and arguments.get(name, program["schema"]["properties"][name].get("default"))
    try:
        process, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: run,
            *line,
            stdin=PIPE if fed else DEVNULL,
            env={**os.environ, **program["env"]},
            start_new_session=True,
        )
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise ToolError("The arguments are too long. Linux takes 128 KiB in each.") from None
        raise ToolError(f"The program {line[0]} could not start: {error.strerror}.") from None
    if fed:
        stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        stdin.write(fed.encode())
        stdin.close()
    return process


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
