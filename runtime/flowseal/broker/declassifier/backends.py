"""Chooses the declassifier that a policy's `backend` names."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from flowseal.broker.declassifier.hosted.backend import HostedDeclassifier
from flowseal.broker.declassifier.hosted.judge import Judge
from flowseal.broker.declassifier.local import LocalDeclassifier
from flowseal.declassify.shared.interface import (
    Declassifier,
    Observation,
    Outcome,
    RecordSource,
    Verdict,
)
from flowseal.flow import RecordId
from flowseal.messages.errors import UsageError
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher


def never_safe(records: Set[RecordId]) -> Verdict:
    reason = 'the policy has backend = "none", so only readership or consent releases a record'
    return Verdict(Outcome.DISABLED, frozenset(records), "none", reason)


@dataclass(frozen=True)
class Fixed:
    """A declassifier whose verdict does not depend on the text."""

    verdict: Callable[[Set[RecordId]], Verdict]
    description: str

    async def start(self) -> None:
        pass

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return self.verdict(records)

    clear = judge

    def prepare(self, records: Iterable[RecordId]) -> None:
        pass

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        pass

    def describe(self) -> str:
        return self.description

    async def close(self) -> None:
        pass


def open_declassifier(
    settings: DeclassifierSettings, source: RecordSource, launcher: Launcher
) -> Declassifier:
    if settings.backend == "none":
        return Fixed(never_safe, "none: only readership or consent releases a record")
    local = LocalDeclassifier(source, launcher, settings.models)
    if settings.backend == "local":
        return local
    if settings.backend == "openai":
        return HostedDeclassifier(local, Judge(settings), source)
    raise UsageError(
        f'There is no declassifier backend {settings.backend!r}. Use "local", "openai" or "none".'
    )
