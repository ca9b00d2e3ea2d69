"""Chooses the declassifier that a policy's `backend` names."""

from collections.abc import Iterable, Set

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


class _Disabled:
    async def start(self) -> None:
        pass

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return never_safe(records)

    clear = judge

    def prepare(self, records: Iterable[RecordId]) -> None:
        pass

    def describe(self) -> str:
        return "none: only readership or consent releases a record"

    async def close(self) -> None:
        pass


def open_declassifier(
    settings: DeclassifierSettings, source: RecordSource, launcher: Launcher
) -> Declassifier:
    if settings.backend == "none":
        return _Disabled()
    local = LocalDeclassifier(source, launcher, settings.models)
    if settings.backend == "local":
        return local
    if settings.backend == "openai":
        return HostedDeclassifier(local, Judge(settings), source)
    raise UsageError(
        f'There is no declassifier backend {settings.backend!r}. Use "local", "openai" or "none".'
    )
