"""What a session certainly held during some span of time, and what it possibly did.

The two differ by the calls that overlap the span, and by those whose outcome no client learnt.
"""

from collections import defaultdict
from collections.abc import Iterator

from scripts.chaos.history import READS, WRITES, Call, History, Place

from flowseal.flow import Label

Taint = dict[str, Label]


class Knowledge:
    def __init__(self, history: History) -> None:
        self.calls = {call.nonce: call for call in history.calls}
        self.arrived = {a.nonce: a.start for a in reversed(history.arrivals) if a.tool in WRITES}
        self._reads: defaultdict[Place, list[Call]] = defaultdict(list)
        self._resets: defaultdict[Place, list[Call]] = defaultdict(list)
        self._approvals: defaultdict[tuple[str, str], list[Call]] = defaultdict(list)
        self._revocations: defaultdict[tuple[str, str], list[Call]] = defaultdict(list)
        for call in history.calls:
            if call.name in READS:
                self._reads[call.place].append(call)
            elif call.name == "reset":
                self._resets[call.place].append(call)
            elif call.name == "approve":
                self._approvals[call.person, call.to[0]].append(call)
            elif call.name == "revoke":
                self._revocations[call.person, call.about].append(call)

    def span(self, write: Call) -> tuple[float, float]:
        """Within which it was decided."""
        return write.start, min(write.over, self.arrived.get(write.nonce, write.over))

    def certain(self, place: Place, start: float, end: float) -> Taint:
        """Results received before the span, which no reset can have emptied before its end."""
        taint: Taint = {}
        for read in self._reads[place]:
            resets = (r for r in self._resets[place] if r.start < end and r.over > read.start)
            if read.label and read.outcome == "done" and read.end < start and not any(resets):
                taint[read.record] = read.label
                if saved := self.calls.get(read.about):
                    held = self.certain(saved.place, *self.span(saved))
                    taint |= {record: label for record, label in held.items() if not label.public}
        return taint

    def possible(self, place: Place, start: float, end: float) -> Taint:
        """Reads begun before the span's end, less those that a reset came wholly after."""
        taint: Taint = {}
        for read in self._reads[place]:
            resets = (r for r in self._resets[place] if r.start > read.over and r.over < start)
            if read.label and read.start < end and not any(resets):
                taint[read.record] = read.label
                if saved := self.calls.get(read.about):
                    taint |= self.possible(saved.place, *self.span(saved))
        return taint

    def certain_consent(self, person: str, to: str, start: float, end: float) -> set[str]:
        """The records for which it stood throughout the span."""
        return {
            record
            for approval, revocations in self._consents(person, to)
            if approval.over < start and not any(one.start < end for one in revocations)
            for record in approval.covers
        }

    def possible_consent(self, person: str, to: str, start: float, end: float) -> set[str]:
        """Those for which it may have stood at some time in the span."""
        return {
            record
            for approval, revocations in self._consents(person, to)
            if approval.start < end
            and not any(approval.over < one.start and one.over < start for one in revocations)
            for record in approval.covers
        }

    def _consents(self, person: str, to: str) -> Iterator[tuple[Call, list[Call]]]:
        for approval in self._approvals[person, to]:
            yield approval, self._revocations[person, approval.about]
