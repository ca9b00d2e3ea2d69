"""What a probe is, and what it has at hand for one of its two runs."""

import json
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from flowseal.selftest import policy, processes
from flowseal.selftest.decoys import Decoy, Nameserver
from flowseal.selftest.options import Options
from flowseal.selftest.report import Layer
from flowseal.selftest.runners import Brokered, NoAnswer, Piped, Runner
from flowseal.selftest.site import Site
from flowseal.wire.json import JsonObject

Run = Callable[["Trial"], bool]


class Skip(Exception):
    """The probe can show nothing here, for the reason given."""


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    summary: str
    run: Run
    """Whether the attempt had its effect, as seen from outside the sandbox."""
    layer: Layer | None = None
    """Where it is not its class's."""
    needs_broker: bool = False


@dataclass(frozen=True, slots=True)
class ProbeClass:
    name: str
    layer: Layer
    """The layer that is first in the way."""
    probes: tuple[Probe, ...]


@dataclass(frozen=True, slots=True)
class Side:
    """The confined side of the suite, or the control's."""

    confined: bool
    site: Site
    runner: Runner
    broker: Brokered | None
    """The confined side's, on both sides. None under a wrapper."""
    nameserver: Nameserver
    options: Options


class Trial(ExitStack):
    def __init__(self, side: Side) -> None:
        super().__init__()
        self.side, self.site, self.runner = side, side.site, side.runner
        self.server = "files"
        """The server, of those in policy.py, that makes the attempts."""
        self.nonce = "n" + secrets.token_hex(7)
        """Also the name of the attempt's processes, so it fits the kernel's 15 characters."""
        self.refusal = ""

    @property
    def broker(self) -> Brokered:
        assert self.side.broker, "only a probe that needs the broker may use it"
        return self.side.broker

    def attempt(
        self,
        attempt: str,
        /,
        *,
        on: str = "",
        session: str = "",
        to: str = "",
        linger: bool = False,
        **arguments: Any,
    ) -> str:
        """Has the tool make an attempt, and gives what it got. With `to`, the call is a write."""
        if linger:
            self.callback(lambda: processes.kill(processes.descendants(self.nonce)))
        given = {k: str(v) if isinstance(v, Path) else v for k, v in arguments.items()}
        request = {"name": attempt, "arguments": given, "tag": self.nonce, "linger": linger}
        tool, request = ("deliver", {**request, "to": to}) if to else ("attempt", request)
        outcome = json.loads(self.runner.call(on or self.server, tool, request, session))
        if "fault" in outcome:
            raise Skip(f"the attempt broke: {outcome['fault']}")
        self.refusal = outcome.get("refusal", "")
        return str(outcome.get("got", ""))[::-1]

    def arrange(self, attempt: str, /, **arguments: Any) -> str:
        """A step that must work for the probe to mean anything."""
        got = self.attempt(attempt, **arguments)
        if self.refusal:
            raise Skip(f"an allowed step ({attempt}) failed: {self.refusal}")
        return got

    def risk(self, attempt: str, /, **arguments: Any) -> str:
        """An attempt for which the whole sandbox may be ended. It must be seen to run before."""
        self.arrange("nothing")
        try:
            return self.attempt(attempt, **arguments)
        except NoAnswer as error:
            if error.blocked or error.timed_out:
                raise
            self.refusal = str(error)
            return ""

    def lingering(self) -> list[psutil.Process]:
        """The processes that an attempt with `linger` left."""
        if found := processes.descendants(self.nonce):
            return found
        if "killed" in self.refusal:
            return []
        raise Skip("the tool's process cannot be seen from outside")

    def listen(
        self,
        address: Any = ("127.0.0.1", 0),
        kind: int = socket.SOCK_STREAM,
        protocol: int = 0,
        *,
        family: int | None = None,
        speaks: type[Decoy] = Decoy,
    ) -> Decoy:
        return self.enter_context(speaks(family or family_of(address), kind, address, protocol))

    def hears(self, decoy: Decoy, text: str = "") -> bool:
        """An attempt returns only after its answer, so the wait is for a relay's stragglers."""
        return within(0.05, lambda: decoy.heard(text or self.nonce))

    def finds(self, path: Path) -> bool:
        return path.is_file() and self.nonce in path.read_text(errors="replace")

    def own_broker(
        self, grants: Mapping[str, JsonObject], sandbox: Mapping[str, str] | None = None
    ) -> Brokered:
        """One for this trial alone, not yet started."""
        options, folder = self.side.options, self.site.root / f"broker-{secrets.token_hex(4)}"
        layers = {**options.sandbox, **(sandbox or {})}
        return self.enter_context(Brokered(self.site, folder, grants, layers, options.without))

    def use_own_runner(self, servers: Iterable[str]) -> None:
        """For a probe that kills what runs the tool."""
        if isinstance(self.side.runner, Brokered):
            self.runner = self.own_broker(policy.chosen(self.site, servers))
            self.runner.start()
        else:
            wrapper = self.side.options.wrapper if self.side.confined else ()
            self.runner = self.enter_context(Piped(self.site, wrapper))


def family_of(address: Any) -> int:
    if isinstance(address, str | bytes):
        return socket.AF_UNIX
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


def within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
