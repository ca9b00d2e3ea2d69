"""One server running in one sandbox."""

import asyncio
import logging
import os
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from flowseal.broker.servers import homes
from flowseal.broker.servers.footing import Footing
from flowseal.broker.servers.logins import login_command
from flowseal.broker.servers.logs import ServerLog
from flowseal.broker.servers.secrets import MissingSecret, Secrets
from flowseal.broker.sessions.file_covers import Covers, Listings
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holder
from flowseal.flow.stores import names_in, within
from flowseal.messages.errors import FlowsealError, SandboxError
from flowseal.places.paths import ancestors, inode_at
from flowseal.policy.model import Server
from flowseal.policy.routes import Denial
from flowseal.sandbox.launcher import Launcher, Sandbox
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.spec import Refused, Spec
from flowseal.wire.upstream import RemoteError, Upstream, UpstreamClosed

_EXIT_WAIT_SECONDS = 1.0
_PARTS_SECONDS = 0.1
_DENIALS_KEPT = 5
_UNAUTHORISED = f"exited with status {os.EX_NOPERM}"  # as the bridge does at a 401
_EXPOSED = (
    "a private file was created or replaced during a call to %s, which could have copied it. "
    "Look over the folder's changes before you publish them"
)

log = logging.getLogger("flowseal")


