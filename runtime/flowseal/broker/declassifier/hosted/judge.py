"""Puts a case that the local stages left open to the judge, and turns its ruling into a verdict."""

import asyncio
import importlib
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from flowseal.broker.declassifier.hosted.prompt import (
    Case,
    NoVerdict,
    Ruling,
    Shown,
    prompt_for,
    read_ruling,
)
from flowseal.declassify.shared.interface import (
    Observation,
    Outcome,
    RecordSource,
    Referral,
    Verdict,
)
from flowseal.flow import Content, RecordId
from flowseal.policy.model import DeclassifierSettings

if TYPE_CHECKING:
    from flowseal.broker.declassifier.hosted.endpoint import Endpoint

MOST_RECORDS = 16
# In characters.
RECORDS_BUDGET = 32_000
CONTEXT_BUDGET = 16_000  # for the audience's questions, and again for earlier sends
LARGEST_OBSERVATION = 200_000


class Judge:
    def __init__(self, settings: DeclassifierSettings) -> None:
        self._settings = settings
        self._endpoint: Endpoint | None = None
        self._opening = asyncio.Lock()
        self._trouble = ""

    async def open(self) -> "Endpoint":
        async with self._opening:
            if self._endpoint is None:
                self._endpoint = await asyncio.to_thread(self._new_endpoint)
                self._trouble = self._endpoint.key_problem()
            return self._endpoint

    async def close(self) -> None:
        async with self._opening:
            if self._endpoint:
                await self._endpoint.close()

    def describe(self) -> str:
        place = f"{self._settings.model} at {urlsplit(self._settings.base_url).netloc}"
        return f"{place}: {self._trouble}" if self._trouble else place

    async def decide(
        self, records: Set[RecordId], observation: Observation, local: Referral, read: RecordSource
    ) -> Verdict:
        if local.final or local.verdict.records & observation.probed:
            return local.verdict
        if sum(map(len, (*observation.texts, *local.decoded))) > LARGEST_OBSERVATION:
            reason = f"the call holds more than the judge's {LARGEST_OBSERVATION:,} characters"
            return Verdict(Outcome.UNREADABLE, stage="judge", reason=reason)
        questions = _recent([text for _, text in observation.questions])
        sent = _recent(["\n".join(texts) for texts in observation.already_sent])
        whole = len(questions + sent) == len(observation.questions) + len(observation.already_sent)
        # The judge may overrule only a finding whose grounds it can see.
        if not local.verdict.safe and not whole:
            return local.verdict
        try:
            shown = await _shown(records, local, read)
            in_full = {record for record, one in shown.items() if isinstance(one.text, str)}
            if not shown or not local.verdict.records <= in_full:
                return local.verdict
            case = Case(list(shown.values()), observation.texts, local.decoded, questions, sent)
            ruling = await self._ask(case)
        except Exception as error:
            # Of a foreign error only the type: its message may quote the request or the key.
            ours = isinstance(error, NoVerdict)
            self._trouble = str(error) if ours else f"the judge failed with {type(error).__name__}"
            return Verdict(Outcome.FAILED, stage="judge", reason=self._trouble)
        self._trouble = ""
        if ruling.safe:
            return Verdict(Outcome.SAFE, stage="judge")
        named = frozenset(r for number, r in enumerate(shown, 1) if number in ruling.numbers)
        reason = "the judge found that it reveals a withheld record"
        at_fault, excerpts = named or frozenset(records), local.verdict.excerpts
        return Verdict(Outcome.MATCHED, at_fault, "judge", reason, excerpts=excerpts)

    async def _ask(self, case: Case) -> Ruling:
        prompt = prompt_for(case)
        words, tokens = await (await self.open()).complete(prompt)
        ruling, text = read_ruling(words), prompt.instructions + prompt.data
        if ruling.safe and (cause := prompt.checks.shortfall(text, ruling.checks, tokens)):
            raise NoVerdict(
                f"the judge may not have seen all {len(text):,} characters of its prompt, since "
                f"{cause}; give its server a longer context, or use a stronger model"
            )
        return ruling

    def _new_endpoint(self) -> "Endpoint":
        # The SDK takes most of a second to import, in two parts.
        from flowseal.broker.declassifier.hosted.endpoint import Endpoint

        importlib.import_module("openai.resources.chat")
        return Endpoint(self._settings)


def _recent(texts: Sequence[str]) -> list[str]:
    """The newest whole texts that fit, oldest first."""
    kept, room = [], CONTEXT_BUDGET
    for text in reversed(texts):
        if len(text) <= room:
            kept.append(text)
            room -= len(text)
    return kept[::-1]


async def _shown(
    records: Set[RecordId], local: Referral, read: RecordSource
) -> dict[RecordId, Shown]:
    """All the records if they are few, else the shortlist. Each is whole while there is room."""
    excerpts: dict[RecordId, list[str]] = {r: [] for r in sorted(local.verdict.records & records)}
    for record, sentence in local.shortlist:
        if record in records:
            excerpts.setdefault(record, []).append(sentence)
    if len(records) <= MOST_RECORDS:
        excerpts |= {record: [] for record in sorted(records) if record not in excerpts}
    shown, room = {}, RECORDS_BUDGET
    for record in list(excerpts)[:MOST_RECORDS]:
        content = (await read([record]))[record]
        if len(content.text) <= room:
            shown[record] = Shown(_owner(content), content.text)
            room -= len(content.text)
        elif excerpts[record]:
            shown[record] = Shown(_owner(content), tuple(dict.fromkeys(excerpts[record])))
    return shown


def _owner(content: Content) -> str:
    return str(content.label.owner or "the sender")
