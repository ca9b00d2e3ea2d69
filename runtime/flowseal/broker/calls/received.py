"""Gives a check what outsiders wrote, since a reply may confirm it (flow rule 5).

Every call is judged with the latest messages. One that answers anything is then judged with all of
them, whole, so that neither other mail nor padding hides a question.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from flowseal.declassify.shared.interface import (
    MOST_QUESTIONS,
    TOO_LONG,
    Declassifier,
    Observation,
    Outcome,
    Verdict,
)
from flowseal.flow import Content, RecordId
from flowseal.state.records import Records

MOST_CHARACTERS = 16_000_000

_LATEST, _START = 200, 16_000  # messages, and characters of each


@dataclass(slots=True)
class Received:
    records: Records
    theirs: Sequence[RecordId]  # what the audience wrote, oldest first
    everyones: Sequence[RecordId]
    asked: Sequence[str]  # what the audience said in the conversation itself
    _is_cut: bool = False

    async def latest(self, observation: Observation) -> Observation:
        wanted = sorted({*self.theirs[-_LATEST:], *self.everyones[-_LATEST:]})
        written, asked = await self.records.contents(wanted), self.asked[-_LATEST:]
        cut = {record: replace(one, text=one.text[:_START]) for record, one in written.items()}
        self._is_cut = cut != written or max(len(self.everyones), len(self.asked)) > _LATEST
        return self._with(observation, cut, asked)

    async def judge_all(
        self, declassifier: Declassifier, withheld: Set[RecordId], observation: Observation
    ) -> Verdict:
        """For an observation that was safe with the `latest`."""
        if not self._is_cut:
            return Verdict(Outcome.SAFE)
        written: dict[RecordId, Content] = {}
        size = sum(map(len, self.asked))
        for record in self.everyones[:MOST_QUESTIONS]:
            if size <= MOST_CHARACTERS:
                written |= await self.records.contents([record])
                size += len(written[record].text) * written[record].readable
        if size > MOST_CHARACTERS or len(self.everyones) + len(self.asked) > MOST_QUESTIONS:
            reason = (
                "it says yes or no, and the session holds too many messages that it may answer: "
                f"over {MOST_QUESTIONS:,}, or {MOST_CHARACTERS:,} characters"
            )
            return Verdict(Outcome.UNREADABLE, stage=TOO_LONG, reason=reason)
        return await declassifier.clear(withheld, self._with(observation, written, self.asked))

    def _with(
        self, observation: Observation, written: dict[RecordId, Content], asked: Sequence[str]
    ) -> Observation:
        written = {record: one for record, one in written.items() if one.readable and one.text}
        questions = (
            *((record, written[record].text) for record in self.theirs if record in written),
            # What was said in the conversation is no record, so it takes ids that none has.
            *enumerate(asked, -len(asked)),
        )
        overheard = tuple(written.items()) if self.theirs != self.everyones else ()
        return replace(observation, questions=questions, overheard=overheard)
