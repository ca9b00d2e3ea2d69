"""One egress process: its confinement, its life, and all that it may ask of the broker."""

import asyncio
import itertools
import math
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from flowseal.flow import Parties
from flowseal.messages.errors import SandboxError
from flowseal.policy.limits import MIB, Limits
from flowseal.policy.routes import Denial
from flowseal.sandbox.launcher import Launcher, Sandbox
from flowseal.sandbox.network.channel import Channel
from flowseal.sandbox.network.fence import Fence
from flowseal.sandbox.network.messages import (
    LONGEST_TEXT,
    Dialled,
    Grant,
    Guess,
    Guessed,
    Join,
    Leave,
    Order,
    Settle,
    Until,
)
from flowseal.sandbox.own_code import command_for, import_roots
from flowseal.sandbox.spec import Spec
from flowseal.wire.json import Json

ANSWER_SECONDS = 20.0
LEASE_LOST = "was stopped when the broker lost its database"

_EXIT_WAIT_SECONDS = 1.0
_LAST_WORDS = 300
_LIMITS = Limits(memory=2048 * MIB, processes=128, scratch=16 * MIB)
# Or the C library would take each of the relay's buffers from the kernel, and give it back.
_MALLOC = {
    "MALLOC_ARENA_MAX": "2",
    "MALLOC_MMAP_THRESHOLD_": str(MIB),
    "MALLOC_TRIM_THRESHOLD_": str(2 * MIB),
}
_PACKAGES = (
    *("flowseal", "cryptography", "dns", "h11", "idna", "jmespath", "orjson", "pydantic"),
    *("scramp", "asn1crypto"),
)

# For the whole broker, since any sandbox with the secret can read back the draft that one saved.
_guesses: set[Guess] = set()
_processes: set["EgressProcess"] = set()


class EgressFailed(SandboxError):
    """The process is gone, with every connection and permit that it had."""


class Served(Protocol):
    """A sandbox, as its egress process may affect it."""

    def dial(self, ticket: int, name: str, port: int) -> None: ...
    def borrow(self, ticket: int, rejected: str) -> None: ...
    def report(self, denial: Denial) -> None: ...
    def lose(self, cause: str) -> None: ...


def egress_spec(launcher: Launcher, hidden: tuple[str, ...]) -> Spec:
    """It sees code and nothing else, inherits no variable, and has no network."""
    homes = import_roots(_PACKAGES)
    seccomp = "off" if launcher.in_force["seccomp"].startswith("off") else "on"
    return Spec(
        name="egress",
        command=command_for("flowseal.egress.worker", homes),
        env={**_MALLOC, "FLOWSEAL_SECCOMP": seccomp},
        program=homes,
        hidden=hidden,
        limits=_LIMITS,
    )


