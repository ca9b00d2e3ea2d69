"""Finds a passage of code, settings or a log in a call: as it was written, or under other names."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from flowseal.declassify.code.copies import CopyIndex
from flowseal.declassify.code.lines import Run
from flowseal.declassify.code.shapes import ShapeIndex
from flowseal.declassify.context.traces import Traces
from flowseal.declassify.shared.interface import Observation


class CodeIndex:
    def __init__(self) -> None:
        self._copies, self._shapes = CopyIndex(), ShapeIndex()
        self._is_empty = True

    def add(self, slot: int, runs: Sequence[Run]) -> None:
        source = "\n".join(line for run in runs if run.kind == "source" for line in run.lines)
        self._is_empty &= not runs
        self._copies.add(slot, [line for run in runs for line in run.lines], is_source=bool(source))
        self._shapes.add(slot, source)

    def find(
        self,
        observation: Observation,
        texts: Iterable[str],
        asked: NDArray[np.bool_],
        traces: Traces,
    ) -> set[int]:
        """The slots of which the call holds a passage, or completes one. `texts` are its layers."""
        if self._is_empty:
            return set()
        texts = list(texts)
        found = self._copies.find(observation, texts, asked, traces)
        found |= self._shapes.find(observation, texts)
        return {slot for slot in found if asked.take(slot, mode="clip")}