class Fault(FlowsealError):
    """A server failed. The message is ours; `output` is the tool's, for the operator alone."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class NeedsLogin(Fault):
    """Its tools cannot be listed, so the agent is told in its instructions."""


@dataclass(frozen=True, slots=True)
class Denied:
    """Something that a tool tried and was refused. The tool chose much of the text."""

    layer: str
    text: str


def hosts_hint(server: str, denials: Iterable[str]) -> list[str]:
    command = shlex.join(["flowseal", "hosts", server])
    hint = f"the user can see the hosts that it tried, and allow them, with `{command}`."
    return [hint] if any("the server's `network`" in text for text in denials) else []


class Running:
    sandbox: Sandbox
    upstream: Upstream
    log: ServerLog
    _listings: Listings

    def __init__(
        self,
        server: Server,
        footing: Footing,
        egress: Egress,
        secrets: Secrets,
        files: FileHoldings,
        on_denial: Callable[["Running", Denied], None],
    ) -> None:
        self.server, self.footing = server, footing
        self.session = ""  # until one claims it
        self.holder = Holder(covers=Covers(server.reach))
        # For each call in flight, its title and the denials since it began.
        self.calls: dict[object, tuple[str, deque[Denied]]] = {}
        self.retired = False
        self.announced_a_change = self.is_inspected = False
        self.awaited = True  # by whoever started or claimed it, until its first call
        self.last_used = time.monotonic()
        self.masked = partial(secrets.masked_for_agent, server)
        self._secrets, self._files = secrets, files
        self._on_denial = on_denial
        self._hosts_hint: list[str] = []
        self._may_lose_files = server.may_lose_files
        try:
            self._secret_env, terms = secrets.for_sandbox(server)
        except MissingSecret as error:
            raise Fault(f"Server {server.name} could not start: {error}") from None
        lender = secrets.lender(server)
        self.network = SandboxNetwork(
            egress,
            server.routes,
            self._network_denied,
            terms=terms,
            lend=lender.lend if lender else None,
        )
        self._ending: asyncio.Task[None] | None = None

    async def start(
        self, launcher: Launcher, spec: Spec, log_path: Path, on_list_changed: Callable[[], None]
    ) -> None:
        name, seconds = self.server.name, self.server.start_seconds
        if (package := self.server.package) and not package.folder.exists():
            await self.network.close()
            raise Fault(f"Server {name} needs {package}. Run `flowseal install`.")
        listed = spec.resolved.values()
        parts = {part: inode_at(part) for part in spec.private_parts if within(part, listed)}
        fixed = {folder for part in parts for folder in ancestors(part) if within(folder, listed)}
        self._listings = Listings(fixed)
        # It lists them unseen.
        self.holder.sources.update(map(names_in, fixed))
        spec = replace(spec, env={**spec.env, **self._secret_env})
        try:
            enter = partial(self._files.enter, self.server, self.holder)
            self.sandbox = await launcher.launch(
                spec, self.network, self._kernel_denied, on_planned=enter
            )
        except BaseException as error:
            self._files.leave(self.holder)
            await self.network.close()
            if isinstance(error, SandboxError):
                raise Fault(f"Server {name} could not start: {error}") from error
            raise
        self._files.follow(self.holder, self.sandbox.activity())
        self.log = ServerLog(log_path, self.sandbox.stderr, self._secrets.masked)
        self.upstream = Upstream(
            self.sandbox.stdin, self.sandbox.stdout, self.log.note, on_list_changed
        )
        if parts:
            self._watch_parts(parts)
        self.network.lost.add_done_callback(self._network_lost)
        try:
            async with asyncio.timeout(seconds):
                await self.upstream.handshake()
            self.network.warm()
            await self._hear_denials()
            return
        except TimeoutError:
            cause = f"did not answer within {seconds:g} s (limits.start_seconds)"
        except UpstreamClosed as closed:
            cause = await self.cause_of(closed)
            if self.server.oauth and cause.startswith(_UNAUTHORISED):
                await self.end()
                fix = f"The user must run `{login_command(self.server)}`."
                raise NeedsLogin(f"Server {name} needs a login. {fix}") from None
        except RemoteError as error:
            self.log.note(f"The handshake failed: {error.message}")
            cause = "refused the MCP handshake"
        except BaseException:
            self.end()
            raise
        try:
            await self._hear_denials()
        finally:
            await self.end()
        hint = "".join(f" It was refused a host: {one}" for one in self._hosts_hint)
        raise Fault(f"Server {name} {cause} while starting. See {log_path}.{hint}", self.log.tail)

    async def _hear_denials(self) -> None:
        """A server that is refused a host as it starts may end before egress has reported that."""
        with suppress(EgressFailed):
            await self.network.settle(in_doubt=False)

    @property
    def usable(self) -> bool:
        is_over = self.retired or self.upstream.closed or self.network.lost.done()
        views = self.holder.covers.hold, self._listings.are_current, self.footing.is_current
        return not is_over and all(holds() for holds in views)

    def begin(self, title: str) -> object:
        ticket = object()
        self.calls[ticket] = title, deque(maxlen=_DENIALS_KEPT)
        return ticket

    def finish(self, ticket: object) -> list[Denied]:
        _, denials = self.calls.pop(ticket)
        self.awaited, self.last_used = False, time.monotonic()
        if self._may_lose_files and homes.holds_files(self.sandbox.pid):
            self._may_lose_files = False  # once is enough
            self.log.note(f"flowseal: {homes.NOT_KEPT}")
            self._on_denial(self, Denied("home", homes.NOT_KEPT))
        if not self.usable:
            self.retire()
        return list(dict.fromkeys(denials))

    def retire(self) -> None:
        """Takes no more calls, and ends once those in flight have, so a hang costs one call."""
        self.retired = True
        if not self.calls:
            self.end()

    async def cause_of(self, closed: UpstreamClosed) -> str:
        """A phrase for why the conversation ended, best known from how the process did."""
        if self.network.lost.done():
            return self.network.lost.result()
        if closed.eof:
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_WAIT_SECONDS):
                    return (await self.sandbox.wait()).cause
        return closed.cause

    def end(self) -> "asyncio.Future[None]":
        """Kills the sandbox. That goes on even if nobody waits, or a waiter is cancelled."""
        self.retired = True
        if self._ending is None:
            self._ending = asyncio.create_task(self._end())
        return asyncio.shield(self._ending)

    async def _end(self) -> None:
        # Connections are reset first, or a host would take half a request for a whole one. But an
        # egress process that hangs must not keep the tool alive.
        closing = asyncio.create_task(self.network.close())
        await asyncio.wait([closing], timeout=_EXIT_WAIT_SECONDS)
        await self.sandbox.kill()
        await closing
        self._files.leave(self.holder)
        if self.server.view == "live" and not self.holder.covers.hold():
            log.warning(_EXPOSED, self.server.name)
        self.upstream.close()
        self.log.close()

    def _watch_parts(self, parts: Mapping[str, tuple[int, int] | None]) -> None:
        """A file that the tool can open may be given a private part's name, and then be edited."""
        if any(inode_at(part) != file for part, file in parts.items()):
            self.end()
        elif self._ending is None:
            asyncio.get_running_loop().call_later(_PARTS_SECONDS, self._watch_parts, parts)

    def _network_lost(self, lost: "asyncio.Future[str]") -> None:
        self.log.note(f"flowseal: the server {lost.result()}")
        self.end()

    def _network_denied(self, denial: Denial) -> None:
        self._hosts_hint = self._hosts_hint or hosts_hint(self.server.name, [str(denial)])
        self._denied(Denied("egress", self.masked(str(denial))))

    def _kernel_denied(self, refused: Refused) -> None:
        if refused.routine:
            text = f"{refused.target} was refused; programs often try it, and do without."
            self._on_denial(self, Denied("routine", text))
        else:
            text = f"{refused.target} was refused: {refused.reason}; {refused.fix}."
            self._denied(Denied(refused.layer, text))

    def _denied(self, denied: Denied) -> None:
        for _, denials in self.calls.values():
            denials.append(denied)
        self._on_denial(self, denied)