class EgressProcess:
    """It starts in the background, and takes orders at once."""

    def __init__(self, launcher: Launcher, spec: Spec, fence: Fence) -> None:
        self.channel = Channel(self._receive, self.end)
        self.served: dict[int, Served] = {}
        self.sandbox: Sandbox | None = None
        self.ending = asyncio.Event()
        self._fence = fence
        self._cause: str | None = None
        self._secrets: set[tuple[str, Parties]] = set()
        self._tickets = itertools.count()
        self._unanswered: dict[int, asyncio.Future[bool]] = {}
        self._life = asyncio.create_task(self._live(launcher, spec))
        _processes.add(self)

    def order(
        self, what: Join | Grant | Settle | Leave, sockets: Sequence[socket.socket] = ()
    ) -> "asyncio.Future[bool]":
        """Sends at once. Gives True when the order is in force, or False when the process is gone.

        The deadline holds even if nobody waits.
        """
        loop, ticket = asyncio.get_running_loop(), next(self._tickets)
        answer: asyncio.Future[bool] = loop.create_future()
        if self._life.done():
            answer.set_result(False)
            return answer
        self._unanswered[ticket] = answer
        late = loop.call_later(ANSWER_SECONDS, self._check_answered, ticket)
        answer.add_done_callback(lambda _: late.cancel())
        if isinstance(what, Join):
            self._secrets.update((secret.value, secret.hosts) for secret in what.terms.secrets)
            self._tell_guesses()
        self.channel.send(Order(ticket, what), sockets)
        return asyncio.shield(answer)

    def connect(self, ticket: int, upstream: socket.socket) -> None:
        """From its first connection on, it lives no longer than the lease.

        No sooner, or a slow start would leave it with a deadline that had passed.
        """
        if self._fence.deadline < math.inf and not self.ending.is_set():
            self._fence.on_deadline.add(self._tell_deadline)
            self._tell_deadline()
        self.channel.send(Dialled(ticket, None), [upstream])

    def _tell_deadline(self) -> None:
        if self._fence.deadline:
            self.channel.send(Until(self._fence.deadline))
        else:
            self.end(LEASE_LOST)

    def end(self, cause: str | None) -> None:
        """With no cause, how the process ended is taken for it."""
        if not self.ending.is_set():
            self._cause = cause
            self.ending.set()
            self.channel.close()
            self._fence.on_deadline.discard(self._tell_deadline)
            _processes.discard(self)

    async def gone(self) -> None:
        await asyncio.shield(self._life)

    def _receive(self, message: Json) -> None:
        """A message about a sandbox that has left is dropped."""
        match message:
            case ["done", int(ticket)] if ticket in self._unanswered:
                self._unanswered.pop(ticket).set_result(True)
            case ["dial", int(sandbox), int(ticket), str(name), int(port)]:
                if served := self.served.get(sandbox):
                    served.dial(ticket, name, port)
            case ["borrow", int(sandbox), int(ticket), str(rejected)]:
                if served := self.served.get(sandbox):
                    served.borrow(ticket, rejected)
            case ["denied", int(sandbox), str(target), str(reason), str(fix)]:
                if max(map(len, (target, reason, fix))) > LONGEST_TEXT:
                    raise ValueError
                if served := self.served.get(sandbox):
                    served.report(Denial(target, reason, fix))
            case ["guessed", str(value), bool(as_credential)]:
                self._note_guess(value, as_credential)
            case _:
                raise ValueError

    def _note_guess(self, value: str, as_credential: bool) -> None:
        news = {(*secret, as_credential) for secret in self._secrets if secret[0] == value}
        if not news <= _guesses:
            _guesses.update(news)
            # This process holds the tool's bytes back until it is told, so it comes last.
            for process in (*_processes - {self}, self):
                process._tell_guesses()

    def _tell_guesses(self) -> None:
        if own := frozenset(guess for guess in _guesses if guess[:2] in self._secrets):
            self.channel.send(Guessed(own))

    def _check_answered(self, ticket: int) -> None:
        self.channel.read()  # the delay may have been the broker's
        if ticket in self._unanswered:
            self.end(f"did not answer within {ANSWER_SECONDS:g} s")

    async def _live(self, launcher: Launcher, spec: Spec) -> None:
        try:
            await self._run(launcher, spec)
        except (SandboxError, OSError) as error:
            self._cause = f"could not start ({error})"
        finally:
            self.end(self._cause)
            for served in list(self.served.values()):
                served.lose(self._cause or "was stopped")
            while self._unanswered:
                self._unanswered.popitem()[1].set_result(False)

    async def _run(self, launcher: Launcher, spec: Spec) -> None:
        heard, said = os.pipe()
        with open(heard, "rb", 0) as errors:
            with self.channel.far_end as far_end, open(said, "wb", 0):
                sandbox = await launcher.launch(spec, streams=(far_end.fileno(), said, said))
            self.sandbox = sandbox
            try:
                for unused in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
                    os.close(unused)
                await self.ending.wait()
                if self._cause is None:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(sandbox.wait(), _EXIT_WAIT_SECONDS)
            finally:
                await sandbox.kill()
            if self._cause is None:
                # It closes this pipe before it takes any order, so no secret is in it.
                os.set_blocking(heard, False)
                words = (errors.read() or b"").decode(errors="replace").strip().rpartition("\n")[2]
                cause = (await sandbox.wait()).cause.partition(" (limits.")[0]
                self._cause = f"{cause} ({words[:_LAST_WORDS]})" if words else cause
