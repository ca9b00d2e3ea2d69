"""Gives back the memory that indexing needed only for a moment, which glibc would keep."""

import ctypes

_EVERY = 1 << 17  # characters indexed


class Heap:
    def __init__(self) -> None:
        self._trim = getattr(
            ctypes.CDLL(None), "malloc_trim", None
        )  # musl has none, and needs none
        self._unswept = 0

    def indexed(self, characters: int) -> None:
        self._unswept += characters
        if self._trim and self._unswept >= _EVERY:
            self._unswept = 0
            self._trim(ctypes.c_size_t(0))
