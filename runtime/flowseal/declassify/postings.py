"""A compact multimap from 64-bit keys to 32-bit numbers, which may be read while it grows."""

import threading

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.int64]
Numbers = NDArray[np.int32]

_LARGEST_MERGE = 1 << 22  # entries; bounds how long one writer can keep another waiting


def spans(starts: NDArray[np.intp], counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each `range(start, start + count)`, one after another."""
    offsets = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return np.asarray(offsets + np.arange(len(offsets)))


class Postings:
    """Sorted segments that are never changed, only replaced by merging those of like size."""

    def __init__(self, *, distinct: bool = False) -> None:
        """`distinct` is for keys that determine their numbers: a merge then drops repeats."""
        self._distinct = distinct
        self._segments: tuple[tuple[Keys, Numbers], ...] = ()
        self._writing = threading.Lock()

    def add(self, keys: Keys, numbers: Numbers) -> None:
        if not len(keys):
            return
        with self._writing:
            kept, merged, size = list(self._segments), [(keys, numbers)], len(keys)
            while kept and len(kept[-1][0]) <= min(max(4 * size, 2048), _LARGEST_MERGE - size):
                size += len(kept[-1][0])
                merged.append(kept.pop())
            keys = np.concatenate([segment[0] for segment in merged])
            numbers = np.concatenate([segment[1] for segment in merged])
            order = np.argsort(keys, kind="stable")
            keys, numbers = keys[order], numbers[order]
            if self._distinct:
                new = np.append(True, keys[1:] != keys[:-1])
                keys, numbers = keys[new], numbers[new]
            self._segments = (*kept, (keys, numbers))

    def between(self, low: Keys, high: Keys) -> tuple[NDArray[np.intp], Numbers]:
        """For each entry whose key is in some `low[i]..high[i]`: that `i`, and its number."""
        asked, found = [np.empty(0, np.intp)], [np.empty(0, np.int32)]
        order = np.argsort(low)  # a search in sorted order stays in the cache
        low, high = low[order], high[order]
        for keys, numbers in self._segments:
            starts = keys.searchsorted(low)
            hits = np.flatnonzero((starts < len(keys)) & (keys.take(starts, mode="clip") <= high))
            if not len(hits):
                continue
            counts = keys.searchsorted(high[hits], "right") - starts[hits]
            asked.append(np.repeat(order[hits], counts))
            found.append(numbers[spans(starts[hits], counts)])
        return np.concatenate(asked), np.concatenate(found)

    def find(self, keys: Keys) -> tuple[NDArray[np.intp], Numbers]:
        return self.between(keys, keys)


def hashed(strings: list[str]) -> Keys:
    """Keys under Python's own keyed hash, for which an outsider cannot make collisions."""
    return np.fromiter(map(hash, strings), np.int64, len(strings))
