"""Says when the words that calls have copied from some lines add up to a passage.

A line counts for the words that it adds to the others, up to a limit. So one long message is no
passage, and nor are the many lines of a log that are like it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.context.traces import Traces
from flowseal.declassify.postings import spans

NEARBY = 16  # lines within which a passage must lie
_SCATTERED = 72  # what one call's lines must count for, wherever they lie
_UNBROKEN = 30  # the limits of five lines in a row, or of ten stock ones, however short they are
_FEWEST_WORDS = 10
_MOST = 0.66  # of a line
_SLACK = 2  # less is needed of such lines than of scraps

Places = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Block:
    """Some lines of one record. Its words are numbered from `start` among those of all."""

    start: int
    slot: int
    place: int  # among the record's blocks
    words: NDArray[np.uint16]  # part of each one's hash, or 0 for a common one
    ends: NDArray[np.int32]  # of each line, in words
    limits: NDArray[np.int8]  # what each line can count for
    passage: int  # less than usual, if that is most of a small record

    def own(self, places: Places) -> Places:
        low, high = places.searchsorted([self.start, self.start + len(self.words)])
        return places[low:high] - self.start

    def lines(self, places: Places) -> Places:
        return self.ends.searchsorted(places, "right")

    def begins(self, lines: Places) -> Places:
        return np.where(lines, self.ends[lines - 1], 0)

    def places(self, lines: Places) -> Places:
        return spans(self.begins(lines), self.ends[lines] - self.begins(lines))

    def covered(self, places: Places, share: float) -> Places:
        """The lines of which at least this share is here."""
        lines, counts = np.unique(self.lines(places), return_counts=True)
        return lines[counts >= share * (self.ends[lines] - self.begins(lines))]

    def by_line(self, places: Places) -> dict[int, set[int]]:
        places, lines = places[self.words[places] != 0], defaultdict(set)
        for line, word in zip(
            self.lines(places).tolist(), self.words[places].tolist(), strict=True
        ):
            lines[line].add(word)
        # One line of a log is also part of many others, and no evidence of them.
        largest = nlargest(NEARBY, set(map(frozenset, lines.values())), key=len)
        return {n: said for n, said in lines.items() if not any(said < one for one in largest)}

    def count(self, lines: dict[int, set[int]], numbers: Iterable[int]) -> int:
        seen, total = set[int](), 0
        for number in sorted(filter(lines.__contains__, numbers), key=lambda n: -len(lines[n])):
            if new := len(lines[number] - seen):
                total += min(new + 1, int(self.limits[number]))
                seen |= lines[number]
        return total

    def is_dense(self, lines: dict[int, set[int]], new: Places, enough: int) -> bool:
        """Whether lines near each other make a passage, with one of the `new` words among them."""
        touched = set(self.lines(new).tolist())
        windows = (range(first, first + NEARBY) for first in lines)
        near = (window for window in windows if not touched.isdisjoint(window))
        return any(self.count(lines, window) >= enough for window in near)

    def is_unbroken(self, places: Places, new: Places) -> bool:
        """Whether enough lines in a row are here whole, with one of the `new` words among them."""
        breaks = np.flatnonzero(np.diff(places) > 1)
        firsts, lasts = places[np.append(0, breaks + 1)], places[np.append(breaks, -1)]
        long = lasts - firsts + 1 >= _FEWEST_WORDS
        long &= new.searchsorted(lasts, "right") > new.searchsorted(firsts)
        # From the first line that begins in the stretch to the last that ends in it.
        low = np.where(firsts[long], self.ends.searchsorted(firsts[long]) + 1, 0)
        high = self.lines(lasts[long] + 1)
        return any(self.limits[a:b].sum() >= _UNBROKEN for a, b in zip(low, high, strict=True))

    def is_passage(self, now: Places) -> bool:
        if len(now) < _FEWEST_WORDS:
            return False
        lines = self.by_line(now)
        if self.count(lines, lines) >= _SCATTERED:
            return True
        return self.is_dense(lines, now, self.passage) or self.is_unbroken(now, now)

    def is_completed(self, now: Places, before: Places, traces: Traces, *, anew: bool) -> bool:
        """Searches have a line's message or a few names, so over calls most of a line is needed."""
        both = np.union1d(now, before)
        if not len(now := now[np.isin(self.lines(now), lines := self.covered(both, _MOST))]):
            return False
        whole = np.intersect1d(self.covered(both, 1), self.lines(now))
        traces.leave(self.slot, "code", ((self.place, line) for line in whole.tolist()))
        traced = [line for at, line in traces.earlier(self.slot, "code") if at == self.place]
        old = self.places(np.array([line for line in traced if line < len(self.ends)], np.intp))
        # What was sent before the record was read must not make every line of it a leak.
        new = now if anew else np.setdiff1d(now, np.append(before, old))
        places = np.union1d(both[np.isin(self.lines(both), lines)], old)
        if not len(new) or len(places) < _FEWEST_WORDS:
            return False
        is_dense = self.is_dense(self.by_line(places), new, self.passage - _SLACK)
        return is_dense or self.is_unbroken(places, new)
