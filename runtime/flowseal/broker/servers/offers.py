"""Asks a sandbox what its server offers. A list or an entry that fails costs only itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from flowseal.broker.servers.running import Fault, Running
from flowseal.state.definitions import Key
from flowseal.wire.json import JsonObject, dumps
from flowseal.wire.results import clean_definition, clean_result
from flowseal.wire.upstream import RemoteError, UpstreamClosed

Kind = Literal["tools", "prompts", "resourceTemplates"]

INSTRUCTIONS: Key = ("instructions", "instructions")
LISTS = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resourceTemplates": "resources/templates/list",
    "resources": "resources/list",
}

MAX_DEFINITION_BYTES = 4 << 20  # for one server
MAX_INSTRUCTION_CHARACTERS = 32_000
MAX_FIXED_RESOURCES = 200
_OTHER_LIST_SECONDS = 3  # more than the start took, since the tools wait for them
_RECOVERY_SECONDS = 0.5


@dataclass
class Offered:
    definitions: dict[Key, JsonObject] = field(default_factory=dict)
    # None if they could be data. They are code where there are none, or the sandbox has no paths
    # and has reached no host.
    fixed_resources: list[JsonObject] | None = None
    unfinished: dict[str, str] = field(default_factory=dict)  # lists, each with a phrase for why
    skipped: int = 0
    _size: int = 0

    @property
    def lacks_tools(self) -> bool:
        return "tools" in self.unfinished and all(kind != "tools" for kind, _ in self.definitions)

    def keys_after(self, earlier: Iterable[Key], asked: Iterable[str]) -> list[Key]:
        """A list that was not given whole withdraws nothing."""
        whole = set(asked) - self.unfinished.keys()
        return list(dict.fromkeys([*self.definitions, *(k for k in earlier if k[0] not in whole)]))

    def problems(self, server: str) -> list[str]:
        failed = [
            f"Server {server} {cause} when asked for its {kind}."
            for kind, cause in self.unfinished.items()
            if kind != "resources"  # each session asks for those anew
        ]
        skipped = (
            f"Server {server} offers definitions that are malformed or too large, and are left "
            f"out: {self.skipped}. Its log has the causes."
        )
        return failed + [skipped] * bool(self.skipped)

    async def ask(self, running: Running, kind: str, seconds: float) -> bool:
        """Adds one list. False if the server never finished answering."""
        items: list[JsonObject] = []
        has_answered = False
        try:
            async with asyncio.timeout(seconds):
                await running.upstream.list_all(LISTS[kind], kind, items)
            has_answered = True
        except TimeoutError:
            limit = " (limits.start_seconds)" if kind == "tools" else ""
            self.unfinished[kind] = f"did not answer within {seconds:g} s{limit}"
        except UpstreamClosed as closed:
            self.unfinished[kind] = await running.cause_of(closed)
        except RemoteError as error:
            running.log.note(f"{LISTS[kind]} failed: {error.message}")
            self.unfinished[kind], has_answered = "answered with an error", True
        if kind != "resources":
            for item in items:
                self._add(running, kind, item)
        elif kind not in self.unfinished:
            has_data = running.server.reach.folders or running.network.used
            if len(items) <= (0 if has_data else MAX_FIXED_RESOURCES):
                clean = clean_result(LISTS[kind], {kind: items})
                self.fixed_resources = running.masked(clean)[kind]
        return has_answered

    def _add(self, running: Running, kind: str, item: JsonObject) -> None:
        try:
            clean = clean_definition(kind, item)
            if (size := self._size + len(dumps(clean))) > MAX_DEFINITION_BYTES:
                raise ValueError(f"they come to over {MAX_DEFINITION_BYTES >> 20} MiB")
        except ValueError as error:
            running.log.note(f"flowseal: skipped one of the {kind}: {error}")
            self.skipped += 1
        else:
            clean, self._size = running.masked(clean), size
            self.definitions.setdefault((kind, clean.get("uriTemplate") or clean["name"]), clean)


async def start_and_ask(
    start: Callable[[], Awaitable[Running]], kinds: Iterable[str], avoided: dict[str, str]
) -> tuple[Running, Offered]:
    """A sandbox that works, and what it offers. `avoided` gains each list that hangs or ends it."""
    began = time.monotonic()
    running, offered = await start(), Offered()
    brief = _OTHER_LIST_SECONDS + int(time.monotonic() - began)
    try:
        for kind in kinds:
            seconds = running.server.start_seconds if kind == "tools" else brief
            if kind in avoided:
                offered.unfinished[kind] = avoided[kind]
            elif not await offered.ask(running, kind, seconds):
                if kind == "tools" and offered.lacks_tools:
                    raise _fault(running, offered)
                avoided[kind] = offered.unfinished[kind]
                if await running.upstream.is_stuck(_RECOVERY_SECONDS) or running.upstream.closed:
                    await running.end()
                    running = await start()
        has_resources = "resources" in running.upstream.features and offered.fixed_resources != []
        if "tools" in offered.unfinished and not (offered.definitions or has_resources or avoided):
            raise _fault(running, offered)
    except BaseException:
        running.end()
        raise
    if text := running.masked(running.upstream.instructions)[:MAX_INSTRUCTION_CHARACTERS].strip():
        offered.definitions[INSTRUCTIONS] = {"instructions": text}
    return running, offered


def _fault(running: Running, offered: Offered) -> Fault:
    cause = offered.unfinished["tools"]
    return Fault(
        f"Server {running.server.name} {cause} when asked what it offers.", running.log.tail
    )
