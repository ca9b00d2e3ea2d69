"""Runs one step of an installation in a sandbox."""

import asyncio
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile

from flowseal.flow import ANYONE, Host, Parties
from flowseal.flow.hosts import literal_address
from flowseal.policy.addresses import Address
from flowseal.policy.limits import MIB, Limits
from flowseal.policy.routes import Denial, Routes, is_local_or_literal
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.dialling import Dialler, system_resolver
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.network.process import EgressFailed
from flowseal.sandbox.network.trust import certificates_in
from flowseal.sandbox.spec import Spec
from flowseal.setup.install.settings import BUNDLE, InstallError, Settings

STEP_SECONDS = 1200

_LIMITS = Limits(memory=6144 * MIB, processes=2048, scratch=3072 * MIB)
_KEPT_BYTES = MIB
_SHOWN_LINES = 12
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class StepFailed(InstallError):
    """The program ran, and failed."""


@dataclass(frozen=True, slots=True)
class _Registries(Routes):
    """A mirror often answers for several names, such as an index and the host of its files."""

    mirrors: frozenset[Address] = frozenset()

    def check_addresses(
        self,
        host: Host,
        addresses: Iterable[Address],
        own: Collection[Address],
        refused_at: Parties = frozenset(),
    ) -> Denial | None:
        if host.port == 443 and not is_local_or_literal(host):
            addresses = [address for address in addresses if address not in self.mirrors]
        return Routes.check_addresses(self, host, addresses, own, refused_at)


class _Network(SandboxNetwork):
    def __init__(
        self, egress: Egress, mirrors: frozenset[Address], settings: Settings, cleanup: ExitStack
    ) -> None:
        self.denials: list[Denial] = []
        self._settings_files, terms = dict(settings.files), settings.terms
        if terms:
            bundle = cleanup.enter_context(NamedTemporaryFile(suffix=".pem"))  # noqa: SIM115
            bundle.write(settings.files[BUNDLE])
            bundle.flush()
            terms = replace(terms, ca_file=bundle.name)
            self._settings_files[BUNDLE] += certificates_in(egress.authority)
        allowed, private = settings.hosts | {ANYONE}, settings.hosts
        dialler = Dialler(_Registries(allowed, private, mirrors=mirrors))
        routes = Routes(allowed, private)
        super().__init__(egress, routes, self.denials.append, terms=terms, dialler=dialler)

    @property
    def files(self) -> Mapping[str, bytes]:
        return {**super().files, **self._settings_files}


@dataclass(frozen=True)
class Workshop:
    """Steps that can write to `folder` and to nothing else of the host's."""

    launcher: Launcher
    folder: Path

    async def run(
        self, command: Sequence[str], settings: Settings | None, program: Sequence[str] = ()
    ) -> None:
        """Raises InstallError. Without settings there is no network."""
        given = settings or Settings()
        spec = Spec(
            name=os.path.basename(command[0]),
            command=tuple(command),
            env=given.env,
            program=tuple(program),
            read=given.read,
            write=(str(self.folder),),
            hidden=tuple(path for path in given.hidden if os.path.isfile(path)),
            cwd=str(self.folder),
            limits=_LIMITS,
        )
        cleanup, network = ExitStack(), None
        if settings:
            egress = Egress(self.launcher, spec.hidden)
            network = _Network(egress, await _mirrors(settings.hosts), settings, cleanup)
        try:
            sandbox = await self.launcher.launch(spec, network)
            os.close(sandbox.stdin)
            reading = asyncio.gather(*map(drain, (sandbox.stdout, sandbox.stderr)))
            try:
                ending = await asyncio.wait_for(sandbox.wait(), STEP_SECONDS)
                if network and ending.code:
                    await network.settle(in_doubt=True)
            except EgressFailed as failed:
                raise InstallError(f"the installer {failed}. Try again") from None
            except TimeoutError:
                raise InstallError(
                    f"it was still running after {STEP_SECONDS // 60} minutes. Check the network"
                ) from None
            finally:
                await sandbox.kill()
                output, errors = await reading
        finally:
            if network:
                await network.close()
            cleanup.close()
        if ending.code:
            denials = network.denials if network else []
            raise StepFailed(_account(ending.cause, errors or output, denials))


async def _mirrors(hosts: frozenset[Host]) -> frozenset[Address]:
    mirrors: set[Address] = set()
    for host in hosts:
        if host.port == 443 and not literal_address(host.name):
            with suppress(OSError):  # behind a proxy, outside names may not resolve
                mirrors.update(
                    a for a in await system_resolver(host.name) if not isinstance(a, str)
                )
    return frozenset(mirrors)


async def drain(descriptor: int) -> str:
    """The last of what comes through a pipe, which it closes."""
    reader, kept = asyncio.StreamReader(), b""
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", 0)
    )
    try:
        while chunk := await reader.read(1 << 16):
            kept = (kept + chunk)[-_KEPT_BYTES:]
    finally:
        transport.close()
    return kept.decode(errors="replace")


def _account(cause: str, output: str, denials: list[Denial]) -> str:
    lines = [line.rstrip()[:300] for line in _LOGIN.sub("", output).splitlines() if line.strip()]
    lines = [line for line in lines if not re.match(r"npm (warn|notice)|.*complete log of", line)]
    unreached = dict.fromkeys(f"{d.target} was not reached: {d.reason}" for d in denials)
    said = [*lines[-_SHOWN_LINES:], *list(unreached)[:3]]
    return "\n    ".join([f"the installer {cause}:" if said else f"the installer {cause}", *said])
